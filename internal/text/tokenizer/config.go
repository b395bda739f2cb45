package tokenizer

import (
	"encoding/json/jsontext"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"path/filepath"
	"slices"
	"strings"

	"github.com/penstock-llm/penstock/internal/base/textfile"
)

// config is what the files beside tokenizer.json add to it. As in transformers 5, add_bos_token and add_eos_token
// are ignored, since the post-processor decides.
type config struct {
	numbered  map[int32]addedToken // added_tokens_decoder, or the older added_tokens.json
	legacy    bool                 // numbered is from added_tokens.json, so tokenizer.json takes precedence
	named     map[string]string    // spellings by role, such as "eos_token"
	special   []addedToken         // the named tokens, then the other special ones
	control   []string             // chat_control_tokens
	noBOS     bool                 // bos_token is null
	overrides overrides
	model     modelConfig
	class     *encoderClass // nil for any other class
	bert      bertSettings
}

// modelConfig is from config.json.
type modelConfig struct {
	Type    string `json:"model_type"`
	Class   string `json:"tokenizer_class"`
	Version string `json:"transformers_version"`
	BOS     any    `json:"bos_token_id"`
	EOS     any    `json:"eos_token_id"` // a number or a list
}

func readConfig(dir string) (config, error) {
	var settings struct {
		overrides
		Numbered map[int32]addedToken      `json:"added_tokens_decoder"`
		Control  []string                  `json:"chat_control_tokens"`
		Others   map[string]jsontext.Value `json:",embed"`
	}
	settings.Others = map[string]jsontext.Value{}
	if err := readOptional(dir, "tokenizer_config.json", &settings); err != nil {
		return config{}, err
	}
	if err := settings.validate(); err != nil {
		return config{}, fmt.Errorf("tokenizer_config.json: %w", err)
	}
	c := config{
		numbered: settings.Numbered, legacy: settings.Numbered == nil, named: map[string]string{},
		control: settings.Control, overrides: settings.overrides,
	}
	if err := readOptional(dir, "config.json", &c.model); err != nil {
		return config{}, err
	}
	if c.class = findEncoderClass(settings.Class, c.model); c.class != nil {
		c.class.addDefaults(settings.Others)
	}
	if c.class == bertClass {
		if err := readOptional(dir, "tokenizer_config.json", &c.bert); err != nil {
			return config{}, err
		}
	}
	if c.legacy {
		var overrides map[string]jsontext.Value
		if err := readOptional(dir, "special_tokens_map.json", &overrides); err != nil {
			return config{}, err
		}
		maps.Copy(settings.Others, overrides)
	}
	if err := c.readSpecial(settings.Others); err != nil {
		return config{}, fmt.Errorf("the special tokens in %s: %w", dir, err)
	}
	c.noBOS = settings.Others["bos_token"].Kind() == jsontext.KindNull
	if c.legacy {
		if err := c.readAddedTokensFile(dir); err != nil {
			return config{}, err
		}
	}
	return c, nil
}

func readOptional(dir, name string, v any) error {
	path := filepath.Join(dir, name)
	data, err := textfile.Read(path)
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	if err != nil {
		return err
	}
	if err := textfile.UnmarshalPythonJSON(data, v); err != nil {
		return textfile.InFile(path, explainUnreadable(data, err))
	}
	return nil
}

// spellings returns the named tokens. If the tokenizer's files name no BOS or EOS, config.json's ids supply them.
func (c config) spellings(added []addedToken) map[string]string {
	named, ids := map[string]string{}, map[string]any{"bos_token": c.model.BOS, "eos_token": c.model.EOS}
	if c.noBOS && c.named["eos_token"] != "" { // as with Qwen, whose config.json has a BOS id that the model never uses
		delete(ids, "bos_token")
	}
	for role, id := range ids {
		if list, ok := id.([]any); ok && len(list) > 0 {
			id = list[0]
		}
		if i := slices.IndexFunc(added, func(token addedToken) bool { return id == float64(token.id) }); i >= 0 {
			named[role] = added[i].Content
		}
	}
	maps.Copy(named, c.named)
	return named
}

