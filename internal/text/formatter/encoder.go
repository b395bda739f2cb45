package formatter

import (
	"context"
	"slices"
	"strings"

	"github.com/penstock-llm/penstock/internal/text/meter"
	"github.com/penstock-llm/penstock/internal/text/tokenizer"
)

const (
	// A text of up to exactBytes, or exactBytesPerToken for each token of the budget, is counted and not estimated.
	exactBytes         = 16 << 10
	exactBytesPerToken = 16
)

// encoder tokenizes the versions of one input that truncation tries. It keeps its first error, and from then on
// returns empty texts, so that a search needs no error path.
type encoder struct {
	*Formatter
	meter         *meter.Meter
	ctx           context.Context
	rendersChat   bool            // documents go through the model's chat template
	pair          *tokenizer.Pair // if set, a document's last block is the second text of a pair
	budget        int
	exactBytes    int     // a longer text's size may be an estimate
	before, after []int32 // the special tokens that the tokenizer adds, such as BOS
	repeatBOS     bool    // add BOS even to a text that starts with one, as transformers does
	cache         tokenizer.Cache
	maxTokens     int // the read limit, if the budget is above it; otherwise 0
	err           error
}

func (f *Formatter) newEncoder(ctx context.Context, budget int) *encoder {
	e := &encoder{Formatter: f, budget: min(budget, NoLimit)}
	e.ctx, e.meter = meter.Of(ctx, likelyTokens(budget))
	e.exactBytes = max(exactBytes, exactBytesPerToken*e.budget)
	if e.budget > f.readLimit {
		e.maxTokens = f.readLimit
	}
	e.before, e.after = f.tokenizer.SpecialAffixes()
	return e
}

// margin bounds how many tokens a text can lose when text is put next to it, and the words there divide differently.
func (e *encoder) margin() int { return 64 + e.tokenizer.WordTokens() }

// likelyBytes is the length at which prose is certainly over the budget.
func (e *encoder) likelyBytes() int {
	const bytesPerToken = 6
	return bytesPerToken * (max(e.budget, 0) + e.margin())
}

// encoded is a tokenized text.
type encoded struct {
	Input
	body []int32 // IDs without the special tokens that the tokenizer adds
	size int     // len(IDs), or an estimate if the text is far over the budget; IDs is then nil
}

// spend reports whether the work may go on.
func (e *encoder) spend(steps int) bool {
	if e.err == nil {
		e.err = e.meter.Spend(steps)
	}
	return e.err == nil
}

// bytes returns the length of d.
func (e *encoder) bytes(d document) (n int) {
	for _, b := range d.blocks {
		if !e.spend(elementSteps * (1 + len(b.template.elements))) {
			break
		}
		for _, element := range b.template.elements {
			n += len(d.fill(b, element).Text)
		}
	}
	return n
}

// mayWrite reports whether n bytes of d are within the limits.
func (e *encoder) mayWrite(d document, n int) bool {
	switch {
	case e.err != nil:
	case e.maxTokens > 0 && n > e.tokenizer.MaxBytes(e.maxTokens):
		e.err = tokenizer.ErrTooLong
	case n > maxAddedBytes && n > maxAddedBytes+d.valueBytes():
		e.err = errAdded
	}
	return e.err == nil
}

// encode tokenizes the last n bytes of d.
func (e *encoder) encode(d document, n int) encoded {
	if !e.mayWrite(d, n) {
		return encoded{}
	}
	parts := d.tail(n)
	if len(parts) > maxParts {
		e.err = errAdded
	}
	if !e.spend(n*byteSteps + len(parts)*partSteps) {
		return encoded{}
	}
	var body []int32
	if body, e.err = e.tokenizer.EncodeParts(e.ctx, parts, tokenizer.EncodeOptions{Limit: e.maxTokens, Cache: &e.cache}); e.err != nil {
		return encoded{}
	}
	before := e.before
	if !e.repeatBOS && len(before) > 0 && len(body) > 0 && body[0] == before[0] {
		before = nil
	}
	after := e.after
	if e.rendersChat && endsWith(body, after) {
		after = nil
	}
	var text strings.Builder
	text.Grow(n)
	for _, part := range parts {
		text.WriteString(part.Text)
	}
	ids := slices.Concat(before, body, after)
	body = ids[len(before):][:len(body)]
	return encoded{Input{IDs: ids, Text: text.String()}, body, len(ids)}
}

func endsWith(ids, end []int32) bool { return slices.Equal(ids[max(len(ids)-len(end), 0):], end) }

// encodeTail tokenizes ever longer ends of d, from first bytes up to n. It stops early, with whole false, at an end
// that is certainly over the budget.
func (e *encoder) encodeTail(d document, n, first int) (_ encoded, whole bool) {
	if e.budget == NoLimit && !e.mayWrite(d, n) { // nothing will be cut, so no end is worth trying
		return encoded{}, false
	}
	if e.maxTokens > 0 {
		first = min(first, exactBytesPerToken*e.maxTokens)
	}
	for size := first; size < n && e.err == nil; size *= 4 {
		if t := e.encode(d, size); t.size > e.budget+e.margin() {
			return t, false
		}
	}
	return e.encode(d, n), true
}

// measure counts the tokens of d, with work in proportion to the budget.
func (e *encoder) measure(d document) encoded {
	if e.pair != nil {
		return e.measurePair(d)
	}
	if !e.rendersChat {
		return e.measureWritten(d)
	}
	if e.bytes(d) > e.exactBytes { // a chat template writes all or nothing, so try the values without it first
		if t := e.measureWritten(d.valuesAlone()); t.size > e.budget+e.margin() {
			return encoded{size: t.size}
		}
	}
	return e.measureWritten(e.render(d))
}

// measureWritten is measure without a chat template. It estimates a long text's size from the end that it tokenized.
func (e *encoder) measureWritten(d document) encoded {
	n := e.bytes(d)
	t, whole := e.encodeTail(d, n, e.exactBytes)
	if whole || e.err != nil {
		return t
	}
	return encoded{size: int(min(float64(t.size)*float64(n)/float64(len(t.Text)), NoLimit))}
}

// finish returns the input for kept, which had whole tokens before it was cut.
func (e *encoder) finish(kept encoded, whole int) (Input, error) {
	if !e.spend(0) {
		return Input{}, e.err
	}
	kept.Truncated = whole - kept.size
	return kept.Input, nil
}
