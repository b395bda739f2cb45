package tokenizer

import (
	"encoding/json/jsontext"
	"encoding/json/v2"
	"fmt"
	"slices"
	"strings"
	"testing"
)

const (
	byteLevelJSON = `{"type": "ByteLevel", "add_prefix_space": false, "use_regex": true}`
	metaspaceJSON = `{"type": "Metaspace", "replacement": "▁", "prepend_scheme": "first", "split": false}`
	llamaDecoder  = `{"type": "Sequence", "decoders": [{"type": "Replace", "pattern": {"String": "▁"}, "content": " "},
		{"type": "ByteFallback"}, {"type": "Fuse"}, {"type": "Strip", "content": " ", "start": 1, "stop": 0}]}`
	bosTemplate = `{"type": "TemplateProcessing", "special_tokens": {"<s>": {"ids": [0]}},
		"single": [{"SpecialToken": {"id": "<s>"}}, {"Sequence": {"id": "A"}}]}`
	specialsJSON = `[{"content": "<s>", "special": true}, {"content": "</s>", "special": true}]`
)

// sketch is a small tokenizer.json. Its vocabulary is tokens, and then the results of the merges.
type sketch struct {
	tokens, merges []string
	model          map[string]any // further keys of the model

	added, normalizer, preTokenizer, postProcessor, decoder string // JSON; empty is null
}

// byteLevelSketch is like GPT-2's tokenizer, with a BOS. Any word among tokens is one token.
func byteLevelSketch(tokens ...string) sketch {
	s := sketch{tokens: []string{"<s>", "</s>"}, merges: []string{"h i", "Ġ hi"}, model: map[string]any{"ignore_merges": true},
		added: specialsJSON, preTokenizer: byteLevelJSON, postProcessor: bosTemplate, decoder: byteLevelJSON}
	for b := range 256 {
		s.tokens = append(s.tokens, spell(string([]byte{byte(b)})))
	}
	for _, token := range tokens {
		if !slices.Contains(s.tokens, spell(token)) {
			s.tokens = append(s.tokens, spell(token))
		}
	}
	return s
}

// sentencePieceSketch is like Llama 2's tokenizer.
func sentencePieceSketch(tokens ...string) sketch {
	s := sketch{tokens: slices.Concat([]string{"<s>", "</s>", "<unk>", "▁", "h", "i"}, tokens), merges: []string{"h i", "▁ hi"},
		model: map[string]any{"byte_fallback": true, "fuse_unk": true, "unk_token": "<unk>"},
		added: specialsJSON, preTokenizer: metaspaceJSON, postProcessor: bosTemplate, decoder: llamaDecoder}
	for b := range 256 {
		s.tokens = append(s.tokens, fmt.Sprintf("<0x%02X>", b))
	}
	return s
}

func spell(raw string) string {
	var letters []rune
	for _, b := range []byte(raw) {
		letters = append(letters, byteToChar(b))
	}
	return string(letters)
}

func (s sketch) json(t testing.TB) []byte {
	t.Helper()
	tokens := slices.Clone(s.tokens)
	for _, m := range s.merges {
		tokens = append(tokens, strings.Replace(m, " ", "", 1))
	}
	vocabulary := map[string]int{}
	for _, token := range tokens {
		if _, seen := vocabulary[token]; !seen {
			vocabulary[token] = len(vocabulary)
		}
	}
	model := map[string]any{"type": "BPE", "vocab": vocabulary, "merges": s.merges}
	for key, value := range s.model {
		model[key] = value
	}
	file := map[string]any{"model": model}
	for key, value := range map[string]string{"added_tokens": s.added, "normalizer": s.normalizer,
		"pre_tokenizer": s.preTokenizer, "post_processor": s.postProcessor, "decoder": s.decoder} {
		if value != "" {
			file[key] = jsontext.Value(value)
		}
	}
	data, err := json.Marshal(file, json.Deterministic(true))
	if err != nil {
		t.Fatal(err)
	}
	return data
}

func (s sketch) build(t testing.TB) *Tokenizer {
	t.Helper()
	tok, err := parse(s.json(t), config{})
	if err != nil {
		t.Fatal(err)
	}
	return tok
}

func encode(t testing.TB, tok *Tokenizer, text string) []int32 {
	t.Helper()
	ids, err := tok.Encode(t.Context(), text, EncodeOptions{})
	if err != nil {
		t.Fatal(err)
	}
	return ids
}

// show writes the tokens' pieces with bars between them.
func show(tok *Tokenizer, ids []int32) string {
	pieces := make([]string, len(ids))
	for i, id := range ids {
		pieces[i] = string(tok.Piece(id))
	}
	return strings.Join(pieces, "|")
}

// idsOf finds the first token with each of these pieces.
func idsOf(t testing.TB, tok *Tokenizer, pieces ...string) []int32 {
	t.Helper()
	ids := make([]int32, len(pieces))
	for i, piece := range pieces {
		for string(tok.Piece(ids[i])) != piece {
			if ids[i]++; int(ids[i]) == size(tok) {
				t.Fatalf("no token is %q", piece)
			}
		}
	}
	return ids
}

func checkTokens(t *testing.T, tok *Tokenizer, text, want string) {
	t.Helper()
	if got := show(tok, encode(t, tok, text)); got != want {
		t.Errorf("Encode(%q) = %q, want %q", text, got, want)
	}
}

// size is one more than the highest id.
func size(t *Tokenizer) int { return len(t.pieces.kinds) }
