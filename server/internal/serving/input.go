package serving

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"unicode/utf8"

	"github.com/penstock-llm/penstock/internal/base/work"
	"github.com/penstock-llm/penstock/internal/frontend"
	"github.com/penstock-llm/penstock/internal/params"
	"github.com/penstock-llm/penstock/internal/text/formatter"
	"github.com/penstock-llm/penstock/internal/text/meter"
	"github.com/penstock-llm/penstock/internal/text/tokenizer"
	"github.com/penstock-llm/penstock/server/internal/call"
	"github.com/penstock-llm/penstock/server/internal/wire"
)

// Prompt is an input as the model reads it.
type Prompt struct {
	formatter.Input
	// Candidates replace it if the input has any. Each is the input followed by one of them.
	Candidates []formatter.Input
}

// Tokens checks the ids that came in the named field against the vocabulary.
func (m *Model) Tokens(ids []int64, field string) ([]int32, error) {
	tokens := make([]int32, len(ids))
	for i, id := range ids {
		if id < 0 || id >= int64(m.Info.Vocabulary) {
			return nil, wire.Invalid(field, "has the id %d at position %d, outside the vocabulary of 0 to %d", id, i, m.Info.Vocabulary-1)
		}
		tokens[i] = int32(id)
	}
	return tokens, nil
}

// maxTokenized is the most tokens that [Model.Tokenize] gives, unless the context is longer still.
const maxTokenized = 1 << 20

// Tokenize gives the prompt of a request's first input, and runs nothing.
func (m *Model) Tokenize(ctx context.Context, request *Request) (ids []int32, err error) {
	if _, err := request.Settle(m.Defaults); err != nil {
		return nil, err
	}
	err = call.From(ctx).Do(ctx, func(ctx context.Context) error {
		p, err := m.newReader(request, max(maxTokenized, m.Encoder.Limit)).read(ctx, request.Inputs[0])
		ids = p.IDs
		return err
	})
	return ids, err
}

// These bound the prompts of one call together, which templates can make far longer than its body.
const (
	maxCallTokens = 4 << 20
	maxCallBytes  = 32 << 20
)

// reader turns the inputs of one request into prompts.
type reader struct {
	model         *Model
	params        params.Values
	encoder       frontend.Encoder
	formatter     *formatter.Formatter
	budget        int // the tokens to which an input is cut
	side          Side
	meter         *meter.Meter
	tokens, bytes int // read so far
}

// newReader refuses an input of more than limit tokens, unless max_input_tokens cuts it to fewer.
func (m *Model) newReader(request *Request, limit int) *reader {
	r := &reader{model: m, params: request.Values, encoder: m.Encoder, side: request.Truncation}
	r.formatter = cmp.Or(request.Formatter, m.formatter).WithReading(request.Reading).ForCall(limit)
	if request.CutToDefault {
		r.params.MaxInputTokens = cmp.Or(request.MaxInputTokens, m.Defaults.MaxInputTokens)
	}
	const countedPerCut = 4 // tokens that can be counted in the steps that it takes to truncate to one
	r.encoder.Limit, r.meter = limit, meter.New(max(m.Info.Context, limit/countedPerCut))
	r.budget = int(min(params.Or(r.params.MaxInputTokens, formatter.NoLimit), formatter.NoLimit))
	return r
}

func (r *reader) read(ctx context.Context, in Input) (Prompt, error) {
	metered := r.meter.Attach(ctx)
	p, err := r.encode(metered, in)
	if err == nil && r.side != "" && len(p.IDs) > r.budget {
		p.Input, err = r.cut(metered, p.IDs)
	}
	if err != nil {
		return p, r.blame(err, in.Field)
	}
	if err := work.Yield(ctx); err != nil {
		return p, err
	}
	source, _ := in.source()
	r.meter.Refund(len(p.IDs), cmp.Or(source, &formatter.Source{}).Bytes())
	if in.TextPair != nil {
		r.meter.Refund(0, len(*in.TextPair))
	}
	if err := r.count(p); err != nil {
		return p, err
	}
	// A prompt that is past the context is left to the engine, whose refusal clients know.
	if in.Conversation != nil || len(p.IDs) > r.model.Info.Context {
		return p, nil
	}
	return p, r.params.CheckPrompt(len(p.IDs))
}

