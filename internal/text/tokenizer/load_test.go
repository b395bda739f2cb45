package tokenizer

import (
	"maps"
	"os"
	"path/filepath"
	"strings"
	"testing"
)

func folder(t testing.TB, files map[string]string) string {
	t.Helper()
	dir := t.TempDir()
	for name, content := range files {
		if err := os.WriteFile(filepath.Join(dir, name), []byte(content), 0o600); err != nil {
			t.Fatal(err)
		}
	}
	return dir
}

func TestLoadConfiguration(t *testing.T) {
	s := byteLevelSketch()
	s.postProcessor = ""
	known := size(s.build(t))
	tests := []struct {
		name    string
		files   map[string]string
		named   map[string]string
		added   string // the tokens past tokenizer.json's, in order
		skipped string // "<a> <b> </s>" without special tokens
	}{
		{name: "none", skipped: "<a> <b> "},
		{
			name: "add_bos_token yields to the post-processor",
			files: map[string]string{"tokenizer_config.json": `{"add_bos_token": true, "add_eos_token": true, "pad_token": null,
				"bos_token": "<s>", "eos_token": {"__type": "AddedToken", "content": "</s>"}, "model_max_length": 1e30}`},
			named: map[string]string{"bos_token": "<s>", "eos_token": "</s>"}, skipped: "<a> <b> ",
		},
		{
			name: "added_tokens_decoder hides the older files",
			files: map[string]string{
				"tokenizer_config.json": `{"eos_token": "<a>", "pad_token": "<p>", "additional_special_tokens": ["<c>", "<b>"],
					"added_tokens_decoder": {"1000": {"content": "<b>"}, "260": {"content": "<a>", "rstrip": true, "special": true}}}`,
				"special_tokens_map.json": `{"eos_token": "</s>"}`,
				"added_tokens.json":       `{"<old>": 260}`,
			},
			named: map[string]string{"eos_token": "<a>", "pad_token": "<p>"}, added: "<a>|<b>|<p>|<c>", skipped: "<b> ",
		},
		{
			name: "added_tokens_decoder changes a token's options",
			files: map[string]string{"tokenizer_config.json": `{"added_tokens_decoder":
				{"0": {"content": "<b>", "special": true}, "1": {"content": "</s>", "lstrip": true, "special": true}}}`},
			added: "<b>", skipped: "<a> ",
		},
		{
			name: "special_tokens_map.json and added_tokens.json",
			files: map[string]string{
				"tokenizer_config.json":   `{"eos_token": "</s>", "bos_token": "<s>"}`,
				"special_tokens_map.json": `{"eos_token": {"content": "<b>"}, "additional_special_tokens": ["<c>"]}`,
				"added_tokens.json":       `{"<b>": 261, "<a>": 260}`,
			},
			named: map[string]string{"bos_token": "<s>", "eos_token": "<b>"}, added: "<a>|<b>|<c>", skipped: "<a>  ",
		},
		{
			name:  "extra_special_tokens as a list",
			files: map[string]string{"tokenizer_config.json": `{"extra_special_tokens": ["<a>"], "image_token": "<b>"}`},
			named: map[string]string{"image_token": "<b>"}, added: "<b>|<a>", skipped: "  ",
		},
		{
			name:  "extra_special_tokens by role",
			files: map[string]string{"tokenizer_config.json": `{"extra_special_tokens": {"image_token": "<a>"}}`},
			named: map[string]string{"image_token": "<a>"}, added: "<a>", skipped: " <b> ",
		},
	}
	for _, test := range tests {
		t.Run(test.name, func(t *testing.T) {
			files := map[string]string{"tokenizer.json": string(s.json(t))}
			maps.Copy(files, test.files)
			tok, err := Load(folder(t, files))
			if err != nil {
				t.Fatal(err)
			}
			if got := tok.SpecialTokens(); !maps.Equal(got, test.named) {
				t.Errorf("special tokens are %v, want %v", got, test.named)
			}
			if id, ok := tok.EOS(); string(tok.Piece(id)) != test.named["eos_token"] || ok != (test.named["eos_token"] != "") {
				t.Errorf("EOS is %d, %t", id, ok)
			}
			if ids, err := tok.Encode(t.Context(), "", EncodeOptions{AddSpecial: true}); err != nil || len(ids) > 0 {
				t.Errorf("the empty text gives %v, %v", ids, err)
			}
			var added []int32
			for id := known; id < size(tok); id++ {
				added = append(added, int32(id))
			}
			if got := show(tok, added); got != test.added {
				t.Errorf("added %q, want %q", got, test.added)
			}
			if got := tok.Decode(encode(t, tok, "<a> <b> </s>"), DecodeOptions{SkipSpecial: true}); got != test.skipped {
				t.Errorf("the text without special tokens is %q, want %q", got, test.skipped)
			}
		})
	}
}

