package prompt

import (
	"encoding/json/jsontext"
	"encoding/json/v2"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/penstock-llm/penstock/internal/text/jinja"
)

// referenceCase is what Python's transformers makes of one template and conversation.
type referenceCase struct {
	T    string // the template's file
	Case string
	Ctx  map[string]any
	Want *string // nil if Python raised Err
	Err  string
}

func TestMatchesPython(t *testing.T) {
	dir := os.Getenv("PENSTOCK_TEST_DATA")
	if dir == "" {
		t.Skip("needs real models' templates: set PENSTOCK_TEST_DATA to the folder that holds templates/")
	}
	read := func(name string) []byte {
		data, err := os.ReadFile(filepath.Join(dir, "templates", name))
		if err != nil {
			t.Fatal(err)
		}
		return data
	}
	var cases []referenceCase
	if err := json.Unmarshal(read("cases.json"), &cases); err != nil || len(cases) == 0 {
		t.Fatalf("no cases: %v", err)
	}
	for _, c := range cases {
		if strings.HasPrefix(c.Case, "T-") { // with tools, which penstock refuses
			continue
		}
		source := string(read(c.T))
		t.Run(c.T+"/"+c.Case, func(t *testing.T) {
			if c.Case == "parts" {
				c.checkParts(t, mustCompile(t, source))
				return
			}
			got, err := mustCompile(t, source).Render(t.Context(), c.messages(), c.options())
			c.check(t, got, err)
		})
	}
}

func (c referenceCase) check(t *testing.T, got string, err error) {
	t.Helper()
	if c.Want != nil {
		if err != nil || got != *c.Want {
			t.Errorf("got %q, %v; want %q", got, err, *c.Want)
		}
	} else if want := strings.TrimPrefix(c.Err, "TemplateError: "); err == nil || !strings.Contains(err.Error(), want) {
		t.Errorf("got %q, %v; want the error %q", got, err, want)
	}
}

// checkParts covers a message whose content is a list of parts. Python hands the template the list
// itself, and each of these templates then crashes, drops the text, or prints the list's Python
// form. Given the same list, the engine must print the same; but a server gives it the joined
// parts, and then the prompt must hold all of their text.
func (c referenceCase) checkParts(t *testing.T, template *Template) {
	if c.Want != nil {
		var parts []any
		for _, text := range partTexts(c.Ctx["messages"].([]any)[0].(map[string]any)["content"]) {
			// In Python's key order, which shows in the output.
			parts = append(parts, jinja.Object{{Name: "type", Value: "text"}, {Name: "text", Value: text}})
		}
		message := jinja.Object{{Name: "role", Value: c.messages()[0].Role}, {Name: "content", Value: parts}}
		got, err := template.render(t.Context(), []any{message}, c.options())
		c.check(t, got, err)
	}
	if got, err := template.Render(t.Context(), c.messages(), c.options()); err != nil || !strings.Contains(got, "a\nb") {
		t.Errorf("with the parts joined: got %q, %v", got, err)
	}
}

func (c referenceCase) options() RenderOptions {
	variables := map[string]jsontext.Value{}
	for name, value := range c.Ctx {
		variables[name], _ = json.Marshal(value) // it came from JSON
	}
	return RenderOptions{
		AddGenerationPrompt: c.Ctx["add_generation_prompt"].(bool),
		Variables:           variables,
		Now:                 time.Date(2026, 1, 2, 0, 0, 0, 0, time.UTC),
	}
}

func (c referenceCase) messages() (messages []Message) {
	for _, m := range c.Ctx["messages"].([]any) {
		fields := m.(map[string]any)
		messages = append(messages, Message{Role: fields["role"].(string), Content: JoinParts(partTexts(fields["content"]))})
	}
	return messages
}

func partTexts(content any) (texts []string) {
	if text, ok := content.(string); ok {
		return []string{text}
	}
	for _, part := range content.([]any) {
		texts = append(texts, part.(map[string]any)["text"].(string))
	}
	return texts
}
