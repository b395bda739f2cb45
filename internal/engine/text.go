package engine

import (
	"errors"
	"fmt"
	"slices"

	"github.com/penstock-llm/penstock/internal/text/prompt"
	"github.com/penstock-llm/penstock/internal/text/reasoning"
	"github.com/penstock-llm/penstock/internal/text/tokenizer"
)

// maxChatBytes bounds a chat once it is rendered.
const maxChatBytes = 32 << 20

// text is what a model's folder says about text.
type text struct {
	tokenizer *tokenizer.Tokenizer
	markers   *reasoning.Markers
	template  *prompt.Template
	// templateErr fails only chat requests, since the model can serve the others.
	templateErr error
}

func loadText(dir string, standIn bool) (text, error) {
	if standIn {
		t := tokenizer.Bytes()
		return text{tokenizer: t, markers: reasoning.Find(t), template: prompt.Plain()}, nil
	}
	t, err := tokenizer.Load(dir)
	if err != nil {
		return text{}, err
	}
	template, err := prompt.LoadTemplate(dir, t)
	return text{tokenizer: t, markers: reasoning.Find(t), template: template, templateErr: err}, nil
}

// endTokens end a reply. A chat's also ends where the template would end the turn.
type endTokens struct{ raw, chat []int32 }

func (e endTokens) of(j *job) []int32 {
	if j.chat {
		return e.chat
	}
	return e.raw
}

// endTokens adds the tokenizer's EOS, and harmony's, to those that the model declares.
func (t text) endTokens(declared []int32, vocabulary int) endTokens {
	if eos, ok := t.tokenizer.EOS(); ok {
		declared = append(slices.Clone(declared), eos)
	}
	with := func(more []int32) []int32 {
		tokens := t.markers.EndTokens(slices.Concat(declared, more))
		slices.Sort(tokens)
		return slices.DeleteFunc(slices.Compact(tokens), func(id int32) bool { return id < 0 || int(id) >= vocabulary })
	}
	if t.template == nil {
		return endTokens{with(nil), with(nil)}
	}
	return endTokens{with(nil), with(t.template.EndTokens())}
}

// turnStarts are the words with which a reply would go on into another turn.
func (t text) turnStarts(r *Request) []string {
	if r.Chat && t.template != nil {
		return t.template.TurnStarts()
	}
	return r.TurnStarts
}

// Tokenizer is the model's.
func (e *Engine) Tokenizer() *tokenizer.Tokenizer { return e.text.tokenizer }

// TemplateErr says why the model's chat template can't be used. It is nil if it can, and
// [prompt.ErrNoTemplate] if there is none.
func (e *Engine) TemplateErr() error { return e.text.templateErr }

// ChatTemplate is the source of the model's chat template, or "" if it has no usable one.
func (e *Engine) ChatTemplate() string {
	if e.text.template == nil {
		return ""
	}
	return e.text.template.Source()
}

// ReadLimit is how many tokens of an input are worth counting. It is past the context, so that an
// input that is only somewhat too long can be told by how much.
func (e *Engine) ReadLimit() int { return max(2*e.info.Context, 1<<14) }

// TooLong refuses an input that was found to have more than limit tokens, and was read no further.
func (e *Engine) TooLong(field Field, limit int) error {
	err := &Error{Code: CodeContextTooLong, Field: field, Message: fmt.Sprintf("has more than %d tokens: shorten it", limit)}
	if e.limits.pool.limitsContext {
		err.Code = CodePagesFull
		err.Message += fmt.Sprintf(", or start the server with more than %d --kv-pages", e.info.Pages)
	}
	err.Message += e.limits.pool.contextNote()
	return err
}

// ChatPrompt renders a conversation with the model's template, and tokenizes it up to the ReadLimit.
func (e *Engine) ChatPrompt(messages []prompt.Message, o prompt.RenderOptions) ([]int32, error) {
	return e.ChatPromptWithin(messages, o, e.ReadLimit())
}

// ChatPromptWithin is ChatPrompt with another limit.
func (e *Engine) ChatPromptWithin(messages []prompt.Message, o prompt.RenderOptions, limit int) ([]int32, error) {
	const field Field = "messages"
	switch err := e.text.templateErr; {
	case len(messages) == 0:
		return nil, invalid(field, "must not be empty")
	case errors.Is(err, prompt.ErrNoTemplate):
		return nil, invalid(field, "need a chat template, and this model has none: send a plain prompt instead")
	case err != nil:
		return nil, invalid(field, "need a chat template, and this model's is unusable, so send a plain prompt instead: %v", err)
	}
	o.MaxBytes = min(e.text.tokenizer.MaxBytes(limit), maxChatBytes)
	parts, err := e.text.template.RenderParts(messages, o)
	if errors.Is(err, prompt.ErrTooLong) {
		return nil, e.TooLong(field, min(limit, o.MaxBytes/e.text.tokenizer.MaxBytes(1)))
	}
	if fault, ok := errors.AsType[*prompt.MessageError](err); ok {
		return nil, invalid(Field(fault.Path(string(field))), "%s", fault.Cause)
	}
	if err != nil {
		return nil, invalid(field, "were refused by the model's chat template: %v", err)
	}
	tokens, err := e.text.tokenizer.EncodeParts(parts, tokenizer.EncodeOptions{Limit: limit})
	if errors.Is(err, tokenizer.ErrTooLong) {
		return nil, e.TooLong(field, limit)
	}
	if err != nil {
		return nil, invalid(field, "could not be tokenized: %v", err)
	}
	return tokens, nil
}
