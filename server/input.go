package server

import (
	"cmp"
	"errors"
	"fmt"
	"unicode/utf8"

	"github.com/penstock-llm/penstock/internal/engine"
	"github.com/penstock-llm/penstock/internal/text/formatter"
	"github.com/penstock-llm/penstock/internal/text/tokenizer"
)

// input is a prompt as a caller gave it: text, a conversation, or else ids.
type input struct {
	text         *string
	conversation *formatter.Conversation
	ids          []int64
}

// source is what a reward model reads of the input. It is nil for ids.
func (in input) source() *formatter.Source {
	switch {
	case in.text != nil:
		return &formatter.Source{Text: *in.text}
	case in.conversation != nil:
		return &formatter.Source{Conversation: in.conversation}
	}
	return nil
}

// narrow checks ids that the server itself must read, before the engine sees them or without it.
func (m *servedModel) narrow(ids []int64, field string) ([]int32, error) {
	tokens := make([]int32, len(ids))
	for i, id := range ids {
		if id < 0 || id >= int64(m.info.Vocabulary) {
			return nil, invalid(field, "has the id %d at position %d, outside the vocabulary of 0 to %d", id, i, m.info.Vocabulary-1)
		}
		tokens[i] = int32(id)
	}
	return tokens, nil
}

// maxCallTokens bounds the prompts of one call together, which templates can make far longer than its body.
const maxCallTokens = 4 << 20

// reader turns the inputs of one call into what the model reads.
type reader struct {
	model       *servedModel
	formatter   *formatter.Formatter
	budget      int
	budgetField string
	limit       int // an input of more tokens is refused, unless the budget cuts it to fewer
	tokens      int // read so far
}

func (m *servedModel) uncutReader(limit int) *reader {
	return &reader{model: m, formatter: m.formatter.ForCall(limit), budget: formatter.NoLimit, limit: limit}
}

// newReader cuts inputs to the budget that came in the named field, if there is one.
func (m *servedModel) newReader(budget *int64, field string) (*reader, error) {
	r := m.uncutReader(m.Engine.ReadLimit())
	return r, r.cutTo(budget, field)
}

func (r *reader) cutTo(budget *int64, field string) error {
	if budget == nil {
		return nil
	}
	if *budget < 1 {
		return invalid(field, "must be at least 1, not %d; leave it out to cut nothing", *budget)
	}
	r.budget, r.budgetField = int(min(*budget, formatter.NoLimit)), field
	return nil
}

// read takes an input that came in the named field.
func (r *reader) read(in input, field string) (read formatter.Input, err error) {
	switch {
	case in.text != nil:
		read, err = r.formatter.Text(*in.text, r.budget)
	case in.conversation != nil && r.model.classifies():
		read, err = r.formatter.Transcript(*in.conversation, r.budget)
	case in.conversation != nil:
		read, err = r.formatter.Conversation(*in.conversation, r.budget)
	default:
		var tokens []int32
		if tokens, err = r.model.narrow(in.ids, field); err != nil {
			return read, err
		}
		read, err = r.formatter.Tokens(tokens, r.budget)
	}
	return read, cmp.Or(r.blame(err, field), r.count(read))
}

// readRaw is read for text or ids that are not to be cut.
func (r *reader) readRaw(in input, field string, addSpecial bool) (formatter.Input, error) {
	if in.text == nil || addSpecial {
		return r.read(in, field)
	}
	ids, err := r.model.Engine.Tokenizer().Encode(*in.text, tokenizer.EncodeOptions{Limit: r.limit})
	read := formatter.Input{IDs: ids, Text: *in.text}
	return read, cmp.Or(r.blame(err, field), r.count(read))
}

func (r *reader) count(inputs ...formatter.Input) error {
	for _, in := range inputs {
		r.tokens += len(in.IDs)
	}
	if most := max(maxCallTokens, r.limit); r.tokens > most {
		return newError(codeTooLarge, "the inputs have more than %d tokens together; send fewer at a time", most)
	}
	return nil
}

// blame makes a formatter's error the caller's.
func (r *reader) blame(err error, field string) error {
	_, overBudget := errors.AsType[*formatter.BudgetError](err)
	switch {
	case err == nil:
		return nil
	case overBudget:
		return invalid(r.budgetField, "is too low for %s: %v", field, err)
	case errors.Is(err, tokenizer.ErrTooLong):
		return r.model.Engine.TooLong(engine.Field(field), r.limit)
	case errors.Is(err, formatter.ErrChatTemplate):
		return invalid(field, "can't be scored: %v", err)
	case errors.Is(err, formatter.ErrTooMuchWork):
		return newError(codeTooLarge, "%v; send fewer or shorter inputs", err)
	}
	return invalid(field, "could not be tokenized: %v", err)
}

// tokenName is a token's text, or OpenAI's escaped form if it is only part of a character.
func tokenName(piece []byte) string {
	if utf8.Valid(piece) {
		return string(piece)
	}
	name := []byte("bytes:")
	for _, b := range piece {
		name = fmt.Appendf(name, `\x%02x`, b)
	}
	return string(name)
}
