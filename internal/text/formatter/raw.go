package formatter

import (
	"context"
	"slices"
	"sort"
	"strings"
	"unicode/utf8"

	"github.com/penstock-llm/penstock/internal/text/meter"
	"github.com/penstock-llm/penstock/internal/text/tokenizer"
)

// Text tokenizes raw text as transformers would, and truncates it from the left to at most budget tokens. Special
// tokens that the tokenizer adds are kept. The cut is between characters, so it may leave the input a little short.
func (f *Formatter) Text(ctx context.Context, text string, budget int) (Input, error) {
	e := f.newEncoder(ctx, budget)
	e.repeatBOS = true
	d := rawDocument(text)
	whole := e.measure(d)
	if whole.size <= e.budget {
		return e.finish(whole, whole.size)
	}
	return e.finish(e.cutLeft(d), whole.size)
}

// Tokens truncates ids from the left to at most budget, keeping a leading BOS. The input's Text shows special tokens.
func (f *Formatter) Tokens(ctx context.Context, ids []int32, budget int) (Input, error) {
	if budget < 1 {
		return Input{}, &BudgetError{Budget: budget, Needed: 1, For: "one token"}
	}
	if f.readLimit > 0 && min(len(ids), budget) > f.readLimit {
		return Input{}, tokenizer.ErrTooLong
	}
	in := Input{IDs: ids, Truncated: max(len(ids)-budget, 0)}
	if in.Truncated > 0 {
		keep := 0
		if bos, ok := f.tokenizer.BOS(); ok && ids[0] == bos {
			keep = 1
		}
		in.IDs = slices.Concat(ids[:keep], ids[keep+in.Truncated:])
	}
	if err := f.tokenizer.CheckDecodable(in.IDs); err != nil {
		return Input{}, err
	}
	in.Text = f.tokenizer.Decode(in.IDs, tokenizer.DecodeOptions{})
	_, m := meter.Of(ctx, 0)
	return in, m.Spend(len(in.IDs)*elementSteps + len(in.Text)*byteSteps)
}

// Start tokenizes raw text as transformers would, and keeps the first of its tokens, as [Formatter.FirstTokens] does.
// The special tokens that the tokenizer adds count, and stay.
func (f *Formatter) Start(ctx context.Context, text string, budget int) (Input, error) {
	e := f.newEncoder(ctx, budget)
	e.repeatBOS, text = true, tokenizer.ValidText(text)
	for size := exactBytesPerToken * (e.budget + e.margin()); ; size *= 4 {
		start := prefix(text, size)
		if t := e.encode(rawDocument(start), len(start)); e.err != nil {
			return Input{}, e.err
		} else if t.size > e.budget+e.margin() || start == text {
			return f.FirstTokens(e.ctx, t.IDs, budget)
		}
	}
}

// FirstTokens truncates ids from the right to at most budget, keeping the special tokens that close them.
func (f *Formatter) FirstTokens(ctx context.Context, ids []int32, budget int) (Input, error) {
	cut := max(len(ids)-budget, 0)
	if cut > 0 {
		before, after := f.tokenizer.SpecialAffixes()
		if !endsWith(ids, after) {
			after = nil
		} else if needed := len(before) + len(after); budget < needed {
			return Input{}, &BudgetError{Budget: budget, Needed: needed, For: "the tokens that every input has"}
		}
		ids = slices.Concat(ids[:budget-len(after)], after)
	}
	in, err := f.Tokens(ctx, ids, budget)
	in.Truncated = cut
	return in, err
}

// cutLeft returns as much of the end of d as fits. It cuts the text where a token starts and tokenizes the rest again,
// so that the ids always match the text.
func (e *encoder) cutLeft(d document) encoded {
	t, _ := e.encodeTail(d, e.bytes(d), e.likelyBytes())
	if e.tokenizer.Lossy() && t.size > e.budget {
		t = e.bisectLeft(d, len(t.Text))
	}
	for t.size > e.budget && e.err == nil {
		if t.Text == "" {
			e.err = &BudgetError{Budget: e.budget, Needed: max(t.size, 1), For: "the tokens that every input has"}
			break
		}
		shorter := e.encode(d, len(t.Text)-e.bytesSpelling(t.body[:min(t.size-e.budget, len(t.body))], t.Text))
		if shorter.size == 0 && e.err == nil {
			last, _ := utf8.DecodeLastRuneInString(t.Text)
			e.err = &BudgetError{Budget: e.budget, Needed: e.encode(d, utf8.RuneLen(last)).size, For: "the text's last character"}
		}
		t = shorter
	}
	return t
}

// bisectLeft is for a tokenizer whose pieces don't say where its tokens start. The last tooMany bytes of d don't fit. It
// returns an end that does, and would not with another character, or else the last character alone.
func (e *encoder) bisectLeft(d document, tooMany int) encoded {
	n := sort.Search(tooMany, func(n int) bool { return e.encode(d, n).size > e.budget })
	if t := e.encode(d, max(n-1, 0)); t.Text != "" {
		return t
	}
	return e.encode(d, n)
}

// bytesSpelling counts the bytes at the start of text that ids stand for, and at least one character. The count is too
// low where a normalizer shrank the text, which costs cutLeft another round.
func (e *encoder) bytesSpelling(ids []int32, text string) int {
	rest := text
	for _, id := range ids {
		piece := string(e.tokenizer.Piece(id))
		if !strings.HasPrefix(rest, piece) {
			piece = strings.TrimPrefix(piece, " ") // SentencePiece added this space
		}
		rest = rest[min(len(piece), len(rest)):]
	}
	_, first := utf8.DecodeRuneInString(text)
	return max(len(text)-len(rest), first)
}
