package prompt

import (
	"encoding/json/jsontext"
	"encoding/json/v2"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/penstock-llm/penstock/internal/testing/fixture"
	"github.com/penstock-llm/penstock/internal/testing/testutil"
	"github.com/penstock-llm/penstock/internal/text/tokenizer"
)

func mustCompile(t *testing.T, source string) *Template {
	t.Helper()
	template, err := compile(source, map[string]string{"bos_token": "<s>", "eos_token": "</s>"})
	if err != nil {
		t.Fatal(err)
	}
	return template
}

func variables(t *testing.T, object string) (v map[string]jsontext.Value) {
	t.Helper()
	if err := json.Unmarshal([]byte(object), &v); err != nil {
		t.Fatal(err)
	}
	return v
}

func TestRender(t *testing.T) {
	messages := []Message{{Role: "user", Content: "{{ 6 * 7 }}{% if %}\r\n", Name: "{# Ada #}"}, {Role: "assistant", Reasoning: "Hm"}}
	options := RenderOptions{
		AddGenerationPrompt: true,
		Now:                 time.Date(2026, 1, 2, 15, 4, 5, 0, time.UTC),
		Variables: variables(t, `{"think": false, "list": [1, "{{ a }}"], "eos_token": "<end>", "kinds": {"z": 2, "a": 2.0, "m": [null, {}]},
			"messages": "no", "add_generation_prompt": "no", "tools": "no"}`),
	}
	tests := []struct{ name, source, want string }{
		{"users' text stays text", "{{ messages[0].name }}{{ messages[0].content }}", "{# Ada #}{{ 6 * 7 }}{% if %}\r\n"},
		{"no name", "{{ messages[1].name is defined }}", "False"},
		{"special tokens", "{{ bos_token }}{{ pad_token is defined }}", "<s>False"},
		{"no tools", "{{ tools is none }} {{ documents is none }}", "True True"},
		{"variables", "{{ think }} {{ list[1] }} {{ eos_token }}", "False {{ a }} <end>"},
		{"kinds of variable", "{{ kinds | tojson }}", `{"z": 2, "a": 2.0, "m": [null, {}]}`},
		{"reasoning", "{{ 'thinking' in messages[0] }} {{ messages[1].thinking }} {{ messages[1].reasoning_content }}", "False Hm Hm"},
		{"reserved variables", "{{ messages[0].role }} {{ add_generation_prompt }}", "user True"},
		{"generation tags", "a\n  {% generation %}\nb{%- endgeneration -%}\n c", "a\nbc"},
		{"line endings", "a\r\nb\rc\r\n\r\n", "a\nb\nc\n"},
		{"date", `{{ strftime_now("%d %b %Y") }}`, "02 Jan 2026"},
		{"time", `{{ strftime_now("%A %B %-d,%e %I:%M:%S %p %j %F") }}`, "Friday January 2, 2 03:04:05 PM 002 2026-01-02"},
	}
	for _, test := range tests {
		if got, err := mustCompile(t, test.source).Render(t.Context(), messages, options); err != nil || got != test.want {
			t.Errorf("%s: got %q, %v; want %q", test.name, got, err, test.want)
		}
	}
}

func TestZeroTimeIsThePresent(t *testing.T) {
	got, err := mustCompile(t, `{{ strftime_now("%Y") }}`).Render(t.Context(), nil, RenderOptions{})
	if err != nil || got == "0001" {
		t.Errorf("the year is %q, %v", got, err)
	}
}

func TestRenderErrors(t *testing.T) {
	for source, want := range map[string]string{
		`{{ raise_exception("Roles must alternate") }}`:                        "Roles must alternate",
		`{% macro m() %}{{ raise_exception("Deep") }}{% endmacro %}a{{ m() }}`: "Deep",
	} {
		if got, err := mustCompile(t, source).Render(t.Context(), nil, RenderOptions{}); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%s gives %q, %v; want an error with %q", source, got, err, want)
		}
	}
}

func TestConcurrentRendersShareNothing(t *testing.T) {
	template := mustCompile(t, `{% set ns = namespace(n=0, seen=[]) %}{% set bos_token = bos_token + "!" %}`+
		`{% for m in messages %}{% set ns.seen = ns.seen + [m.content] %}{% set ns.n = ns.n + 1 %}{% endfor %}`+
		`{% set shared = shared + [1] %}{{ bos_token }}{{ ns.seen | join }} {{ ns.n }} {{ shared | length }}`)
	options := RenderOptions{Variables: variables(t, `{"shared": [0]}`)}
	var group sync.WaitGroup
	for n := range 8 {
		group.Go(func() {
			for range 50 {
				got, err := template.Render(t.Context(), []Message{{Content: fmt.Sprint(n)}}, options)
				if want := fmt.Sprintf("<s>!%d 1 2", n); err != nil || got != want {
					t.Errorf("got %q, %v; want %q", got, err, want)
				}
			}
		})
	}
	group.Wait()
}

