package tokenizer

import (
	"strings"
	"unicode"

	"golang.org/x/text/unicode/norm"
)

// normalizer rewrites non-empty text before it is split.
type normalizer func(text string) (string, error)

func normalize(normalizers []normalizer, text string) (_ string, err error) {
	for _, n := range normalizers {
		if text == "" || err != nil {
			break
		}
		text, err = n(text)
	}
	return text, err
}

func (t *Tokenizer) addNormalizer(s *stepSpec) error {
	var rewrite func(string) string
	switch s.Type {
	case "Replace":
		p, err := s.Pattern.build()
		t.normalizers = append(t.normalizers, func(text string) (string, error) { return p.replace(text, s.Content) })
		return err
	case "NFC":
		rewrite = unicodeForm(norm.NFC, norm.NFD)
	case "NFD":
		rewrite = unicodeForm(norm.NFD, norm.NFD)
	case "NFKC":
		rewrite = unicodeForm(norm.NFKC, norm.NFKD)
	case "NFKD":
		rewrite = unicodeForm(norm.NFKD, norm.NFKD)
	case "Lowercase":
		rewrite = lowercase
	case "Prepend":
		rewrite = func(text string) string { return s.Prepend + text }
	case "Strip":
		rewrite = s.strip
	default:
		return unsupported("normalizer", s.Type, "NFC, NFD, NFKC, NFKD, Lowercase, Prepend, Replace or Strip")
	}
	t.normalizers = append(t.normalizers, func(text string) (string, error) { return rewrite(text), nil })
	return nil
}

// lowercase is strings.ToLower, except for İ, the one capital whose lower case is two characters.
func lowercase(text string) string {
	return strings.ToLower(strings.ReplaceAll(text, "İ", "i\u0307"))
}

func (s *stepSpec) strip(text string) string {
	if s.StripLeft {
		text = strings.TrimLeftFunc(text, unicode.IsSpace)
	}
	if s.StripRight {
		text = strings.TrimRightFunc(text, unicode.IsSpace)
	}
	return text
}
