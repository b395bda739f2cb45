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
	phase    phase
	newlines int // that end the reasoning so far; they are held back, in case </think> comes next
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
	for i, id := range slices.Backward(prompt) {
		switch {
		case id == p.endThink: // thinking is turned off, or over
			return nil
		case id == p.think && p.hasText(prompt[i+1:]): // which the reply continues
			p.phase = thinking
			return p
		case id == p.think:
			p.open()
			return p
		case p.tokenizer.IsControl(id):
			return p
		}
	}
	return p
}

// hasText takes a long run of white space for text, which bounds its work.
func (p *think) hasText(ids []int32) bool {
	const mostBlank = 64
	return len(ids) > mostBlank || slices.ContainsFunc(ids, func(id int32) bool { return !p.blank(id) })
}

func (p *think) blank(id int32) bool { return len(bytes.TrimSpace(p.tokenizer.Piece(id))) == 0 }

func (p *think) open() {
	p.phase, p.held = thinking, nil
	p.reasoning.SkipNewlines()
}

func (p *think) Push(dst []byte, id int32, mayStop bool) (out []byte, stopped bool) {
	switch before := len(p.thought); {
	case p.phase == answering:
		return p.answer.Push(dst, id, mayStop)
	case p.phase == thinking && id == p.endThink:
		p.thought = p.reasoning.Flush(p.thought)
		p.holdNewlines(before)
		p.phase, p.newlines = answering, 0
		p.answer.SkipNewlines()
	case p.phase == thinking:
		p.reason(id)
		p.holdNewlines(before)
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
	p.releaseNewlines(len(p.thought))
	dst, _ = p.release(dst)
	return p.flush(dst)
}

// holdNewlines counts the newlines at the end of the thought in place of keeping them, so that a long run of them
// costs no more for each token than a short one. before is the thought's length before its latest text.
func (p *think) holdNewlines(before int) {
	end := before + len(bytes.TrimRight(p.thought[before:], "\n"))
	trailing := len(p.thought) - end
	if p.thought = p.thought[:end]; end > before {
		p.releaseNewlines(before)
	}
	p.newlines += trailing
}

func (p *think) releaseNewlines(at int) {
	p.thought, p.newlines = slices.Insert(p.thought, at, bytes.Repeat([]byte("\n"), p.newlines)...), 0
}
