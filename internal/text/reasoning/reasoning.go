// Package reasoning takes a chat reply apart, as it is generated, into the model's reasoning and
// its answer. It goes by token ids, so text that only spells a marker stays text.
package reasoning

import (
	"slices"

	"github.com/penstock-llm/penstock/internal/text/tokenizer"
)

// Format is how a model marks its reasoning.
type Format uint8

// The formats that a tokenizer's added tokens give away.
const (
	None    Format = iota
	Harmony        // gpt-oss's channels
	Think          // <think> and </think>, as in Qwen3
)

const absent = -1

// Markers are a tokenizer's tokens for its format.
type Markers struct {
	Format Format

	tokenizer                               *tokenizer.Tokenizer
	start, channel, constrain, message, end int32
	endReply, call                          int32
	think, endThink                         int32
}

// Find looks the markers up by their spellings.
func Find(t *tokenizer.Tokenizer) *Markers {
	id := func(spelling string) int32 {
		if id, ok := t.AddedToken(spelling); ok {
			return id
		}
		return absent
	}
	m := &Markers{
		tokenizer: t,
		start:     id("<|start|>"), channel: id("<|channel|>"), constrain: id("<|constrain|>"), message: id("<|message|>"),
		end: id("<|end|>"), endReply: id("<|return|>"), call: id("<|call|>"),
		think: id("<think>"), endThink: id("</think>"),
	}
	switch {
	case min(m.start, m.channel, m.message, m.end) != absent:
		m.Format = Harmony
	case min(m.think, m.endThink) != absent:
		m.Format = Think
	}
	return m
}

// EndTokens corrects, in place, those that a model's files declare. In harmony <|end|> only
// separates messages, and a checkpoint may list only one of the two that end a reply.
func (m *Markers) EndTokens(declared []int32) []int32 {
	if m.Format != Harmony {
		return declared
	}
	return slices.DeleteFunc(append(declared, m.endReply, m.call), func(id int32) bool { return id == m.end || id == absent })
}

// Parser stands in for the [tokenizer.Stream] of one reply. Push and Flush give only the answer,
// so only that can meet a stop word.
type Parser interface {
	Push(dst []byte, id int32, mayStop bool) (out []byte, stopped bool)
	Flush(dst []byte) []byte
	// TakeReasoning gives the text that is new since the last call, and the tokens that were read as such.
	TakeReasoning() (text string, tokens int)
}

// NewParser wraps the stream that follows a chat prompt. It is nil if the reply can have no reasoning.
func (m *Markers) NewParser(prompt []int32, answer *tokenizer.Stream) Parser {
	switch m.Format {
	case Harmony:
		return newHarmony(m.newParts(prompt, answer), prompt)
	case Think:
		return newThink(m.newParts(prompt, answer), prompt)
	default:
		return nil
	}
}

// parts is what both formats' parsers keep.
type parts struct {
	*Markers
	answer, reasoning *tokenizer.Stream
	// held are tokens whose part is not known yet.
	held []heldToken
	// thought and its count of tokens have not been taken yet.
	thought       []byte
	thoughtTokens int
}

type heldToken struct {
	id      int32
	mayStop bool
}

func (m *Markers) newParts(prompt []int32, answer *tokenizer.Stream) parts {
	reasoning := m.tokenizer.NewStream(prompt, nil)
	reasoning.ShowSpecial = answer.ShowSpecial
	return parts{Markers: m, answer: answer, reasoning: reasoning}
}

func (p *parts) reason(id int32) {
	p.thought, _ = p.reasoning.Push(p.thought, id, false)
	p.thoughtTokens++
}

// release gives the held tokens to the answer.
func (p *parts) release(dst []byte) (out []byte, stopped bool) {
	for _, token := range p.held {
		dst, stopped = p.answer.Push(dst, token.id, token.mayStop)
	}
	p.held = p.held[:0]
	return dst, stopped
}

func (p *parts) flush(dst []byte) []byte {
	p.thought = p.reasoning.Flush(p.thought)
	return p.answer.Flush(dst)
}

// take is TakeReasoning for the first n bytes.
func (p *parts) take(n int) (text string, tokens int) {
	text, tokens = string(p.thought[:n]), p.thoughtTokens
	p.thought, p.thoughtTokens = append(p.thought[:0], p.thought[n:]...), 0
	return text, tokens
}
