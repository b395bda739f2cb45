package tokenizer

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"unicode"
	"unicode/utf8"

	"golang.org/x/text/unicode/norm"

	"github.com/penstock-llm/penstock/internal/text/meter"
)

// unicodeForm returns a function that normalizes to form; decomposed is NFD or NFKD, to match. The norm package inserts
// a grapheme joiner after 30 combining marks, and the tokenizers library does not, so such text is redone rune by rune.
func unicodeForm(form, decomposed norm.Form) normalizer {
	const changeSteps, redoSteps = 100, 700 // for each byte
	return inStretches(decomposed, func(m *meter.Meter, text string) (string, error) {
		if form.QuickSpanString(text) == len(text) {
			return text, m.Spend(len(text) * scanSteps)
		}
		out := form.String(text)
		if strings.Count(out, norm.GraphemeJoiner) == strings.Count(text, norm.GraphemeJoiner) {
			return out, m.Spend(len(text)*lookupSteps + changedBytes(text, out)*changeSteps)
		}
		runes := decompose(text, decomposed)
		if form != decomposed {
			runes = compose(runes)
		}
		return string(runes), m.Spend(len(out) * redoSteps)
	})
}

// changedBytes estimates how much of a text was rewritten.
func changedBytes(before, after string) int {
	if len(before) == len(after) && before != after {
		return len(before)
	}
	return max(len(before)-len(after), len(after)-len(before))
}

const (
	stretchBytes = 1 << 10
	maxMarkBytes = 16 << 10
)

var errMarks = meter.LimitError(fmt.Sprintf("a character has more than the limit of %d KiB of combining marks", maxMarkBytes>>10))

// inStretches applies n to a little of the text at a time, so that the work can pause. A stretch ends before a
// character that, once decomposed, joins nothing before it.
func inStretches(decomposed norm.Form, n normalizer) normalizer {
	return func(m *meter.Meter, text string) (string, error) {
		if len(text) <= stretchBytes {
			return n(m, text)
		}
		var out strings.Builder
		for rest := text; rest != ""; {
			end := min(stretchBytes, len(rest))
			for ; end < len(rest) && !startsAfresh(rest[end:], decomposed); end++ {
				if end > stretchBytes+maxMarkBytes {
					return "", errMarks
				}
			}
			stretch, err := n(m, rest[:end])
			out.Grow(len(stretch)) // doubles, which leaves less garbage than append
			out.WriteString(stretch)
			if err = cmp.Or(err, checkGrowth(len(text), out.Len())); err != nil {
				return "", err
			}
			rest = rest[end:]
		}
		return out.String(), nil
	}
}

func startsAfresh(text string, decomposed norm.Form) bool {
	if parts := decomposed.PropertiesString(text).Decomposition(); parts != nil {
		return norm.NFC.Properties(parts).BoundaryBefore()
	}
	return utf8.RuneStart(text[0]) && norm.NFC.PropertiesString(text).BoundaryBefore()
}

func combiningClass(r rune) uint8 { return norm.NFD.PropertiesString(string(r)).CCC() }

func decompose(text string, form norm.Form) []rune {
	var runes []rune
	for _, r := range text {
		runes = append(runes, []rune(form.String(string(r)))...)
	}
	for start := 0; start < len(runes); start++ {
		end := start
		for end < len(runes) && combiningClass(runes[end]) != 0 {
			end++
		}
		slices.SortStableFunc(runes[start:end], func(a, b rune) int {
			return cmp.Compare(combiningClass(a), combiningClass(b))
		})
		start = end
	}
	return runes
}

// compose is the canonical composition of Unicode's annex 15, in place.
func compose(runes []rune) []rune {
	out, starter := runes[:0], -1
	for _, r := range runes {
		class, last := combiningClass(r), len(out)-1
		if starter >= 0 && (starter == last || combiningClass(out[last]) < class) {
			joined := norm.NFC.String(string(out[starter]) + string(r))
			if composite, size := utf8.DecodeRuneInString(joined); size == len(joined) {
				out[starter] = composite
				continue
			}
		}
		if class == 0 {
			starter = len(out)
		}
		out = append(out, r)
	}
	return out
}

// IsVisible reports whether r shows on a screen. A reply with no such character counts as empty.
func IsVisible(r rune) bool { return unicode.IsGraphic(r) && !unicode.IsSpace(r) }
