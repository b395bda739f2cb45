package reasoning

import (
	"bytes"
	"slices"
)

// maxBlankTokens is how many tokens of white space may come before <think>.
const maxBlankTokens = 4

// think parses a reply that starts with <think>REASONING</think>. It drops the newlines around REASONING and before the
// answer. Anywhere else in a reply, the two tags are text.
type think struct {
	outputs
	phase phase
}

type phase uint8

const (
	undecided phase = iota
	thinking
	answering
)

// newThink reads the prompt's last turn backwards, to find whether the reply starts inside the reasoning.
func newThink(o outputs, prompt []int32) Parser {
	p := &think{outputs: o}
	begun := false // the turn has text, which the reply continues
	for _, id := range slices.Backward(prompt) {
		switch {
		case id == p.endThink: // thinking is turned off, or over
			return nil
		case id == p.think && begun:
			p.phase = thinking
			return p
		case id == p.think:
			p.open()
			return p
		case p.tokenizer.IsControl(id):
			return p
		}
		begun = begun || !p.blank(id)
	}
	return p
}

func (p *think) blank(id int32) bool { return len(bytes.TrimSpace(p.tokenizer.Piece(id))) == 0 }

func (p *think) open() {
	p.phase, p.held = thinking, nil
	p.reasoning.SkipNewlines()
}

func (p *think) Push(dst []byte, id int32, mayStop bool) (out []byte, stopped bool) {
	switch {
	case p.phase == answering:
		return p.answer.Push(dst, id, mayStop)
	case p.phase == thinking && id == p.endThink:
		p.phase, p.thought = answering, bytes.TrimRight(p.reasoning.Flush(p.thought), "\n")
		p.answer.SkipNewlines()
	case p.phase == thinking:
		p.reason(id)
	case id == p.think:
		p.open()
	default:
		if p.held = append(p.held, heldToken{id, mayStop}); !p.blank(id) || len(p.held) > maxBlankTokens {
			p.phase = answering
			return p.release(dst)
		}
	}
	return dst, false
}

func (p *think) Flush(dst []byte) []byte {
	p.phase = answering
	dst, _ = p.release(dst)
	return p.flush(dst)
}

func (p *think) TakeReasoning() (text string, tokens int) {
	if p.phase == thinking { // hold back trailing newlines, in case </think> comes next
		return p.take(len(bytes.TrimRight(p.thought, "\n")))
	}
	return p.take(len(p.thought))
}
