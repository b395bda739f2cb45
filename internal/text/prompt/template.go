// Package prompt renders a conversation with a model's chat template.
package prompt

import (
	"encoding/json/jsontext"
	"maps"
	"slices"
	"strings"
	"time"
	"unicode"

	"github.com/penstock-llm/penstock/internal/text/jinja"
	"github.com/penstock-llm/penstock/internal/text/tokenizer"
)

// RenderOptions adjusts a prompt.
type RenderOptions struct {
	// AddGenerationPrompt ends the prompt by opening the assistant's turn.
	AddGenerationPrompt bool
	// ContinueFinalMessage ends the prompt where the last message's content ends, so its turn stays open.
	ContinueFinalMessage bool
	// Variables are further inputs to the template, such as enable_thinking. Those that are [Reserved] are ignored.
	Variables map[string]jsontext.Value
	// Now is the time that strftime_now reports. Zero means the present.
	Now time.Time
	// MaxBytes, unless it is 0, fails a longer prompt with [ErrTooLong].
	MaxBytes int
}

// Reserved tells whether a name is not for [RenderOptions.Variables]: it is the conversation, or a
// function that templates call.
func Reserved(name string) bool {
	return slices.Contains([]string{
		"messages", "add_generation_prompt", "continue_final_message", "chat_template", "tools", "documents",
		"strftime_now", "raise_exception", "namespace", "range",
	}, name)
}

// ErrTooLong reports a prompt above [RenderOptions.MaxBytes].
var ErrTooLong = jinja.ErrTooLong

// Template is a compiled chat template, safe for concurrent use. Messages and variables are only
// ever data.
type Template struct {
	source    string
	compiled  *jinja.Template
	defaults  map[string]any
	tokenizer *tokenizer.Tokenizer
	masker    masker

	// What probes found out.
	forms          map[string]form // by role
	lacksDeveloper bool            // it would drop or refuse that role, which then becomes system
	endTokens      []int32
	openers        TurnPrefixes

	complete shapeSet // conversations of these shapes lose no message
}

// Plain returns a template of "role: content" lines, for a model that has no files of its own.
func Plain() *Template {
	const source = "{% for m in messages %}{{ m.role }}: {{ m.content }}\n{% endfor %}" +
		"{% if add_generation_prompt %}assistant:{% endif %}"
	t, err := compile(source, nil)
	if err != nil {
		panic(err) // the source is constant
	}
	t.tokenizer = tokenizer.Bytes()
	t.openers = t.findOpeners()
	return t
}

func compile(source string, specialTokens map[string]string) (*Template, error) {
	compiled, err := jinja.Compile(source)
	if err != nil {
		return nil, err
	}
	defaults := map[string]any{"tools": nil, "documents": nil}
	for role, spelling := range specialTokens {
		defaults[role] = spelling
	}
	return &Template{source: source, compiled: compiled, defaults: defaults}, nil
}

// Source is the template's Jinja text.
func (t *Template) Source() string { return t.source }

// EndTokens are those with which the template ends the assistant's turn.
func (t *Template) EndTokens() []int32 { return slices.Clone(t.endTokens) }

// TurnStarts are stop words that end a reply where it would open another turn, if no token ends it.
func (t *Template) TurnStarts() []string {
	if len(t.endTokens) > 0 {
		return nil
	}
	return t.openers.StopWords()
}

// RenderParts returns the prompt for messages, for [tokenizer.Tokenizer.EncodeParts]. Only the
// template writes control tokens: their spellings in messages and variables are Plain. The prompt has
// the model's BOS, so none should be added. If the template refuses the conversation, the error has
// the template's own words, and if it would leave a message out, the error is a [MessageError].
func (t *Template) RenderParts(messages []Message, o RenderOptions) ([]tokenizer.Part, error) {
	for i, m := range messages {
		if role, ok := Role(m.Role); !ok || role != m.Role {
			return nil, &MessageError{i, "role", unknownRole(m.Role)}
		}
	}
	if o.Now.IsZero() {
		o.Now = time.Now()
	}
	parts, err := t.renderApart(t.defuse(messages), o)
	if err != nil {
		return nil, err
	}
	return parts, t.checkComplete(messages, o)
}

// continueTag marks the end of a message to continue, as in transformers. Its space shows whether
// the template trims the message.
const continueTag = "CONTINUE_FINAL_MESSAGE_TAG "

// Render returns the text that transformers gives, in which nothing tells users' text from the
// template's, and a message may be missing.
func (t *Template) Render(messages []Message, o RenderOptions) (string, error) {
	list := make([]any, len(messages))
	for i, m := range messages {
		if o.ContinueFinalMessage && i == len(messages)-1 {
			m.Parts = slices.Clone(m.parts())
			m.Parts[len(m.Parts)-1] += continueTag
			m.Content += continueTag
		}
		list[i] = t.value(m)
	}
	text, err := t.render(list, o)
	if err != nil || !o.ContinueFinalMessage {
		return text, err
	}
	switch end := strings.LastIndex(text, strings.TrimSpace(continueTag)); {
	case end < 0:
		return "", &MessageError{len(messages) - 1, "", "can't be continued, since the model's chat template doesn't write its end"}
	case strings.HasPrefix(text[end:], continueTag):
		return text[:end], nil
	default:
		return strings.TrimRightFunc(text[:end], unicode.IsSpace), nil
	}
}

func (t *Template) value(m Message) jinja.Object {
	if m.Role == "developer" && t.lacksDeveloper {
		m.Role = "system"
	}
	value := jinja.Object{{Name: "role", Value: m.Role}, {Name: "content", Value: t.form(m.Role).content(m)}}
	if m.Name != "" {
		value = append(value, jinja.Member{Name: "name", Value: m.Name})
	}
	if m.ToolCallID != "" {
		value = append(value, jinja.Member{Name: "tool_call_id", Value: m.ToolCallID})
	}
	if m.Reasoning != "" {
		for _, name := range []string{"reasoning_content", "thinking", "reasoning"} { // templates differ
			value = append(value, jinja.Member{Name: name, Value: m.Reasoning})
		}
	}
	return value
}

func (t *Template) render(messages []any, o RenderOptions) (string, error) {
	if o.Now.IsZero() {
		o.Now = time.Now()
	}
	variables := maps.Clone(t.defaults)
	for name, value := range o.Variables {
		if !Reserved(name) {
			variables[name] = value
		}
	}
	variables["messages"] = messages
	variables["add_generation_prompt"] = o.AddGenerationPrompt
	return t.compiled.RenderUpTo(o.MaxBytes, variables, o.Now)
}
