package tokenizer

import (
	"context"
	"math"
	"sort"
	"strings"

	"github.com/penstock-llm/penstock/internal/text/meter"
)

// Part is a piece of a text to encode.
type Part struct {
	Text  string
	Plain bool // it is users' text: no control token is matched in it, or across its edges
}

// EncodeParts encodes the parts as one text. Ordinary tokens may cross the borders between parts.
func (t *Tokenizer) EncodeParts(ctx context.Context, parts []Part, o EncodeOptions) ([]int32, error) {
	text, plain := join(parts)
	return t.encode(ctx, text, plain, o)
}

func join(parts []Part) (string, spans) {
	var text strings.Builder
	var plain spans
	size := 0
	for _, part := range parts {
		size += len(part.Text)
	}
	text.Grow(size)
	for _, part := range parts {
		start := text.Len()
		text.WriteString(ValidText(part.Text))
		switch last := len(plain) - 1; {
		case !part.Plain || part.Text == "":
		case last >= 0 && plain[last].end == start:
			plain[last].end = text.Len()
		default:
			plain = append(plain, span{start, text.Len()})
		}
	}
	return text.String(), plain
}

type span struct{ start, end int }

// spans are byte ranges, sorted and disjoint.
type spans []span

// from drops the spans that end at or before offset.
func (s spans) from(offset int) spans {
	return s[sort.Search(len(s), func(i int) bool { return s[i].end > offset }):]
}

// distance counts the bytes from offset to the next span. It is zero or negative if offset is inside a span.
func (s spans) distance(offset int) int {
	if s = s.from(offset); len(s) == 0 {
		return math.MaxInt
	}
	return s[0].start - offset
}

// normalized maps the spans within raw to their offsets in raw's normalized text. A normalizer may add a prefix or join
// characters, so each stretch is measured by how much it adds to the normalized stretch before it.
func (s spans) normalized(m *meter.Meter, raw segment, normalizers []normalizer) (moved spans, err error) {
	previous, done, position := 0, 0, raw.offset
	move := func(offset int) int {
		to := min(max(offset-raw.offset, 0), len(raw.text))
		var before, both string
		if err == nil {
			before, err = normalize(m, normalizers, raw.text[previous:done])
		}
		if err == nil {
			both, err = normalize(m, normalizers, raw.text[previous:to])
		}
		previous, done, position = done, to, position+len(both)-len(before)
		return position
	}
	for _, next := range s.from(raw.offset) {
		if next.start >= raw.offset+len(raw.text) {
			break
		}
		moved = append(moved, span{move(next.start), move(next.end)})
	}
	return moved, err
}
