// Package reasoning separates a chat reply, as it is generated, into the model's reasoning and its answer. It matches
// token ids, so ordinary tokens that spell a marker stay text.
//
// [Find] detects a tokenizer's format, and [Markers.NewParser] returns a parser for one reply: think.go's for <think>
// tags, or harmony.go's for gpt-oss's channels, whose message headers header.go reads.
package reasoning

import (
	"slices"

	"github.com/penstock-llm/penstock/internal/text/tokenizer"
)

// Format is how a model marks its reasoning.
type Format uint8

// The formats, which are detected from a tokenizer's added tokens.
const (
	None    Format = iota
	Harmony        // gpt-oss's channels
	Think          // <think> and </think>, as in Qwen3
)

const absent = -1

// Markers are the tokens that delimit reasoning.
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

// EndTokens corrects the end tokens that a model's files declare, and may overwrite declared. In harmony, <|end|> only
// separates messages, while both <|return|> and <|call|> end a reply, though a checkpoint may list only one.
func (m *Markers) EndTokens(declared []int32) []int32 {
	if m.Format != Harmony {
		return declared
	}
	return slices.DeleteFunc(append(declared, m.endReply, m.call), func(id int32) bool { return id == m.end || id == absent })
}

// OpensAnswer is true of the marker that ends reasoning, or a message's header.
func (m *Markers) OpensAnswer(id int32) bool {
	return m.Format == Think && id == m.endThink || m.Format == Harmony && id == m.message
}

// Parser replaces the [tokenizer.Stream] of one reply. Push and Flush return only the answer, so stop words never match
// in the reasoning.
type Parser interface {
	Push(dst []byte, id int32, mayStop bool) (out []byte, stopped bool)
	Flush(dst []byte) []byte
	// TakeReasoning returns the reasoning since the last call, and its number of tokens.
	TakeReasoning() (text string, tokens int)
}

// NewParser wraps answer, the stream that follows a chat prompt. It returns nil if the reply can have no reasoning.
func (m *Markers) NewParser(prompt []int32, answer *tokenizer.Stream) Parser {
	if m.Format == None {
		return nil
	}
	o := outputs{Markers: m, answer: answer, reasoning: m.tokenizer.NewStream(prompt, nil)}
	o.reasoning.ShowSpecial = answer.ShowSpecial
	if m.Format == Harmony {
		return newHarmony(o, prompt)
	}
	return newThink(o, prompt)
}

// outputs are the two streams that a parser sends tokens to.
type outputs struct {
	*Markers
	answer, reasoning *tokenizer.Stream
	// held are tokens that wait until it is known whether they belong to the answer.
	held []heldToken
	// thought is the reasoning that TakeReasoning has yet to return, and thoughtTokens counts its tokens.
	thought       []byte
	thoughtTokens int
}

type heldToken struct {
	id      int32
	mayStop bool
}

func (o *outputs) reason(id int32) {
	o.thought, _ = o.reasoning.Push(o.thought, id, false)
	o.thoughtTokens++
}

// release gives the held tokens to the answer.
func (o *outputs) release(dst []byte) (out []byte, stopped bool) {
	for _, token := range o.held {
		dst, stopped = o.answer.Push(dst, token.id, token.mayStop)
	}
	o.held = o.held[:0]
	return dst, stopped
}

func (o *outputs) flush(dst []byte) []byte {
	o.thought = o.reasoning.Flush(o.thought)
	return o.answer.Flush(dst)
}

func (o *outputs) TakeReasoning() (text string, tokens int) {
	text, tokens = string(o.thought), o.thoughtTokens
	o.thought, o.thoughtTokens = o.thought[:0], 0
	return text, tokens
}
