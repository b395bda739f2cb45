package tokenizer

import (
	"encoding/json/jsontext"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
)

// config is what the files beside tokenizer.json add to it. As in transformers 5, add_bos_token and
// add_eos_token have no say (the post-processor decides), nor has clean_up_tokenization_spaces.
type config struct {
	numbered map[int32]addedToken // added_tokens_decoder, or the older added_tokens.json
	legacy   bool                 // numbered is from added_tokens.json, which yields to tokenizer.json
	named    map[string]string    // spellings by role, such as "eos_token"
	special  []addedToken         // the named tokens, then the other special ones
}

func readConfig(dir string) (config, error) {
	var settings struct {
		Numbered     map[int32]addedToken      `json:"added_tokens_decoder"`
		SplitSpecial bool                      `json:"split_special_tokens"`
		Others       map[string]jsontext.Value `json:",embed"`
	}
	settings.Others = map[string]jsontext.Value{}
	if err := readOptional(dir, "tokenizer_config.json", &settings); err != nil {
		return config{}, err
	}
	if settings.SplitSpecial {
		return config{}, errors.New("tokenizer_config.json: split_special_tokens is not supported: set it to false")
	}
	c := config{numbered: settings.Numbered, legacy: settings.Numbered == nil, named: map[string]string{}}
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
	if c.legacy {
		if err := c.readAddedTokensFile(dir); err != nil {
			return config{}, err
		}
	}
	return c, nil
}

func readOptional(dir, name string, v any) error {
	path := filepath.Join(dir, name)
	data, err := os.ReadFile(path)
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	if err != nil {
		return err
	}
	if err := unmarshal(data, v); err != nil {
		return fmt.Errorf("%s: %w", path, explainUnreadable(data, err))
	}
	return nil
}

// readSpecial collects the special tokens in the order in which transformers numbers new ones.
func (c *config) readSpecial(settings map[string]jsontext.Value) error {
	extra := settings["extra_special_tokens"]
	if extra.Kind() == '{' { // further roles, not a list
		var roles map[string]jsontext.Value
		if err := unmarshal(extra, &roles); err != nil {
			return err
		}
		maps.Copy(settings, roles)
	}
	roles := []string{"bos_token", "eos_token", "unk_token", "sep_token", "pad_token", "cls_token", "mask_token"}
	for _, key := range slices.Sorted(maps.Keys(settings)) {
		if strings.HasSuffix(key, "_token") && !slices.Contains(roles, key) {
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
	for content, id := range ids {
		special := slices.ContainsFunc(c.special, func(t addedToken) bool { return t.Content == content })
		c.numbered[id] = addedToken{Content: content, Special: special, Normalized: !special}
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
