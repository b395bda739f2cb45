// Package frontend is the engine as its callers need it, whether they are the server's routes or
// `penstock generate`. The engine takes tokens and reports faults in its own terms. This package renders
// chats to tokens, writes what reward models read, blends their scores, and words errors with fields' and flags' names.
package frontend

import (
	"context"
	"errors"
	"fmt"

	"github.com/penstock-llm/penstock/internal/engine"
	"github.com/penstock-llm/penstock/internal/model"
	"github.com/penstock-llm/penstock/internal/text/formatter"
	"github.com/penstock-llm/penstock/internal/text/processor"
	"github.com/penstock-llm/penstock/internal/text/prompt"
	"github.com/penstock-llm/penstock/internal/text/tokenizer"
)

// maxChatBytes bounds a chat once it is rendered.
const maxChatBytes = 32 << 20

// Encoder turns text into one model's prompts. It is safe for concurrent use.
type Encoder struct {
	*processor.Processor
	// Limit is how many tokens of an input are worth counting. It is past the context, so that an
	// input that is only somewhat too long can be told by how much.
	Limit int

	info engine.Info
}

// NewEncoder takes what it needs from the engine, and does not keep it.
func NewEncoder(e *engine.Engine) Encoder {
	return Encoder{Processor: e.Processor(), Limit: max(2*e.Info().Context, 1<<14), info: e.Info()}
}

// Chat renders one or more messages with the model's template, and tokenizes them. An error is an [*Error].
func (e Encoder) Chat(ctx context.Context, messages []prompt.Message, o prompt.RenderOptions) ([]int32, error) {
	const field = "messages"
	switch err := e.TemplateErr; {
	case errors.Is(err, prompt.ErrNoTemplate):
		return nil, invalid(field, "need a chat template, and this model has none: send a plain prompt instead")
	case err != nil:
		return nil, invalid(field, "need a chat template, and this model's is unusable, so send a plain prompt instead: %v", err)
	}
	o.MaxBytes = min(e.Tokenizer.MaxBytes(e.Limit), maxChatBytes)
	parts, err := e.Template.RenderParts(ctx, messages, o)
	if errors.Is(err, prompt.ErrTooLong) && !e.Tokenizer.Lossy() { // or else its length says nothing of its tokens
		return nil, e.TooLong(field, min(e.Limit, o.MaxBytes/e.Tokenizer.MaxBytes(1)))
	}
	if fault, ok := errors.AsType[*prompt.MessageError](err); ok {
		return nil, invalid(fault.Path(field), "%s", fault.Cause)
	}
	if err != nil {
		return nil, causedBy(err, field, "were refused by the model's chat template")
	}
	tokens, err := e.Tokenizer.EncodeParts(ctx, parts, tokenizer.EncodeOptions{Limit: e.Limit})
	if errors.Is(err, tokenizer.ErrTooLong) {
		return nil, e.TooLong(field, e.Limit)
	}
	if err != nil {
		return nil, causedBy(err, field, "could not be tokenized")
	}
	return tokens, nil
}

func causedBy(err error, field, message string) error {
	return &Error{Code: engine.CodeInvalidRequest, Field: field, Message: message + ": " + err.Error(), Cause: err}
}

// TooLong refuses an input that was found to have more than limit tokens, and was read no further.
func (e Encoder) TooLong(field string, limit int) error {
	err := &Error{Code: engine.CodeContextTooLong, Field: field, Message: fmt.Sprintf("has more than %d tokens: shorten it", limit)}
	if e.info.PagesLimitContext {
		err.Code = engine.CodePagesFull
		err.Message += fmt.Sprintf(", or start the server with more than %d --kv-pages", e.info.Pages)
	}
	err.Message += contextNote(e.info.Context)
	return err
}

// NewFormatter binds settings to the model.
func (e Encoder) NewFormatter(ctx context.Context, c formatter.Config) (*formatter.Formatter, error) {
	if c.Encoder = e.info.Encoder; e.info.Task != model.Generate {
		return NewRewardFormatter(ctx, c, e.Processor)
	}
	return formatter.New(ctx, c, e.Tokenizer)
}

// NewRewardFormatter binds settings to a classifier's files. It reads conversations through their chat
// template, if they have one and the settings have none.
func NewRewardFormatter(ctx context.Context, c formatter.Config, text *processor.Processor) (*formatter.Formatter, error) {
	if !c.Custom {
		if err := text.TemplateErr; err != nil && !errors.Is(err, prompt.ErrNoTemplate) {
			return nil, fmt.Errorf("%w, or write a reward_formatter to do without it", err)
		}
		c.Chat = text.Template
	}
	return formatter.New(ctx, c, text.Tokenizer)
}
