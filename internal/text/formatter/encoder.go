package formatter

import (
	"cmp"
	"slices"
	"strings"

	"github.com/penstock-llm/penstock/internal/text/tokenizer"
)

const (
	// A text of up to exactBytes, or exactBytesPerToken for each token of the budget, is counted whole.
	exactBytes         = 16 << 10
	exactBytesPerToken = 16
	// margin is more tokens than a text can lose by gaining a start, as words merge differently.
	margin = 64
	// maxTextBytes is the longest text that is written out.
	maxTextBytes = 32 << 20
)

// encoder tokenizes the trial texts of one call. It keeps its first error, after which every text
// is empty, so that a search needs no error path.
type encoder struct {
	*Formatter
	rendersChat   bool
	budget        int
	before, after []int32 // the automatic tokens
	repeatBOS     bool    // add BOS even to a text that spells one, as transformers does
	cache         tokenizer.Cache
	mostTokens    int // for the tokenizer
	spent         *int
	workPerBlock  int
	err           error
}

func (f *Formatter) newEncoder(budget int) *encoder {
	e := &encoder{
		Formatter: f, budget: min(budget, NoLimit),
		spent: cmp.Or(f.work, new(int)), workPerBlock: 1 + max(len(f.bot), len(f.user), len(f.system)),
	}
	if e.budget > f.limit {
		e.mostTokens = f.limit
	}
	e.before, e.after = f.tokenizer.SpecialAffixes()
	return e
}

// trial is a tokenized text.
type trial struct {
	Input
	body []int32 // IDs, less the automatic tokens
	size int     // len(IDs), or an estimate for a text so far over the budget that IDs is not kept
}

// encode tokenizes the last n bytes of d.
func (e *encoder) encode(d document, n int) trial {
	*e.spent += n + e.workPerBlock*len(d.blocks)
	switch {
	case e.err != nil:
	case e.mostTokens > 0 && n > e.tokenizer.MaxBytes(e.mostTokens):
		e.err = tokenizer.ErrTooLong
	case n > maxTextBytes || *e.spent > maxWork:
		e.err = ErrTooMuchWork
	}
	if e.err != nil {
		return trial{}
	}
	parts := d.tail(n)
	var body []int32
	if body, e.err = e.tokenizer.EncodeParts(parts, tokenizer.EncodeOptions{Limit: e.mostTokens, Cache: &e.cache}); e.err != nil {
		return trial{}
	}
	before := e.before
	if !e.repeatBOS && len(before) > 0 && len(body) > 0 && body[0] == before[0] {
		before = nil
	}
	var text strings.Builder
	text.Grow(n)
	for _, part := range parts {
		text.WriteString(part.Text)
	}
	ids := slices.Concat(before, body, e.after)
	return trial{Input{IDs: ids, Text: text.String()}, body, len(ids)}
}

// sample tokenizes the last n bytes of d, or an end of them that is surely over the budget. It
// starts with the last first bytes.
func (e *encoder) sample(d document, n, first int) (_ trial, whole bool) {
	if e.mostTokens > 0 {
		first = min(first, exactBytesPerToken*e.mostTokens)
	}
	for size := first; size < n && e.err == nil; size *= 4 {
		if t := e.encode(d, size); t.size > e.budget+margin {
			return t, false
		}
	}
	return e.encode(d, n), true
}

// measure counts the tokens of d, with work in proportion to the budget.
func (e *encoder) measure(d document) trial {
	if !e.rendersChat {
		return e.measureWritten(d)
	}
	if d.bytes() > e.exactBytes() { // a chat template can't write only the end
		if t := e.measureWritten(d.valuesAlone()); t.size > e.budget+margin {
			return trial{size: t.size}
		}
	}
	return e.measureWritten(e.render(d))
}

func (e *encoder) exactBytes() int { return max(exactBytes, exactBytesPerToken*e.budget) }

func (e *encoder) measureWritten(d document) trial {
	n := d.bytes()
	t, whole := e.sample(d, n, e.exactBytes())
	if whole || e.err != nil {
		return t
	}
	return trial{size: int(min(float64(t.size)*float64(n)/float64(len(t.Text)), NoLimit))}
}

// finish returns what is kept of an input that had whole tokens.
func (e *encoder) finish(kept trial, whole int) (Input, error) {
	if e.err != nil {
		return Input{}, e.err
	}
	kept.Truncated = whole - kept.size
	return kept.Input, nil
}