// readSpecial collects the special tokens in the order in which transformers numbers new ones.
func (c *config) readSpecial(settings map[string]jsontext.Value) error {
	for _, key := range []string{"model_specific_special_tokens", "extra_special_tokens"} {
		if settings[key].Kind() != '{' { // an object names further roles; a list is read below
			continue
		}
		var roles map[string]jsontext.Value
		if err := unmarshal(settings[key], &roles); err != nil {
			return err
		}
		maps.Copy(settings, roles)
	}
	usual := []string{"bos_token", "eos_token", "unk_token", "sep_token", "pad_token", "cls_token", "mask_token"}
	roles := slices.Clone(usual)
	for _, key := range slices.Sorted(maps.Keys(settings)) {
		if strings.HasSuffix(key, "_token") && !slices.Contains(usual, key) {
			roles = append(roles, key)
		}
	}
	for _, role := range roles {
		token, err := specialToken(settings[role])
		if err != nil {
			return fmt.Errorf("%s: %w", role, err)
		}
		if token.Content != "" {
			c.named[role] = token.Content
			c.special = append(c.special, token)
		}
	}
	for _, key := range []string{"extra_special_tokens", "additional_special_tokens"} {
		if settings[key].Kind() != '[' {
			continue
		}
		var list []jsontext.Value
		if err := unmarshal(settings[key], &list); err != nil {
			return err
		}
		for _, value := range list {
			token, err := specialToken(value)
			if err != nil {
				return fmt.Errorf("%s: %w", key, err)
			}
			c.special = append(c.special, token)
		}
	}
	return nil
}

// specialToken reads a spelling, or an object with options. Anything else, such as null or the
// value of add_bos_token, gives a token with no content.
func specialToken(value jsontext.Value) (token addedToken, err error) {
	switch value.Kind() {
	case '"':
		err = unmarshal(value, &token.Content)
	case '{':
		err = unmarshal(value, &token)
	}
	token.Special = true
	return token, err
}

func (c *config) readAddedTokensFile(dir string) error {
	var ids map[string]int32
	if err := readOptional(dir, "added_tokens.json", &ids); err != nil {
		return err
	}
	c.numbered = make(map[int32]addedToken, len(ids))
	special := map[string]bool{}
	for _, token := range c.special {
		special[token.Content] = true
	}
	for content, id := range ids {
		c.numbered[id] = addedToken{Content: content, Special: special[content], Normalized: !special[content]}
	}
	return nil
}

// addedTokens merges the configuration's tokens into those of tokenizer.json. Like the tokenizers
// library it ignores the ids in the files: a token has its id in the vocabulary, or else the next
// free one.
func (c config) addedTokens(fromFile []addedToken, vocabulary map[string]int32) []addedToken {
	var tokens []addedToken
	index := map[string]int{}
	next := int32(len(vocabulary))
	add := func(token addedToken, replace bool) {
		if i, seen := index[token.Content]; seen {
			if replace {
				token.id, token.Special = tokens[i].id, token.Special || tokens[i].Special
				tokens[i] = token
			}
			return
		}
		if token.Content == "" {
			return
		}
		var known bool
		if token.id, known = vocabulary[token.Content]; !known {
			token.id = next
			next++
		}
		index[token.Content] = len(tokens)
		tokens = append(tokens, token)
	}
	for _, token := range fromFile {
		add(token, true)
	}
	for _, id := range slices.Sorted(maps.Keys(c.numbered)) {
		add(c.numbered[id], !c.legacy)
	}
	for _, token := range c.special {
		add(token, false)
	}
	for _, content := range c.named {
		tokens[index[content]].Special = true
	}
	return tokens
}
