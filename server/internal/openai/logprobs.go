package openai

import (
	"bytes"
	"encoding/json/jsontext"
	"slices"
	"strconv"
	"strings"
	"unicode/utf8"

	"github.com/penstock-llm/penstock/internal/engine"
	"github.com/penstock-llm/penstock/internal/params"
	"github.com/penstock-llm/penstock/internal/text/tokenizer"
	"github.com/penstock-llm/penstock/kernels"
	"github.com/penstock-llm/penstock/server/internal/serving"
	"github.com/penstock-llm/penstock/server/internal/wire"
)

// appendList appends a JSON list of some items, and spills as it goes.
func (cw *choiceWriter) appendList(dst []byte, items int, appendItem func(dst []byte, i int) []byte) []byte {
	dst = append(dst, '[')
	for i := 0; i < items && cw.w.Err() == nil; i++ {
		if i > 0 {
			dst = append(dst, ',')
		}
		dst = cw.spill(appendItem(dst, i))
	}
	return append(dst, ']')
}

func (cw *choiceWriter) nameOf(id int32) string { return serving.TokenName(cw.tokenizer.Piece(id)) }

func appendLogprob(dst []byte, logprob float32) []byte {
	return jsontext.AppendFloat(dst, float64(logprob), 32)
}

func (cw *choiceWriter) appendChatLogprobs(dst []byte, tokens []engine.Token) []byte {
	dst = cw.appendList(append(dst, `{"content":`...), len(tokens), func(dst []byte, i int) []byte {
		top := tokens[i].TopLogprobs
		dst = append(cw.appendCandidate(dst, tokens[i].Candidate), `,"top_logprobs":`...)
		dst = cw.appendList(dst, len(top), func(dst []byte, i int) []byte { return append(cw.appendCandidate(dst, top[i]), '}') })
		return append(dst, '}')
	})
	return append(dst, '}')
}

// appendCandidate leaves its object open.
func (cw *choiceWriter) appendCandidate(dst []byte, c kernels.Candidate) []byte {
	piece := cw.tokenizer.Piece(c.Token)
	dst = wire.AppendString(append(dst, `{"token":`...), cw.nameOf(c.Token))
	dst = appendLogprob(append(dst, `,"logprob":`...), c.Logprob)
	return cw.appendList(append(dst, `,"bytes":`...), len(piece), func(dst []byte, i int) []byte {
		return strconv.AppendUint(dst, uint64(piece[i]), 10)
	})
}

// appendCompletionLogprobs has an entry for each token in each of its lists. The first few tokens may be those
// of an echoed prompt, of which the very first has no logprobs.
func (cw *choiceWriter) appendCompletionLogprobs(dst []byte, tokens []engine.Token, echoed int, offset func(i int) int) []byte {
	orNull := func(appendItem func([]byte, *engine.Token) []byte) func([]byte, int) []byte {
		return func(dst []byte, i int) []byte {
			if i == 0 && echoed > 0 {
				return append(dst, "null"...)
			}
			return appendItem(dst, &tokens[i])
		}
	}
	dst = cw.appendList(append(dst, `{"tokens":`...), len(tokens), func(dst []byte, i int) []byte {
		return wire.AppendString(dst, cw.nameOf(tokens[i].Token))
	})
	dst = cw.appendList(append(dst, `,"token_logprobs":`...), len(tokens), orNull(func(dst []byte, token *engine.Token) []byte {
		return appendLogprob(dst, token.Logprob)
	}))
	dst = cw.appendList(append(dst, `,"top_logprobs":`...), len(tokens), orNull(cw.appendAlternatives))
	dst = cw.appendList(append(dst, `,"text_offset":`...), len(tokens), func(dst []byte, i int) []byte {
		return strconv.AppendInt(dst, int64(offset(i)), 10)
	})
	return append(dst, '}')
}

// appendAlternatives has the best first, then the token itself if it is not among them. Of two tokens with
// one name, the likelier has the key.
func (cw *choiceWriter) appendAlternatives(dst []byte, token *engine.Token) []byte {
	names, separator := make([]string, 0, params.MaxTopLogprobs+1), byte('{')
	for _, candidate := range append(slices.Clip(token.TopLogprobs), token.Candidate) {
		if name := cw.nameOf(candidate.Token); !slices.Contains(names, name) {
			dst = appendLogprob(append(wire.AppendString(append(dst, separator), name), ':'), candidate.Logprob)
			names, separator = append(names, name), ','
		}
	}
	return append(dst, '}')
}

// offsets finds where each token of a text starts, in characters.
type offsets struct {
	tokenizer *tokenizer.Tokenizer
	stream    *tokenizer.Stream
	position  int
	// spelled is the rest of a prompt's text which, unlike a reply, spells out special tokens.
	spelled string
	decoded []byte
}

func newOffsets(t *tokenizer.Tokenizer, prompt []int32, start int) *offsets {
	return &offsets{tokenizer: t, stream: t.NewStream(prompt, nil), position: start}
}

// next returns the offset of the next token. Parts of a character share that character's offset.
func (o *offsets) next(id int32) int {
	piece := o.tokenizer.Piece(id)
	whole := len(piece) > 0 && utf8.Valid(piece)
	o.decoded, _ = o.stream.Push(o.decoded[:0], id, false)
	if len(o.decoded) == 0 && whole && strings.HasPrefix(o.spelled, string(piece)) {
		o.decoded = append(o.decoded, piece...)
	}
	o.spelled = o.spelled[min(len(o.decoded), len(o.spelled)):]

	start := o.position
	o.position += utf8.RuneCount(o.decoded)
	if whole && bytes.HasSuffix(o.decoded, piece) { // it may follow a U+FFFD that it released
		return o.position - utf8.RuneCount(piece)
	}
	return start
}
