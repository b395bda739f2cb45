package prompt

import (
	"context"
	"errors"
	"maps"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"testing"

	"golang.org/x/text/encoding/unicode"

	"github.com/penstock-llm/penstock/internal/testing/fixture"
	"github.com/penstock-llm/penstock/internal/text/tokenizer"
)

type object = map[string]any

// open loads a tiny model's template, after changing keys of its tokenizer_config.json and tokenizer.json.
func open(t testing.TB, model string, config, pipeline object) (*Template, error) {
	t.Helper()
	dir := fixture.Copy(t, fixture.Tiny(t, model))
	fixture.EditJSON(t, filepath.Join(dir, "tokenizer_config.json"), func(file object) { maps.Copy(file, config) })
	fixture.EditJSON(t, filepath.Join(dir, "tokenizer.json"), func(file object) { maps.Copy(file, pipeline) })
	tok, err := tokenizer.Load(dir)
	if err != nil {
		t.Fatal(err)
	}
	return LoadTemplate(dir, tok)
}

func mustOpen(t testing.TB, model string, config, pipeline object) *Template {
	t.Helper()
	template, err := open(t, model, config, pipeline)
	if err != nil {
		t.Fatal(err)
	}
	return template
}

func (t *Template) tokens(messages []Message, o RenderOptions) ([]int32, error) {
	parts, err := t.RenderParts(context.Background(), messages, o)
	if err != nil {
		return nil, err
	}
	return t.tokenizer.EncodeParts(context.Background(), parts, tokenizer.EncodeOptions{})
}

func TestChatsHaveTransformersIDs(t *testing.T) {
	var cases []struct {
		Name      string   `json:"name"`
		Model     string   `json:"model"`
		Config    object   `json:"config"`
		Tokenizer object   `json:"tokenizer"`
		Messages  []Fields `json:"messages"`
		Continues bool     `json:"continues"`
		Tokens    []int32  `json:"tokens"`
	}
	fixture.ReadJSON(t, fixture.Testdata(t, "reference", "chats.json"), &cases)
	for _, c := range cases {
		t.Run(c.Name, func(t *testing.T) {
			var messages []Message
			for i, fields := range c.Messages {
				m, _, err := ReadMessage(t.Context(), i, fields)
				if err != nil {
					t.Fatal(err)
				}
				messages = append(messages, m)
			}
			template := mustOpen(t, c.Model, c.Config, c.Tokenizer)
			got, err := template.tokens(messages, RenderOptions{AddGenerationPrompt: !c.Continues, ContinueFinalMessage: c.Continues})
			if err != nil || !slices.Equal(got, c.Tokens) {
				t.Errorf("got %v, %v; want %v", got, err, c.Tokens)
			}
		})
	}
}

func TestTemplateFilesAsPeopleSaveThem(t *testing.T) {
	const source = "{% for m in messages %}\"é\" {{ m.content + '\\n' }}\n{% endfor %}"
	utf16, _ := unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(strings.ReplaceAll(source, "\n", "\r\n"))
	quoted := strconv.Quote(source)
	for _, saved := range []string{source, utf16, quoted + "\n", `"chat_template": ` + quoted + ",\n", `{"chat_template": ` + quoted + "}"} {
		template, err := load(t, map[string]string{"chat_template.jinja": saved})
		if err != nil {
			t.Fatal(err)
		}
		if got, err := template.Render(t.Context(), []Message{{Role: "user", Content: "Hi"}}, RenderOptions{}); err != nil || got != "\"é\" Hi\n\n" {
			t.Errorf("%q gives %q, %v", saved, got, err)
		}
	}
	for saved, want := range map[string]string{
		"":                      "is empty",
		"\r\n":                  "is empty",
		utf16[2:]:               ":1: the text is not UTF-8",
		"a\n{{ messages }}\xe9": ":2: the text is not UTF-8",
		"{% macro m() %}{{ m() }}{% endmacro %}{{ m() }}":                              "can't write even one short message",
		"{% for i in range(99) %}{{ messages[0].content }}\nTurn {{ i }}:{% endfor %}": "limit of 32 texts",
		"{{ .Prompt }}":                    "does not compile",
		"{{ prompt }}":                     "leaves out the user's message",
		"{{ messages[0].value }}":          "leaves out the user's message",
		`'{{ messages[0].content }}\n'`:    "in quotes",
		"```\n{{ messages }}\n```\n":       "Markdown fence",
		`User:\n{{ messages[0].content }}`: `writes \n in place of line breaks`,
	} {
		_, err := load(t, map[string]string{"chat_template.jinja": saved, "chat_template.json": `{"chat_template": ` + quoted + "}"})
		if err == nil || !strings.Contains(err.Error(), "chat_template.jinja") || !strings.Contains(err.Error(), want) {
			t.Errorf("%q gives %v, want %q", saved, err, want)
		}
	}
	_, err := load(t, map[string]string{"tokenizer_config.json": `{"chat_template": [{"name": "rag", "template": "a"}]}`})
	if err == nil || !strings.Contains(err.Error(), `"default"`) {
		t.Errorf("with no default, got %v", err)
	}
}