// count adds a prompt to the call's totals.
func (r *reader) count(p Prompt) error {
	for _, in := range append([]formatter.Input{p.Input}, p.Candidates...) {
		r.tokens, r.bytes = r.tokens+len(in.IDs), r.bytes+len(in.Text)
	}
	if most := max(maxCallTokens, r.encoder.Limit); r.tokens > most {
		return call.Errorf(call.CodeTooLarge, "the inputs have more than %d tokens together; send fewer at a time", most)
	}
	if r.bytes > maxCallBytes {
		return call.Errorf(call.CodeTooLarge, "the inputs have more than %d MiB of text together; send fewer at a time", maxCallBytes>>20)
	}
	return nil
}

func (r *reader) encode(ctx context.Context, in Input) (p Prompt, err error) {
	switch {
	case len(in.Candidates) > 0:
		source, _ := in.source()
		p.Candidates, err = r.formatter.Reward(ctx, *source, in.Candidates, min(r.budget, r.model.Info.Context))
	case in.TextPair != nil:
		p.Input, err = r.formatter.Pair(ctx, *in.Text, *in.TextPair, r.budget)
	case in.Chat != nil:
		p.IDs, err = r.encoder.Chat(ctx, in.Chat.Messages, in.Chat.RenderOptions)
	case in.Text != nil && !params.Or(r.params.AddSpecialTokens, true): // such a text is cut only once it is read
		p.Text = *in.Text
		p.IDs, err = r.encoder.Tokenizer.Encode(ctx, p.Text, tokenizer.EncodeOptions{Limit: r.encoder.Limit})
	case in.Text != nil && r.side == Right:
		p.Input, err = r.formatter.Start(ctx, *in.Text, r.budget)
	case in.Text != nil:
		p.Input, err = r.formatter.Text(ctx, *in.Text, r.budget)
	case in.Conversation != nil && r.model.Classifies():
		p.Input, err = r.formatter.Transcript(ctx, *in.Conversation, r.budget)
	case in.Conversation != nil:
		p.Input, err = r.formatter.Conversation(ctx, *in.Conversation, r.budget)
	default:
		if p.IDs, err = r.model.Tokens(in.IDs, in.Field); err == nil {
			p.Input, err = r.cut(ctx, p.IDs)
		}
	}
	return p, err
}

func (r *reader) cut(ctx context.Context, ids []int32) (formatter.Input, error) {
	if r.side == Right {
		return r.formatter.FirstTokens(ctx, ids, r.budget)
	}
	return r.formatter.Tokens(ctx, ids, r.budget)
}

// blame words a formatter's or a tokenizer's error for the caller.
func (r *reader) blame(err error, field string) error {
	_, worded := errors.AsType[*frontend.Error](err)
	_, overBudget := errors.AsType[*formatter.BudgetError](err)
	_, pastLimit := errors.AsType[meter.LimitError](err)
	switch {
	case worded:
		return err
	case overBudget && r.side != "":
		return wire.Invalid("truncate_prompt_tokens", "is too low for %s: %v", field, err)
	case overBudget:
		return wire.Invalid(r.params.FieldName("max_input_tokens"), "is too low for %s: %v", field, err)
	case errors.Is(err, tokenizer.ErrTooLong):
		return r.encoder.TooLong(field, r.encoder.Limit)
	case errors.Is(err, formatter.ErrChatTemplate):
		return wire.Invalid(field, "can't be scored: %v", err)
	case pastLimit:
		return call.Errorf(call.CodeTooLarge, "%s: %v; send fewer or shorter inputs", field, err)
	}
	return wire.Invalid(field, "could not be tokenized: %v", err)
}

// TokenName is a token's text, or OpenAI's escaped form if it is only part of a character.
func TokenName(piece []byte) string {
	if utf8.Valid(piece) {
		return string(piece)
	}
	name := []byte("bytes:")
	for _, b := range piece {
		name = fmt.Appendf(name, `\x%02x`, b)
	}
	return string(name)
}
