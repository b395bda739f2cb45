package tokenizer

import (
	"cmp"
	"strings"
	"unicode"
	"unicode/utf8"

	"golang.org/x/text/unicode/norm"
	"golang.org/x/text/unicode/rangetable"

	"github.com/penstock-llm/penstock/internal/text/meter"
)

// normalizer rewrites non-empty text before it is split.
type normalizer func(m *meter.Meter, text string) (string, error)

func normalize(m *meter.Meter, normalizers []normalizer, text string) (_ string, err error) {
	size := len(text)
	for _, n := range normalizers {
		if text == "" || err != nil {
			break
		}
		text, err = n(m, text)
		err = cmp.Or(err, checkGrowth(size, len(text)), m.Spend(wordSteps+len(text)*copySteps))
	}
	return text, err
}

func (t *Tokenizer) addNormalizer(s *stepSpec) error {
	var n normalizer
	switch s.Type {
	case "Replace":
		p, err := s.Pattern.build()
		if err != nil {
			return err
		}
		n = func(m *meter.Meter, text string) (string, error) { return p.replace(m, text, s.Content) }
	case "NFC":
		n = unicodeForm(norm.NFC, norm.NFD)
	case "NFD":
		n = unicodeForm(norm.NFD, norm.NFD)
	case "NFKC":
		n = unicodeForm(norm.NFKC, norm.NFKD)
	case "NFKD":
		n = unicodeForm(norm.NFKD, norm.NFKD)
	case "Lowercase":
		n = inStretches(norm.NFD, lowercase)
	case "Prepend":
		n = func(_ *meter.Meter, text string) (string, error) { return s.Prepend + text, nil }
	case "Strip":
		n = s.strip
	case "StripAccents":
		n, t.lossy = dropMarks(unicode.M, unicode9), true
	case "BertNormalizer":
		t.normalizers, t.lossy = append(t.normalizers, s.normalizers()...), true
		return nil
	case "Precompiled":
		characters, err := newCharacterMap(s.CharacterMap)
		if err != nil {
			return err
		}
		n, t.lossy = characters.normalize, true
	default:
		return unsupported("normalizer", s.Type,
			"BertNormalizer, NFC, NFD, NFKC, NFKD, Lowercase, Precompiled, Prepend, Replace, Strip or StripAccents")
	}
	t.normalizers = append(t.normalizers, n)
	return nil
}

// lowercase is strings.ToLower, except for İ, the one capital whose lower case is two characters.
func lowercase(m *meter.Meter, text string) (string, error) {
	return strings.ToLower(strings.ReplaceAll(text, "İ", "i\u0307")), m.Spend(len(text) * lookupSteps)
}

// dropped is what a character that is left out maps to.
const dropped = -1

func mapCharacters(to func(rune) rune) normalizer {
	return inStretches(norm.NFD, func(m *meter.Meter, text string) (string, error) {
		return strings.Map(to, text), m.Spend(len(text) * lookupSteps)
	})
}

// unicode9 has the characters that the tokenizers library's StripAccents knows.
var unicode9 = rangetable.Assigned("9.0.0")

// dropMarks leaves out the known characters of a category.
func dropMarks(category, known *unicode.RangeTable) normalizer {
	return mapCharacters(func(r rune) rune {
		if r >= utf8.RuneSelf && unicode.Is(category, r) && unicode.Is(known, r) {
			return dropped
		}
		return r
	})
}

func (s *stepSpec) strip(m *meter.Meter, text string) (string, error) {
	size := len(text)
	if s.StripLeft {
		text = strings.TrimLeftFunc(text, unicode.IsSpace)
	}
	if s.StripRight {
		text = strings.TrimRightFunc(text, unicode.IsSpace)
	}
	return text, m.Spend((size - len(text)) * scanSteps)
}