func TestLoadSkipsByteOrderMarks(t *testing.T) {
	tok, err := Load(folder(t, map[string]string{
		"tokenizer.json":        "\uFEFF" + string(byteLevelSketch().json(t)),
		"tokenizer_config.json": "\uFEFF" + `{"eos_token": "</s>"}`,
	}))
	if err != nil {
		t.Fatal(err)
	}
	if id, _ := tok.EOS(); string(tok.Piece(id)) != "</s>" {
		t.Errorf("EOS is %q", tok.Piece(id))
	}
}

func TestLoadExplainsBadFolders(t *testing.T) {
	good := string(byteLevelSketch().json(t))
	for want, files := range map[string]map[string]string{
		"has no tokenizer.json":   {"tokenizer.model": ""},
		"git lfs pull":            {"tokenizer.json": "version https://git-lfs.github.com/spec/v1\n"},
		"download it again":       {"tokenizer.json": good[:len(good)/2]},
		"tokenizer_config.json":   {"tokenizer.json": good, "tokenizer_config.json": "{"},
		"special_tokens_map.json": {"tokenizer.json": good, "special_tokens_map.json": "[]"},
		"added_tokens.json":       {"tokenizer.json": good, "added_tokens.json": `{"a": "b"}`},
		"eos_token":               {"tokenizer.json": good, "tokenizer_config.json": `{"eos_token": {"content": 2}}`},
		"split_special_tokens":    {"tokenizer.json": good, "tokenizer_config.json": `{"split_special_tokens": true}`},
	} {
		if _, err := Load(folder(t, files)); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want an error with %q", err, want)
		}
	}
}

func TestParseRefusesByName(t *testing.T) {
	type model = map[string]any
	for want, s := range map[string]sketch{
		`model "WordLevel"`:         {model: model{"type": "WordLevel"}},
		"dropout":                   {model: model{"dropout": 0.1}},
		"continuing_subword_prefix": {model: model{"continuing_subword_prefix": "##"}},
		"end_of_word_suffix":        {model: model{"end_of_word_suffix": "</w>"}},
		"lacks its vocab":           {model: model{"merges": nil}},
		"id -1":                     {model: model{"vocab": model{"a": -1}}},
		"id 2000000000":             {model: model{"vocab": model{"a": 2e9}}},
		`merge of "a" and "z"`:      {merges: []string{"a z"}},
		"is not two tokens":         {merges: []string{"a"}},
		"more than two":             {model: model{"merges": [][]string{{"a", "a", "a"}}}},
		"merge 0":                   {model: model{"merges": []int{1}}},
		`normalizer "Nmt"`:          {normalizer: `{"type": "Sequence", "normalizers": [{"type": "Nmt"}]}`},
		"neither a String":          {normalizer: `{"type": "Replace"}`},
		`"UnicodeScripts"`:          {preTokenizer: `{"type": "UnicodeScripts"}`},
		"Digits after ByteLevel":    {preTokenizer: `{"type": "Sequence", "pretokenizers": [` + byteLevelJSON + `, {"type": "Digits"}]}`},
		`behavior "Odd"`:            {preTokenizer: `{"type": "Split", "pattern": {"String": " "}, "behavior": "Odd"}`},
		"regular expression":        {preTokenizer: `{"type": "Split", "pattern": {"Regex": "("}, "behavior": "Isolated"}`},
		`prepend_scheme "odd"`:      {preTokenizer: `{"type": "Metaspace", "replacement": "_", "prepend_scheme": "odd"}`},
		"no replacement":            {decoder: `{"type": "Metaspace"}`},
		"its cls or its sep":        {postProcessor: `{"type": "RobertaProcessing"}`},
		`no valid id for "x"`:       {postProcessor: `{"type": "TemplateProcessing", "single": [{"SpecialToken": {"id": "x"}}]}`},
		"holds the text 0 times":    {postProcessor: `{"type": "TemplateProcessing"}`},
		`decoder "CTC"`:             {decoder: `{"type": "CTC"}`},
		`decoder "Strip"`:           {decoder: `{"type": "Strip", "content": " ", "start": 1}`},
	} {
		s.tokens = []string{"a"}
		if _, err := parse(s.json(t), config{}); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want an error with %q", err, want)
		}
	}
}
