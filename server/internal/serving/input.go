package serving

import (
	"cmp"
	"errors"
	"fmt"
	"unicode/utf8"

	"github.com/penstock-llm/penstock/internal/engine"
	"github.com/penstock-llm/penstock/internal/text/formatter"
	"github.com/penstock-llm/penstock/internal/text/tokenizer"
	"github.com/penstock-llm/penstock/server/internal/call"
	"github.com/penstock-llm/penstock/server/internal/wire"
)

// Input is a prompt as a caller gave it: text, a conversation, or else ids.
type Input struct {
	Text         *string
	Conversation *formatter.Conversation
	IDs          []int64
}

// Source is what a reward model reads of the input. It is nil for ids.
func (in Input) Source() *formatter.Source {
	switch {
	case in.Text != nil:
		return &formatter.Source{Text: *in.Text}
	case in.Conversation != nil:
		return &formatter.Source{Conversation: in.Conversation}
	}
	return nil
}

// Narrow checks ids that the server itself must read, before the engine sees them or without it.
func (m *Model) Narrow(ids []int64, field string) ([]int32, error) {
	tokens := make([]int32, len(ids))
	for i, id := range ids {
		if id < 0 || id >= int64(m.Info.Vocabulary) {
			return nil, wire.Invalid(field, "has the id %d at position %d, outside the vocabulary of 0 to %d", id, i, m.Info.Vocabulary-1)
		}
		tokens[i] = int32(id)
	}
	return tokens, nil
}

// maxCallTokens bounds the prompts of one call together, which templates can make far longer than its body.
const maxCallTokens = 4 << 20

// Reader turns the inputs of one call into what the model reads.
type Reader struct {
	Model       *Model
	Formatter   *formatter.Formatter
	Budget      int
	budgetField string
	Limit       int // an input of more tokens is refused, unless the budget cuts it to fewer
	tokens      int // read so far
}

func (m *Model) UncutReader(limit int) *Reader {
	return &Reader{Model: m, Formatter: m.formatter.ForCall(limit), Budget: formatter.NoLimit, Limit: limit}
}

// NewReader cuts inputs to the budget that came in the named field, if there is one.
func (m *Model) NewReader(budget *int64, field string) (*Reader, error) {
	r := m.UncutReader(m.Engine.ReadLimit())
	return r, r.CutTo(budget, field)
}

func (r *Reader) CutTo(budget *int64, field string) error {
	if budget == nil {
		return nil
	}
	if *budget < 1 {
		return wire.Invalid(field, "must be at least 1, not %d; leave it out to cut nothing", *budget)
	}
	r.Budget, r.budgetField = int(min(*budget, formatter.NoLimit)), field
	return nil
}

// Read takes an input that came in the named field.
func (r *Reader) Read(in Input, field string) (read formatter.Input, err error) {
	switch {
	case in.Text != nil:
		read, err = r.Formatter.Text(*in.Text, r.Budget)
	case in.Conversation != nil && r.Model.Classifies():
		read, err = r.Formatter.Transcript(*in.Conversation, r.Budget)
	case in.Conversation != nil:
		read, err = r.Formatter.Conversation(*in.Conversation, r.Budget)
	default:
		var tokens []int32
		if tokens, err = r.Model.Narrow(in.IDs, field); err != nil {
			return read, err
		}
		read, err = r.Formatter.Tokens(tokens, r.Budget)
	}
	return read, cmp.Or(r.Blame(err, field), r.Count(read))
}

// readRaw is read for text or ids that are not to be cut.
func (r *Reader) readRaw(in Input, field string, addSpecial bool) (formatter.Input, error) {
	if in.Text == nil || addSpecial {
		return r.Read(in, field)
	}
	ids, err := r.Model.Engine.Tokenizer().Encode(*in.Text, tokenizer.EncodeOptions{Limit: r.Limit})
	read := formatter.Input{IDs: ids, Text: *in.Text}
	return read, cmp.Or(r.Blame(err, field), r.Count(read))
}

func (r *Reader) Count(inputs ...formatter.Input) error {
	for _, in := range inputs {
		r.tokens += len(in.IDs)
	}
	if most := max(maxCallTokens, r.Limit); r.tokens > most {
		return call.Errorf(call.CodeTooLarge, "the inputs have more than %d tokens together; send fewer at a time", most)
	}
	return nil
}

// Blame makes a formatter's error the caller's.
func (r *Reader) Blame(err error, field string) error {
	_, overBudget := errors.AsType[*formatter.BudgetError](err)
	switch {
	case err == nil:
		return nil
	case overBudget:
		return wire.Invalid(r.budgetField, "is too low for %s: %v", field, err)
	case errors.Is(err, tokenizer.ErrTooLong):
		return r.Model.Engine.TooLong(engine.Field(field), r.Limit)
	case errors.Is(err, formatter.ErrChatTemplate):
		return wire.Invalid(field, "can't be scored: %v", err)
	case errors.Is(err, formatter.ErrTooMuchWork):
		return call.Errorf(call.CodeTooLarge, "%v; send fewer or shorter inputs", err)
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
