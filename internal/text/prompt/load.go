package prompt

import (
	"bytes"
	"encoding/json/jsontext"
	"encoding/json/v2"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path"
	"slices"
	"strings"

	"github.com/penstock-llm/penstock/internal/base/textfile"
	"github.com/penstock-llm/penstock/internal/text/tokenizer"
)

// ErrNoTemplate means that a model's folder has no chat template, as is usual for a base model.
var ErrNoTemplate = errors.New("the model has no chat template")

// templateFiles are in transformers' order of precedence.
var templateFiles = []string{"additional_chat_templates/default.jinja", "chat_template.jinja", "tokenizer_config.json", "chat_template.json"}

// LoadTemplate compiles the chat template in a model's folder. It makes control tokens in tok of the tokens that the
// template marks turns with, so tok must not be shared yet. An error names the file, but not dir.
func LoadTemplate(dir string, tok *tokenizer.Tokenizer) (*Template, error) {
	for _, name := range templateFiles {
		source, err := readSource(os.DirFS(dir), name)
		if errors.Is(err, fs.ErrNotExist) {
			continue
		}
		if err != nil {
			return nil, fmt.Errorf("reading the chat template in %w", textfile.InFile(name, err))
		}
		t, err := build(source, path.Ext(name) == ".jinja", tok)
		if err != nil {
			return nil, fmt.Errorf("the chat template in %s %w; put a corrected one in chat_template.jinja", name, err)
		}
		return t, nil
	}
	return nil, ErrNoTemplate
}

func build(source string, ownFile bool, tok *tokenizer.Tokenizer) (*Template, error) {
	if blank(source) {
		return nil, errors.New("is empty")
	}
	t, err := compile(source, tok.SpecialTokens())
	if err != nil {
		return nil, fmt.Errorf("does not compile: %w", err)
	}
	if t.lacksEOS() {
		return nil, errors.New("ends turns with eos_token, which neither tokenizer_config.json nor config.json gives")
	}
	if err := t.probe(tok); err != nil {
		return nil, err
	}
	escaped := func(text string) bool { return strings.Contains(text, `\n`) }
	if ownFile && !strings.Contains(strings.TrimSpace(source), "\n") && slices.ContainsFunc(t.probePrompts(), escaped) {
		return nil, errors.New(`writes \n in place of line breaks, as if it were copied from inside a JSON string`)
	}
	return t, nil
}

// readSource returns the default template in a file. The error is fs.ErrNotExist if it has none.
func readSource(folder fs.FS, name string) (string, error) {
	data, err := fs.ReadFile(folder, name)
	if err == nil {
		data, err = textfile.Decode(data)
	}
	switch {
	case err != nil:
		return "", err
	case path.Ext(name) == ".json":
		return sourceInJSON(data)
	}
	// A template that was pasted from tokenizer_config.json may still have its quotes, its key or its braces.
	pasted := bytes.TrimSuffix(bytes.TrimSpace(data), []byte(","))
	for _, shape := range []string{`{"chat_template": %s}`, "{%s}", "%s"} {
		if source, err := sourceInJSON(fmt.Appendf(nil, shape, pasted)); err == nil {
			return source, nil
		}
	}
	if n := len(pasted); n > 1 && pasted[0] == pasted[n-1] && (pasted[0] == '"' || pasted[0] == '\'') {
		return "", errors.New("it is in quotes: remove them, and write each escape as the character that it stands for")
	}
	if fence := []byte("```"); bytes.HasPrefix(pasted, fence) && bytes.HasSuffix(pasted, fence) {
		return "", errors.New("it is in a Markdown fence: remove its first and last lines")
	}
	return string(data), nil
}

// sourceInJSON reads the key chat_template, which holds one template or several named ones.
func sourceInJSON(data []byte) (source string, err error) {
	var file struct {
		Value jsontext.Value `json:"chat_template"`
	}
	if err := textfile.UnmarshalPythonJSON(data, &file); err != nil {
		return "", err
	}
	named := map[string]string{}
	switch file.Value.Kind() {
	case jsontext.KindInvalid, jsontext.KindNull:
		return "", fs.ErrNotExist
	case jsontext.KindString:
		err = json.Unmarshal(file.Value, &source)
		return source, err
	case jsontext.KindBeginArray:
		var list []struct {
			Name     string `json:"name"`
			Template string `json:"template"`
		}
		err = json.Unmarshal(file.Value, &list)
		for _, entry := range list {
			named[entry.Name] = entry.Template
		}
	default:
		err = json.Unmarshal(file.Value, &named)
	}
	if err != nil {
		return "", errors.New("chat_template must be a string, or a list of names and templates")
	}
	source, ok := named["default"]
	if !ok {
		return "", errors.New(`none of its templates is named "default": put the one to use in chat_template.jinja`)
	}
	return source, nil
}
