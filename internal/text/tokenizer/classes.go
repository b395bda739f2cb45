package tokenizer

import (
	"cmp"
	"encoding/json/jsontext"
	"fmt"
	"slices"
	"strconv"
	"strings"
)

// encoderClass is one of transformers' classes for encoders. Each takes the vocabulary from the files, and has its own
// pipeline in place of tokenizer.json's.
type encoderClass struct {
	model   string            // the kind of model that it rebuilds
	special map[string]string // its default spellings, by role
	rebuild func(f *file, c config, token func(role string) marker)
}

var (
	bertClass = &encoderClass{"WordPiece", map[string]string{
		"unk_token": "[UNK]", "sep_token": "[SEP]", "pad_token": "[PAD]", "cls_token": "[CLS]", "mask_token": "[MASK]",
	}, rebuildBert}
	robertaSpecial = map[string]string{
		"bos_token": "<s>", "eos_token": "</s>", "unk_token": "<unk>", "sep_token": "</s>", "pad_token": "<pad>",
		"cls_token": "<s>", "mask_token": "<mask>",
	}
	robertaClass    = &encoderClass{"BPE", robertaSpecial, rebuildRoberta}
	xlmRobertaClass = &encoderClass{"Unigram", robertaSpecial, rebuildXLMRoberta}
)

// findEncoderClass chooses as AutoTokenizer does, given the tokenizer_class of tokenizer_config.json. It returns nil for
// any other class.
func findEncoderClass(name string, m modelConfig) *encoderClass {
	if m.Type == "modernbert" { // its tokenizer.json is used as it is
		return nil
	}
	switch cmp.Or(strings.TrimSuffix(cmp.Or(name, m.Class), "Fast"), m.Type) {
	case "BertTokenizer", "DistilBertTokenizer", "bert", "distilbert":
		return bertClass
	case "RobertaTokenizer", "roberta":
		return robertaClass
	case "XLMRobertaTokenizer", "xlm-roberta":
		return xlmRobertaClass
	}
	return nil
}

// addDefaults names the special tokens that the settings don't.
func (e *encoderClass) addDefaults(settings map[string]jsontext.Value) {
	for role, spelling := range e.special {
		if settings[role] == nil {
			settings[role] = jsontext.Value(strconv.Quote(spelling))
		}
	}
}

// apply replaces the file's pipeline. The added tokens have their ids.
func (e *encoderClass) apply(f *file, c config, added []addedToken) (err error) {
	if f.Model.kind() != e.model {
		return nil
	}
	e.rebuild(f, c, func(role string) marker {
		i := slices.IndexFunc(added, func(token addedToken) bool { return token.Content == c.named[role] })
		if i < 0 {
			err = fmt.Errorf("the tokenizer's class needs a %s, and its configuration has none: name one", role)
			return marker{}
		}
		return marker{id: added[i].id, ok: true}
	})
	return err
}

// bertSettings are the keys of tokenizer_config.json that only BertTokenizer reads.
type bertSettings struct {
	Lowercase    *bool    `json:"do_lower_case"`
	Chinese      *bool    `json:"tokenize_chinese_chars"`
	StripAccents *bool    `json:"strip_accents"`
	Inputs       []string `json:"model_input_names"`
}

// untyped reports whether the model is not given token types.
func (s bertSettings) untyped() bool {
	return s.Inputs != nil && !slices.Contains(s.Inputs, "token_type_ids")
}

func rebuildBert(f *file, c config, token func(string) marker) {
	f.Model.Unknown, f.Model.SubwordPrefix, f.Model.MaxCharacters = c.named["unk_token"], "##", 100
	f.Normalizer = &stepSpec{Type: "BertNormalizer", bertNormalizer: bertNormalizer{
		Chinese: c.bert.Chinese, StripAccents: c.bert.StripAccents, Lowercase: c.bert.Lowercase,
	}}
	f.PreTokenizer = &stepSpec{Type: "BertPreTokenizer"}
	f.PostProcessor = &stepSpec{Type: "BertProcessing", CLS: token("cls_token"), SEP: token("sep_token")}
	f.Decoder = &stepSpec{Type: "WordPiece", Prefix: "##"}
}

func rebuildRoberta(f *file, c config, token func(string) marker) {
	f.Model.Unknown, f.Model.ByteFallback, f.Model.IgnoreMerges = "", false, false
	f.Normalizer = nil
	f.PreTokenizer = &stepSpec{Type: "ByteLevel", AddPrefixSpace: cmp.Or(c.overrides.AddPrefixSpace, new(false))}
	f.PostProcessor = &stepSpec{Type: "RobertaProcessing", CLS: token("cls_token"), SEP: token("sep_token")}
	f.Decoder = &stepSpec{Type: "ByteLevel"}
}

func rebuildXLMRoberta(f *file, c config, token func(string) marker) {
	f.Model.UnknownID, f.Model.ByteFallback = new(int32(3)), false
	f.Normalizer = f.Normalizer.find("Precompiled")
	f.Decoder = &stepSpec{Type: "Metaspace", Replacement: metaspace, AddPrefixSpace: c.overrides.AddPrefixSpace}
	f.PreTokenizer = &stepSpec{Type: "Sequence", PreTokenizers: []*stepSpec{{Type: "WhitespaceSplit"}, f.Decoder}}
	f.PostProcessor = &stepSpec{Type: "RobertaProcessing", CLS: token("bos_token"), SEP: token("eos_token")}
}
