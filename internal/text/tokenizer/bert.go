package tokenizer

import (
	"strings"
	"unicode"
	"unicode/utf8"

	"golang.org/x/text/unicode/norm"
	"golang.org/x/text/unicode/rangetable"

	"github.com/penstock-llm/penstock/internal/text/meter"
)

// bertNormalizer has the options of a BertNormalizer. Each is true if absent, but StripAccents follows Lowercase.
type bertNormalizer struct {
	Clean        *bool `json:"clean_text"`
	Chinese      *bool `json:"handle_chinese_chars"`
	StripAccents *bool `json:"strip_accents"`
	Lowercase    *bool `json:"lowercase"`
}

// The tokenizers library has BERT's categories from Unicode 8, so to it a later character is an ordinary letter.
var unicode8 = rangetable.Assigned("8.0.0")

func (s bertNormalizer) normalizers() (steps []normalizer) {
	if trueOrAbsent(s.Clean) {
		steps = append(steps, mapCharacters(clean))
	}
	if trueOrAbsent(s.Chinese) {
		steps = append(steps, inStretches(norm.NFD, spaceIdeographs))
	}
	lower := trueOrAbsent(s.Lowercase)
	if s.StripAccents == nil && lower || s.StripAccents != nil && *s.StripAccents {
		steps = append(steps, unicodeForm(norm.NFD, norm.NFD), dropMarks(unicode.Mn, unicode8))
	}
	if lower {
		steps = append(steps, inStretches(norm.NFD, lowercase))
	}
	return steps
}

// clean makes all white space a space, and drops control characters.
func clean(r rune) rune {
	switch {
	case r >= ' ' && r <= '~':
		return r
	case r == '\t' || r == '\n' || r == '\r':
		return ' '
	case r == utf8.RuneError || unicode.In(r, unicode.Cc, unicode.Cf, unicode.Co) && unicode.Is(unicode8, r):
		return dropped
	case unicode.IsSpace(r):
		return ' '
	}
	return r
}

// ideographs are the Chinese characters, as the tokenizers library lists them.
var ideographs = &unicode.RangeTable{
	R16: []unicode.Range16{{Lo: 0x3400, Hi: 0x4DBF, Stride: 1}, {Lo: 0x4E00, Hi: 0x9FFF, Stride: 1}, {Lo: 0xF900, Hi: 0xFAFF, Stride: 1}},
	R32: []unicode.Range32{
		{Lo: 0x20000, Hi: 0x2A6DF, Stride: 1}, {Lo: 0x2A700, Hi: 0x2B81F, Stride: 1},
		{Lo: 0x2B920, Hi: 0x2CEAF, Stride: 1}, {Lo: 0x2F800, Hi: 0x2FA1F, Stride: 1},
	},
}

// spaceIdeographs makes each Chinese character a word.
func spaceIdeographs(m *meter.Meter, text string) (string, error) {
	var out strings.Builder
	done := 0
	for at, r := range text {
		if r >= utf8.RuneSelf && unicode.Is(ideographs, r) {
			out.WriteString(text[done:at])
			out.WriteByte(' ')
			out.WriteRune(r)
			out.WriteByte(' ')
			done = at + utf8.RuneLen(r)
		}
	}
	return out.String() + text[done:], m.Spend((len(text) + out.Len()) * scanSteps)
}

// isBertPunctuation includes the symbols of ASCII, such as $.
func isBertPunctuation(r rune) bool {
	if r < utf8.RuneSelf {
		return unicode.IsPunct(r) || unicode.IsSymbol(r)
	}
	return unicode.IsPunct(r) && unicode.Is(unicode8, r)
}