func TestAMultiplyingTemplateIsStoppedEarly(t *testing.T) {
	template := mustCompile(t, `{% for m in messages %}{{ messages[0].content }}{{ m.content }}{% endfor %}`)
	messages := make([]Message, 16384)
	messages[0].Content = strings.Repeat("a", 1<<16) // a gigabyte in all
	var err error
	allocated := testutil.AllocatedBy(func() { _, err = template.Render(t.Context(), messages, RenderOptions{MaxBytes: 1 << 20}) })
	if !errors.Is(err, ErrTooLong) || allocated > 32<<20 {
		t.Errorf("got %v, having allocated %d bytes", err, allocated)
	}
	if got, err := template.Render(t.Context(), messages[:100], RenderOptions{MaxBytes: 101 << 16}); err != nil || len(got) != 101<<16 {
		t.Errorf("at the limit, got %d bytes and %v", len(got), err)
	}
}

func TestPlain(t *testing.T) {
	messages := []Message{{Role: "system", Content: "a"}, {Role: "user", Content: JoinParts([]string{"b", "c"})}}
	for generate, want := range map[bool]string{false: "system: a\nuser: b\nc\n", true: "system: a\nuser: b\nc\nassistant:"} {
		if got, err := Plain().Render(t.Context(), messages, RenderOptions{AddGenerationPrompt: generate}); err != nil || got != want {
			t.Errorf("got %q, %v; want %q", got, err, want)
		}
	}
}

func load(t *testing.T, files map[string]string) (*Template, error) {
	t.Helper()
	dir := t.TempDir()
	for name, content := range files {
		path := filepath.Join(dir, name)
		if err := errors.Join(os.MkdirAll(filepath.Dir(path), 0o700), os.WriteFile(path, []byte(content), 0o600)); err != nil {
			t.Fatal(err)
		}
	}
	tok, err := tokenizer.Load(fixture.Tiny(t, "llama"))
	if err != nil {
		t.Fatal(err)
	}
	return LoadTemplate(dir, tok)
}

func TestLoadTemplate(t *testing.T) {
	const show = "{{ messages[0].content }}"
	inJSON := func(value string) string { return `{"chat_template": ` + value + `}` }
	other := inJSON(`"other` + show + `"`)
	for want, files := range map[string]map[string]string{
		"<s>file": {"chat_template.jinja": "{{ bos_token }}file" + show + "\n", "tokenizer_config.json": other, "chat_template.json": other},
		"string":  {"tokenizer_config.json": inJSON(`"string` + show + `"`), "chat_template.json": other},
		"list": {"tokenizer_config.json": inJSON(`[{"name": "rag", "template": "a"}, {"name": "default", "template": "list` + show +
			`"}, {"name": "tool_use", "template": "b"}]`)},
		"object":      {"tokenizer_config.json": inJSON(`{"rag": "a", "default": "object` + show + `"}`)},
		"additional":  {"additional_chat_templates/default.jinja": "additional" + show, "chat_template.jinja": show},
		"marked":      {"chat_template.jinja": "\uFEFFmarked" + show},
		"marked JSON": {"tokenizer_config.json": "\uFEFF" + inJSON(`"marked JSON`+show+`"`)},
		"other":       {"tokenizer_config.json": inJSON("null"), "chat_template.json": other},
	} {
		template, err := load(t, files)
		if err != nil {
			t.Fatal(err)
		}
		if got, err := template.Render(t.Context(), []Message{{Role: "user"}}, RenderOptions{}); err != nil || got != want {
			t.Errorf("got %q, %v; want %q", got, err, want)
		}
	}
}

func TestDeveloperBecomesSystemOnlyWhereItWouldBeLost(t *testing.T) {
	const show = "{{ m.role }}:{{ m.content }}"
	for body, want := range map[string]string{
		show: "developer:a",
		"{% if m.role != 'developer' %}" + show + "{% endif %}":                       "system:a",
		"{% if m.role == 'developer' %}{{ raise_exception('No') }}{% endif %}" + show: "system:a",
	} {
		template, err := load(t, map[string]string{"chat_template.jinja": "{% for m in messages %}" + body + "{% endfor %}"})
		if err != nil {
			t.Fatal(err)
		}
		if got, err := template.Render(t.Context(), []Message{{Role: "developer", Content: "a"}}, RenderOptions{}); err != nil || got != want {
			t.Errorf("%s gives %q, %v; want %q", body, got, err, want)
		}
	}
}

func TestNoTemplate(t *testing.T) {
	for _, files := range []map[string]string{
		nil,
		{"tokenizer_config.json": `{"eos_token": "</s>"}`},
	} {
		if _, err := load(t, files); !errors.Is(err, ErrNoTemplate) {
			t.Errorf("%v gives %v", files, err)
		}
	}
}

func TestBadTemplateNamesItsFile(t *testing.T) {
	for name, content := range map[string]string{
		"chat_template.jinja":   "{% for m in messages %}",
		"tokenizer_config.json": `{"chat_template": 3}`,
		"chat_template.json":    `{"chat_template": "{% include 'other.jinja' %}"}`,
	} {
		if _, err := load(t, map[string]string{name: content}); err == nil || !strings.Contains(err.Error(), name) {
			t.Errorf("%s gives %v", content, err)
		}
	}
}
