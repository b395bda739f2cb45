package tokenizer

import (
	"encoding/json/jsontext"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"
)

// overrides are the keys of tokenizer_config.json with which transformers overrides tokenizer.json.
type overrides struct {
	Class          string `json:"tokenizer_class"`
	Legacy         bool   `json:"legacy"`
	AddPrefixSpace *bool  `json:"add_prefix_space"`
	FixMistral     bool   `json:"fix_mistral_regex"`

	SplitSpecial bool           `json:"split_special_tokens"`
	Files        []string       `json:"fast_tokenizer_files"`
	Code         jsontext.Value `json:"auto_map"`
	CleanUp      bool           `json:"clean_up_tokenization_spaces"`
	CleanUpBPE   bool           `json:"clean_up_tokenization_spaces_for_bpe_even_though_it_will_corrupt_output"`
}

func (c overrides) is(names ...string) bool {
	return slices.Contains(names, strings.TrimSuffix(c.Class, "Fast"))
}

func (c overrides) validate() error {
	hasCode := c.Code.Kind() == jsontext.KindBeginArray || strings.Contains(string(c.Code), `"AutoTokenizer"`)
	switch {
	case c.SplitSpecial:
		return errors.New("split_special_tokens is not supported: set it to false")
	case c.CleanUp && c.CleanUpBPE:
		return errors.New("clean_up_tokenization_spaces_for_bpe_even_though_it_will_corrupt_output is not supported: set it to false")
	case slices.ContainsFunc(c.Files, func(name string) bool { return name != "tokenizer.json" }):
		return errors.New("fast_tokenizer_files is not supported: save the file to use as tokenizer.json, and remove that key")
	case hasCode && !c.is("", "PreTrainedTokenizer", "TokenizersBackend", "LlamaTokenizer", "GPT2Tokenizer", "Qwen2Tokenizer"):
		return fmt.Errorf("auto_map says that %s is the model's own Python code, which is not run: "+
			"if tokenizer.json alone gives the right tokens, remove auto_map", c.Class)
	}
	return nil
}

// apply changes the pipeline as AutoTokenizer does.
func (c overrides) apply(f *file, m modelConfig) {
	byteLevel := f.PreTokenizer.find("ByteLevel")
	major, _, _ := strings.Cut(m.Version, ".")
	version, _ := strconv.Atoi(major) // 0 if there is none
	switch split := f.PreTokenizer.find("Split"); {
	case c.is("LlamaTokenizer") && byteLevel == nil && m.Type != "mistral": // for Mistral, tokenizer.json is used as it is
		c.rebuildLlama(f)
	case c.is("GPT2Tokenizer", "Qwen2Tokenizer") && byteLevel != nil && m.Type != "mistral":
		byteLevel.AddPrefixSpace = new(c.AddPrefixSpace != nil && *c.AddPrefixSpace)
	case c.FixMistral && split != nil && m.Type == "mistral" && version < 5 && len(f.Model.Vocab.ids) > 100_000:
		split.Pattern = patternSpec{Regex: tekkenWords}
	}
}

// rebuildLlama replaces the pipeline with LlamaTokenizer's. That adds a space at the start of the text, with legacy
// also after special tokens, and without add_prefix_space nowhere.
func (c overrides) rebuildLlama(f *file) {
	scheme := "first"
	f.Decoder = &stepSpec{Type: "Sequence", Decoders: []*stepSpec{
		{Type: "Replace", Pattern: patternSpec{String: metaspace}, Content: " "},
		{Type: "ByteFallback"},
		{Type: "Fuse"},
		{Type: "Strip", Content: " ", Start: 1},
	}}
	if !trueOrAbsent(c.AddPrefixSpace) {
		scheme, f.Decoder.Decoders = "never", f.Decoder.Decoders[:3]
	} else if c.Legacy {
		scheme = "always"
	}
	f.Normalizer, f.Model.ByteFallback = nil, true
	f.PreTokenizer = &stepSpec{Type: "Metaspace", Split: new(false), Replacement: metaspace, PrependScheme: scheme}
}
