package tokenizer

import (
	"cmp"
	"strings"
	"unicode"

	"golang.org/x/text/unicode/norm"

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
	default:
		return unsupported("normalizer", s.Type, "NFC, NFD, NFKC, NFKD, Lowercase, Prepend, Replace or Strip")
	}
	t.normalizers = append(t.normalizers, n)
	return nil
}

// lowercase is strings.ToLower, except for İ, the one capital whose lower case is two characters.
func lowercase(m *meter.Meter, text string) (string, error) {
	return strings.ToLower(strings.ReplaceAll(text, "İ", "i\u0307")), m.Spend(len(text) * lookupSteps)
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
