package tokenizer

import (
	"bytes"
	"encoding/hex"
	"strings"
)

// decoder is the file's chain of decoders, reduced to a form that can stream: each token has fixed bytes, and only the
// start of the text is special.
type decoder struct {
	replacements [][2]string // old and new, within each token
	byteLevel    bool
	byteFallback bool
	fused        bool   // the chain so far has joined the tokens into one text
	separator    string // goes before each token
	continuing   string // a token that starts with this loses it, and has no separator
	tidyTokens   bool   // each token loses the separator before its punctuation
	tidyText     bool   // so does the whole text, except in a [Stream]

	strip     string // removed once from the start of the text
	bareFirst bool   // the first token loses all its spaces
}

func (d *decoder) add(s *stepSpec) error {
	untouched := !d.fused && !d.byteFallback // tokens are still as the vocabulary spells them
	switch {
	case s.Type == "ByteLevel" && untouched:
		d.byteLevel, d.fused = true, true
	case s.Type == "Replace" && untouched && s.Pattern.String != "":
		d.replacements = append(d.replacements, [2]string{s.Pattern.String, s.Content})
	case s.Type == "Metaspace" && untouched:
		scheme, err := s.metaspaceScheme()
		if err != nil {
			return err
		}
		d.replacements = append(d.replacements, [2]string{s.Replacement, " "})
		d.bareFirst = scheme != "never"
	case s.Type == "ByteFallback" && untouched:
		d.byteFallback = true
	case s.Type == "WordPiece" && untouched && s.Prefix != "":
		d.separator, d.strip, d.continuing, d.tidyTokens, d.fused = " ", " ", s.Prefix, trueOrAbsent(s.CleanUp), true
	case s.Type == "Fuse":
		d.fused = true
	case s.Type == "Strip" && d.fused && d.strip == "" && (s.Start == 0 || s.Start == 1) && s.Stop == 0:
		d.strip = strings.Repeat(s.Content, s.Start)
	default:
		return unsupported("decoder", s.Type,
			"these, in this order: Replace of a string or Metaspace; ByteLevel, ByteFallback or WordPiece; Fuse; Strip of one leading character")
	}
	return nil
}

// replace applies the replacements to a token's spelling.
func (d decoder) replace(spelling string) (string, error) {
	most := max(len(spelling), maxDecodedBytes)
	for _, r := range d.replacements {
		if grows := len(r[1]) - len(r[0]); grows > 0 && len(spelling)+grows*strings.Count(spelling, r[0]) > most {
			return "", tooLarge("a token that the decoder lengthens", maxDecodedBytes, "bytes")
		}
		spelling = strings.ReplaceAll(spelling, r[0], r[1])
	}
	return spelling, nil
}

// appendPiece appends the bytes that a token stands for, given its spelling after the replacements.
func (d decoder) appendPiece(dst []byte, spelling string) ([]byte, kind) {
	if d.byteFallback && len(spelling) == len("<0x00>") && strings.HasPrefix(spelling, "<0x") && spelling[5] == '>' {
		if out, err := hex.AppendDecode(dst, []byte(spelling[3:5])); err == nil {
			return out, kindFallback
		}
	}
	if !d.byteLevel {
		return append(dst, d.separated(spelling)...), kindText
	}
	start := len(dst)
	for _, r := range spelling {
		b, ok := charToByte(r)
		if !ok { // an added token, spelled as plain text
			return append(dst[:start], spelling...), kindText
		}
		dst = append(dst, b)
	}
	return dst, kindText
}

// separated returns a token as it follows another.
func (d decoder) separated(spelling string) string {
	if rest, ok := strings.CutPrefix(spelling, d.continuing); ok && d.continuing != "" {
		spelling = rest
	} else {
		spelling = d.separator + spelling
	}
	if d.tidyTokens {
		return tidy(spelling)
	}
	return spelling
}

// tidy removes the spaces before punctuation and English contractions.
func tidy(text string) string {
	for _, spaced := range []string{" .", " ?", " !", " ,", " ' ", " n't", " 'm", " 's", " 've", " 're"} {
		text = strings.ReplaceAll(text, spaced, strings.TrimSpace(spaced))
	}
	return text
}

// firstPiece returns a token's bytes as they appear at the start of a text.
func (d decoder) firstPiece(piece []byte, k kind) []byte {
	if d.bareFirst && k != kindFallback {
		return bytes.ReplaceAll(piece, []byte(" "), nil)
	}
	return piece
}
