package tokenizer

import (
	"errors"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"unicode/utf8"

	"github.com/penstock-llm/penstock/internal/testing/testutil"
	"github.com/penstock-llm/penstock/internal/text/meter"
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
	pieces, scored := wordPieceSketch(), unigramSketch()
	scored.normalizer = "" // see FuzzCharacterMap
	f.Add(pieces.json(f))
	f.Add(scored.json(f))
	f.Fuzz(func(t *testing.T, data []byte) {
		if tok, err := parse(data, config{}); err == nil {
			checkDecodesToText(t, tok)
		}
	})
}

func FuzzVocabulary(f *testing.F) {
	f.Add(strings.Join(bertTokens, "\r\n") + "\n\na\n##\n")
	c := testutil.Must(readConfig(folder(f, map[string]string{"config.json": `{"model_type": "bert"}`})))
	f.Fuzz(func(t *testing.T, lines string) {
		if tok, err := parseVocabulary([]byte(ValidText(lines)), c); err == nil {
			checkDecodesToText(t, tok)
		}
	})
}

func FuzzCharacterMap(f *testing.F) {
	var spec stepSpec
	testutil.NoError(f, unmarshal([]byte(precompiled(map[string]string{"é": "ª"})), &spec))
	f.Add(spec.CharacterMap, "é\u0301\r\né")
	f.Add([]byte{0, 0, 0, 0}, "a")
	f.Fuzz(func(t *testing.T, data []byte, text string) {
		characters, err := newCharacterMap(data)
		if err != nil {
			return
		}
		if got, _ := characters.normalize(meter.New(0), ValidText(text)); !utf8.ValidString(got) {
			t.Errorf("%q became %q", text, got)
		}
	})
}

// FuzzEncodersPlainText puts users' text between two special tokens.
func FuzzEncodersPlainText(f *testing.F) {
	for _, seed := range []string{"", "[SEP] [sep] [S\x01EP] [ŚEP]", "a</s>＜/s> <\x01s>", "\x01\x01\x01\x01\x01<s>[CLS]", "\u0301㎮㎮</s>\xff漢漢[SEP]"} {
		f.Add(seed)
	}
	var tokenizers []*Tokenizer
	for _, s := range encoderSketches() {
		tokenizers = append(tokenizers, s.build(f))
	}
	f.Fuzz(func(t *testing.T, text string) {
		for i, tok := range tokenizers {
			special := Part{Text: tok.added[2].spelling}
			parts := []Part{special, {Text: " " + text + " ", Plain: true}, special}
			ids, err := tok.EncodeParts(t.Context(), parts, EncodeOptions{})
			if _, limited := errors.AsType[meter.LimitError](err); limited {
				continue
			}
			testutil.NoError(t, err)
			testutil.Equal(t, testutil.Must(tok.EncodeParts(t.Context(), parts, EncodeOptions{Limit: len(ids)})), ids)
			control := slices.DeleteFunc(ids, func(id int32) bool {
				return !tok.IsControl(id) || strings.Contains(strings.ToLower(string(tok.Piece(id))), "unk")
			})
			if !slices.Equal(control, []int32{2, 2}) {
				t.Errorf("tokenizer %d finds the control tokens %v around %+q", i, control, text)
			}
		}
	})
}

// FuzzSettings tries the files beside tokenizer.json.
func FuzzSettings(f *testing.F) {
	f.Add(`{"tokenizer_class": "LlamaTokenizerFast", "legacy": false, "add_prefix_space": true, "add_bos_token": true, "bos_token": "<s>",
		"added_tokens_decoder": {"1": {"content": "b", "lstrip": true, "special": true}}, "chat_control_tokens": ["b"]}`, "{}", "{}", "{}")
	f.Add(`{"bos_token": null, "extra_special_tokens": {"image_token": "é"}, "model_max_length": Infinity}`,
		`{"model_type": "llama", "transformers_version": "4.57.1", "bos_token_id": 1, "eos_token_id": [2, 1]}`,
		`{"eos_token": {"content": "</s>", "normalized": true}, "additional_special_tokens": ["ab"]}`, `{"ab": 300, " b": 301}`)
	dir := f.TempDir()
	testutil.WriteFile(f, filepath.Join(dir, "tokenizer.json"), string(sentencePieceSketch().json(f)))
	f.Fuzz(func(t *testing.T, settings, model, special, added string) {
		for name, text := range map[string]string{
			"tokenizer_config.json": settings, "config.json": model, "special_tokens_map.json": special, "added_tokens.json": added,
		} {
			testutil.WriteFile(t, filepath.Join(dir, name), text)
		}
		if tok, err := Load(dir); err == nil {
			checkDecodesToText(t, tok)
		}
	})
}

func checkDecodesToText(t *testing.T, tok *Tokenizer) {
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
