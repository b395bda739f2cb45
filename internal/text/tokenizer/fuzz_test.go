package tokenizer

import (
	"strings"
	"testing"
	"unicode/utf8"
)

func FuzzParse(f *testing.F) {
	for _, s := range []sketch{
		{preTokenizer: byteLevelJSON, postProcessor: bosTemplate, decoder: byteLevelJSON},
		{preTokenizer: metaspaceJSON, decoder: llamaDecoder, model: map[string]any{"byte_fallback": true, "unk_token": "<s>"}},
		{
			added:        `[{"content": " b", "lstrip": true, "rstrip": true, "normalized": true}]`,
			normalizer:   `{"type": "Replace", "pattern": {"Regex": "a*"}, "content": "b"}`,
			preTokenizer: `{"type": "Split", "pattern": {"Regex": "(?<=b) ?"}, "behavior": "MergedWithNext"}`,
		},
	} {
		s.tokens, s.merges = []string{"<s>", "a", "b", "<0x20>"}, []string{"a b"}
		f.Add(s.json(f))
	}
	f.Fuzz(func(t *testing.T, data []byte) {
		tok, err := parse(data, config{})
		if err != nil {
			return
		}
		ids, err := tok.Encode(t.Context(), "<s>ab  bé1", EncodeOptions{AddSpecial: true})
		if err != nil {
			return
		}
		chunks, _ := run(tok.NewStream(nil, NewStops([]string{"<s>x"})), ids, 0)
		for _, text := range append(chunks, tok.Decode(ids, DecodeOptions{})) {
			if !utf8.ValidString(text) {
				t.Errorf("decoded %q", text)
			}
		}
	})
}

func FuzzEncodeDecode(f *testing.F) {
	for _, seed := range []string{"", "hi hi</s>\n\n 12's", " \x00\xff🦊\xf0\x9f", "<s><s"} {
		f.Add(seed)
	}
	byteLevel, sentencePiece := byteLevelSketch().build(f), sentencePieceSketch().build(f)
	f.Fuzz(func(t *testing.T, text string) {
		text = "x" + text // SentencePiece loses a leading space
		valid := strings.ToValidUTF8(text, replacement)
		for tok, want := range map[*Tokenizer]string{byteLevel: valid, sentencePiece: strings.ReplaceAll(valid, "▁", " ")} {
			ids := encode(t, tok, text)
			if got := tok.Decode(ids, DecodeOptions{}); got != want {
				t.Errorf("%q came back as %q", text, got)
			}
			chunks, _ := run(tok.NewStream(nil, nil), ids, 0)
			if got, want := strings.Join(chunks, ""), tok.Decode(ids, DecodeOptions{SkipSpecial: true}); got != want {
				t.Errorf("%q streams as %q, but decodes as %q", text, got, want)
			}
		}
	})
}
