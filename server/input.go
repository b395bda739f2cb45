package server

import (
	"slices"
	"strings"
	"unicode/utf8"

	"github.com/penstock-llm/penstock/internal/tokenizer"
)

// textOrIDs is a prompt as a caller gave it.
type textOrIDs struct {
	text *string
	ids  []int64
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

// input is a prompt as the model reads it.
type input struct {
	tokenizer *tokenizer.Tokenizer
	raw       *string // nil if the caller gave ids
	tokens    []int32
	cut       int // tokens that were dropped
}

// read turns a prompt that came in the named field into tokens.
func (m *servedModel) read(p textOrIDs, field string, addSpecial bool) (in input, err error) {
	in = input{tokenizer: m.Engine.Tokenizer(), raw: p.text}
	if p.text == nil {
		in.tokens, err = m.narrow(p.ids, field)
		return in, err
	}
	if in.tokens, err = in.tokenizer.Encode(*p.text, tokenizer.EncodeOptions{AddSpecial: addSpecial}); err != nil {
		return in, invalid(field, "could not be tokenized: %v", err)
	}
	return in, nil
}

// truncate drops tokens from the left, after BOS. Text loses whole characters, so it may end up
// a token or two below the limit.
func (in *input) truncate(limit int64) {
	if int64(len(in.tokens)) <= limit {
		return
	}
	from := in.bosLength()
	to := from + len(in.tokens) - int(limit)
	for in.raw != nil && to < len(in.tokens)-1 && !startsCharacter(in.tokenizer.Piece(in.tokens[to])) {
		to++
	}
	in.tokens, in.cut = slices.Delete(in.tokens, from, to), to-from
}

func startsCharacter(piece []byte) bool { return len(piece) == 0 || utf8.RuneStart(piece[0]) }

// bosLength is 1 if the tokens start with BOS, and otherwise 0.
func (in *input) bosLength() int {
	if bos, ok := in.tokenizer.BOS(); ok && len(in.tokens) > 0 && in.tokens[0] == bos {
		return 1
	}
	return 0
}

// text is what the tokens spell, without a BOS that the tokenizer added.
func (in *input) text() string {
	switch {
	case in.raw == nil:
		return in.tokenizer.Decode(in.tokens, tokenizer.DecodeOptions{})
	case in.cut == 0:
		return *in.raw
	}
	// Decode would strip a leading space, which here was in the middle of the text.
	var text strings.Builder
	for _, token := range in.tokens[in.bosLength():] {
		text.Write(in.tokenizer.Piece(token))
	}
	return strings.ToValidUTF8(text.String(), "\uFFFD")
}
