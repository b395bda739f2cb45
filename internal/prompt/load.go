package prompt

import (
	"bytes"
	"encoding/json/jsontext"
	"encoding/json/v2"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
)

// ErrNoTemplate means that a model's folder has no default chat template, as is usual for a base model.
var ErrNoTemplate = errors.New("the model has no chat template")

// LoadTemplate compiles the first chat template that it finds in a model's folder: in
// chat_template.jinja, tokenizer_config.json or chat_template.json. specialTokens gives the
// template its bos_token, eos_token and the like.
func LoadTemplate(dir string, specialTokens map[string]string) (*Template, error) {
	for _, name := range []string{"chat_template.jinja", "tokenizer_config.json", "chat_template.json"} {
		path := filepath.Join(dir, name)
		source, err := readSource(path)
		if err != nil {
			return nil, fmt.Errorf("reading the chat template in %s: %w; download the file again", path, err)
		}
		if source == "" {
			continue
		}
		t, err := compile(source, specialTokens)
		if err != nil {
			return nil, fmt.Errorf("the chat template in %s does not compile: %w; put a corrected one in chat_template.jinja", path, err)
		}
		t.lacksDeveloper = !t.shows("developer") && t.shows("system")
		return t, nil
	}
	return nil, ErrNoTemplate
}

// readSource returns the default template in a file, or "" if there is no such file or template.
func readSource(path string) (string, error) {
	data, err := os.ReadFile(path)
	if errors.Is(err, fs.ErrNotExist) {
		return "", nil
	}
	data = bytes.TrimPrefix(data, []byte("\uFEFF")) // an editor's mark would start every prompt
	if err != nil || filepath.Ext(path) != ".json" {
		return string(data), err
	}
	var file struct {
		Source defaultSource `json:"chat_template"`
	}
	err = json.Unmarshal(data, &file, jsontext.AllowDuplicateNames(true))
	return string(file.Source), err
}

// defaultSource is written as a string, or as the entry named "default" in a list.
type defaultSource string

func (s *defaultSource) UnmarshalJSON(data []byte) error {
	if jsontext.Value(data).Kind() != '[' {
		return json.Unmarshal(data, (*string)(s))
	}
	var list []struct {
		Name     string `json:"name"`
		Template string `json:"template"`
	}
	if err := json.Unmarshal(data, &list); err != nil {
		return err
	}
	for _, entry := range list {
		if entry.Name == "default" {
			*s = defaultSource(entry.Template)
		}
	}
	return nil
}
