package tokenizer

import (
	"maps"
	"strconv"
	"strings"
	"testing"

	"golang.org/x/text/encoding/unicode"
)

func TestSettingsThatCannotBeAppliedAreRefused(t *testing.T) {
	const forBPE = "clean_up_tokenization_spaces_for_bpe_even_though_it_will_corrupt_output"
	const code = `"auto_map": {"AutoTokenizer": ["own.OwnTokenizer", null]}`
	for settings, want := range map[string]string{
		`{"fast_tokenizer_files": ["tokenizer.4.0.json"]}`:               "fast_tokenizer_files",
		`{"clean_up_tokenization_spaces": true, "` + forBPE + `": true}`: forBPE,
		`{"tokenizer_class": "OwnTokenizer", ` + code + `}`:              "auto_map",
		`{"tokenizer_class": "Qwen2TokenizerFast", ` + code + `}`:        "",
		`{"clean_up_tokenization_spaces": true, "legacy": null}`:         "",
		`{"model_max_length": Infinity, "add_prefix_space": null}`:       "",
		"{\n\"eos_token\": \"</s>\",\n}":                                 "tokenizer_config.json:2: ",
	} {
		_, err := Load(folder(t, map[string]string{"tokenizer.json": string(byteLevelSketch().json(t)), "tokenizer_config.json": settings}))
		if (err == nil) != (want == "") || err != nil && !strings.Contains(err.Error(), want) {
			t.Errorf("%s gives %v, want %q", settings, err, want)
		}
	}
}

func TestSpellingsFromTheModelsIDs(t *testing.T) {
	utf16 := unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder()
	for settings, want := range map[string]map[string]string{
		`{}`:                   {"bos_token": "<s>", "eos_token": "</s>"},
		`{"eos_token": "<s>"}`: {"bos_token": "<s>", "eos_token": "<s>"},
		`{"bos_token": null, "eos_token": "</s>"}`: {"eos_token": "</s>"},
	} {
		files := map[string]string{
			"tokenizer.json": string(byteLevelSketch().json(t)), "tokenizer_config.json": settings,
			"config.json": `{"bos_token_id": 0, "eos_token_id": [1, 0]}`,
		}
		for name, content := range files {
			files[name], _ = utf16.String(content)
		}
		tok, err := Load(folder(t, files))
		if err != nil {
			t.Fatal(err)
		}
		if got := tok.SpecialTokens(); !maps.Equal(got, want) {
			t.Errorf("%s gives %v, want %v", settings, got, want)
		}
	}
}

func TestFixMistralRegex(t *testing.T) {
	s := byteLevelSketch("aB")
	for i := range 100_000 { // transformers patches only a large vocabulary
		s.tokens = append(s.tokens, "t"+strconv.Itoa(i))
	}
	s.preTokenizer = `{"type": "Sequence", "pretokenizers": [{"type": "Split", "pattern": {"Regex": "\\p{L}+"}, "behavior": "Isolated"},
		{"type": "ByteLevel", "add_prefix_space": false, "use_regex": false}]}`
	data := s.json(t)
	for model, want := range map[modelConfig]string{{Type: "mistral", Version: "4.57.3"}: "a|B", {Type: "qwen2"}: "aB", {Type: "mistral", Version: "5.0.0"}: "aB"} {
		tok, err := parse(data, config{overrides: overrides{FixMistral: true}, model: model})
		if err != nil {
			t.Fatal(err)
		}
		checkTokens(t, tok, "aB", want)
	}
}
