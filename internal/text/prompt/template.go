// Package prompt renders a conversation with a model's chat template, in such a way that no message can forge a turn.
//
// load.go finds the template in a model's folder, and probe.go learns its habits by rendering sample conversations.
// read.go parses a [Message] from JSON. [Template.RenderParts] adds three guards to what transformers does: mask.go
// keeps messages from spelling control tokens, turn_prefixes.go keeps them from copying a plain-text prefix such as
// "User:", and dropped.go refuses a conversation of which the template would leave a message out.
package prompt

import (
	"context"
	"encoding/json/jsontext"
	"maps"
	"slices"
	"strings"
	"sync/atomic"
	"time"
	"unicode"

	"github.com/penstock-llm/penstock/internal/text/jinja"
	"github.com/penstock-llm/penstock/internal/text/meter"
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

// Reserved reports whether [RenderOptions.Variables] may not set a name, because the name holds the conversation or
// a function that templates call.
func Reserved(name string) bool {
	return slices.Contains([]string{
		"messages", "add_generation_prompt", "continue_final_message", "chat_template", "tools", "documents",
		"strftime_now", "raise_exception", "namespace", "range",
	}, name)
}

// ErrTooLong reports a prompt above [RenderOptions.MaxBytes].
var ErrTooLong = jinja.ErrTooLong

// Template is a compiled chat template, safe for concurrent use. It never runs messages or variables as Jinja.
type Template struct {
	source    string
	compiled  *jinja.Template
	defaults  map[string]any
	tokenizer *tokenizer.Tokenizer
	masker    masker

	// These are found by probing.
	formats        map[string]contentFormat // by role
	lacksDeveloper bool                     // the template would drop or refuse the developer role, so it is sent as system
	endTokens      []int32
	turnPrefixes   TurnPrefixes

	// safeShapes caches the shapes of conversation that lose no message, which saves most requests a second rendering.
	// A shape's hash chooses its slot.
	safeShapes [4096]atomic.Uint64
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
	t.turnPrefixes = t.findTurnPrefixes()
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

// EndTokens returns the tokens with which the template ends the assistant's turn.
func (t *Template) EndTokens() []int32 { return slices.Clone(t.endTokens) }

// TurnStarts returns stop words that end a reply where it would open another turn. It is nil if there are EndTokens.
func (t *Template) TurnStarts() []string {
	if len(t.endTokens) > 0 {
		return nil
	}
	return t.turnPrefixes.StopWords()
}

// RenderParts returns the prompt for messages, ready for [tokenizer.Tokenizer.EncodeParts]. Control tokens' spellings in
// messages and variables are marked plain. The prompt already has the model's BOS. If the template refuses the
// conversation, the error has the template's own words; if it would drop a message, the error is a [MessageError].
// The work is charged to the [meter.Meter] of ctx.
func (t *Template) RenderParts(ctx context.Context, messages []Message, o RenderOptions) ([]tokenizer.Part, error) {
	for i, m := range messages {
		if role, ok := Role(m.Role); !ok || role != m.Role {
			return nil, &MessageError{i, "role", unknownRole(m.Role)}
		}
	}
	if o.Now.IsZero() {
		o.Now = time.Now()
	}
	ctx, m := meter.Of(ctx, 0)
	parts, err := t.renderMasked(ctx, m, t.sanitize(m, messages), o)
	if err != nil {
		return nil, err
	}
	return parts, t.checkNoneDropped(ctx, m, messages, o)
}

// continueTag marks the end of a message to continue, as in transformers. If its trailing space is missing from the
// prompt, the template trims messages.
const continueTag = "CONTINUE_FINAL_MESSAGE_TAG "

// Render returns the text that transformers gives, without the guards of [Template.RenderParts].
func (t *Template) Render(ctx context.Context, messages []Message, o RenderOptions) (string, error) {
	list := make([]any, len(messages))
	for i, m := range messages {
		if o.ContinueFinalMessage && i == len(messages)-1 {
			m.Parts = slices.Clone(m.parts())
			m.Parts[len(m.Parts)-1] += continueTag
			m.Content += continueTag
		}
		list[i] = t.value(m)
	}
	text, err := t.render(ctx, list, o)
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
	value := jinja.Object{{Name: "role", Value: m.Role}, {Name: "content", Value: t.contentFormat(m.Role).content(m)}}
	if m.Name != "" {
		value = append(value, jinja.Member{Name: "name", Value: m.Name})
	}
	if m.ToolCallID != "" {
		value = append(value, jinja.Member{Name: "tool_call_id", Value: m.ToolCallID})
	}
	if m.Reasoning != "" {
		for _, name := range []string{"reasoning_content", "thinking", "reasoning"} { // templates differ in which they read
			value = append(value, jinja.Member{Name: name, Value: m.Reasoning})
		}
	}
	return value
}

func (t *Template) render(ctx context.Context, messages []any, o RenderOptions) (string, error) {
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
	return t.compiled.Render(ctx, o.MaxBytes, variables, o.Now)
}