func TestAnEOSThatNoFileGivesIsRefused(t *testing.T) {
	dir := fixture.Copy(t, fixture.Tiny(t, "llama"))
	fixture.EditJSON(t, filepath.Join(dir, "config.json"), func(file object) { delete(file, "eos_token_id") })
	fixture.EditJSON(t, filepath.Join(dir, "tokenizer_config.json"), func(file object) {
		delete(file, "eos_token")
		file["chat_template"] = "{% for m in messages %}{{ m.content }}{{ eos_token }}{% endfor %}"
	})
	tok, err := tokenizer.Load(dir)
	if err != nil {
		t.Fatal(err)
	}
	if _, err := LoadTemplate(dir, tok); err == nil || !strings.Contains(err.Error(), "eos_token") {
		t.Errorf("got %v", err)
	}
}

func TestEndTokens(t *testing.T) {
	for turn, want := range map[string][]string{
		"<|{{ m.role }}|>{{ m.content }}\n<|end|>{{ eos_token }}":                      {"<|end|>"},
		"{{ m.content }}{% if loop.last %}{{ eos_token }}{% else %}<|end|>{% endif %}": {"</s>", "<|end|>"},
		"<|{{ m.role }}|>{{ m.content }}":                                              {"<|user|>", "<|system|>"},
		"{{ m.content }}{% if m.role == 'user' %}<|end|>{% else %}[STOP]{% endif %}":   {"[STOP]"},
		"{{ m.role }}: {{ m.content }}\n":                                              nil,
	} {
		template := mustOpen(t, "llama", object{
			"chat_template":        "{% for m in messages %}" + turn + "{% endfor %}",
			"added_tokens_decoder": object{"600": object{"content": "[STOP]"}, "601": object{"content": "\n"}},
		}, nil)
		var got []string
		for _, id := range template.EndTokens() {
			got = append(got, string(template.tokenizer.Piece(id)))
		}
		if !slices.Equal(got, want) {
			t.Errorf("%s ends with %q, want %q", turn, got, want)
		}
	}
}

func TestALostMessageIsRefusedByIndex(t *testing.T) {
	for _, test := range []struct {
		shown, roles string
		lost         int
	}{
		{"m.role != 'system'", "system user", 0},
		{"m.role != 'system' or loop.first", "system system user", 1},
		{"m.role in ['user', 'assistant'] or loop.first", "system user developer", 2},
		{"m.role != 'tool'", "user assistant tool", 2},
		{"loop.revindex <= 4", "user assistant user assistant user", 0},
	} {
		source := "{% for m in messages %}{% if " + test.shown + " %}{{ m.role }}{{ m.content }}{% endif %}{% endfor %}"
		template := mustOpen(t, "llama", object{"chat_template": source}, nil)
		var messages []Message
		for role := range strings.FieldsSeq(test.roles) {
			messages = append(messages, Message{Role: role, Content: "user"}) // which the prompt holds either way
		}
		messages[test.lost].Content = " "
		if _, err := template.RenderParts(t.Context(), messages, RenderOptions{}); err != nil {
			t.Errorf("%s: a blank message gives %v", test.roles, err)
		}
		messages[test.lost].Content = "user"
		_, err := template.RenderParts(t.Context(), messages, RenderOptions{})
		if fault, ok := errors.AsType[*MessageError](err); !ok || fault.Index != test.lost {
			t.Errorf("%s: got %v, want message %d refused", test.roles, err, test.lost)
		}
	}
}
