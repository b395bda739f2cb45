package server

import (
	"errors"

	"github.com/penstock-llm/penstock/internal/formatter"
	"github.com/penstock-llm/penstock/internal/tokenizer"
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

// reader turns the inputs of one call into what the model reads.
type reader struct {
	model       *servedModel
	formatter   *formatter.Formatter
	budget      int
	budgetField string
}

// newReader cuts inputs to the limit that came in the named field, if there is one.
func (m *servedModel) newReader(limit *int64, field string) (reader, error) {
	r := reader{model: m, formatter: m.formatter, budget: formatter.NoLimit, budgetField: field}
	if limit == nil {
		return r, nil
	}
	if *limit < 1 {
		return r, invalid(field, "must be at least 1, not %d; leave it out to cut nothing", *limit)
	}
	r.budget = int(min(*limit, formatter.NoLimit))
	return r, nil
}

// read takes an input that came in the named field.
func (r reader) read(in input, field string) (read formatter.Input, err error) {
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
	return read, r.blame(err, field)
}

// blame makes a formatter's error the caller's.
func (r reader) blame(err error, field string) error {
	if err == nil {
		return nil
	}
	if _, ok := errors.AsType[*formatter.BudgetError](err); ok {
		return invalid(r.budgetField, "is too low for %s: %v", field, err)
	}
	return invalid(field, "could not be tokenized: %v", err)
}

// readWhole reads text or ids without cutting them.
func (m *servedModel) readWhole(in input, field string, addSpecial bool) (formatter.Input, error) {
	r := reader{model: m, formatter: m.formatter, budget: formatter.NoLimit}
	if in.text == nil || addSpecial {
		return r.read(in, field)
	}
	ids, err := m.Engine.Tokenizer().Encode(*in.text, tokenizer.EncodeOptions{})
	return formatter.Input{IDs: ids, Text: *in.text}, r.blame(err, field)
}
