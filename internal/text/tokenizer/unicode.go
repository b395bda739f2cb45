package tokenizer

import (
	"cmp"
	"slices"
	"strings"
	"unicode"
	"unicode/utf8"

	"golang.org/x/text/unicode/norm"
)

// unicodeForm returns a function that normalizes to form; decomposed is NFD or NFKD, to match. The norm package inserts
// a grapheme joiner after 30 combining marks, and the tokenizers library does not, so such text is redone rune by rune.
func unicodeForm(form, decomposed norm.Form) func(string) string {
	return func(text string) string {
		out := form.String(text)
		if strings.Count(out, norm.GraphemeJoiner) == strings.Count(text, norm.GraphemeJoiner) {
			return out
		}
		runes := decompose(text, decomposed)
		if form != decomposed {
			runes = compose(runes)
		}
		return string(runes)
	}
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
