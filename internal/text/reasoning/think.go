package reasoning

import (
	"bytes"
	"slices"
)

// maxBlankTokens is how many may come before <think>.
const maxBlankTokens = 4

// think splits a reply that starts with <think>REASONING</think>, less the newlines around
// REASONING and before the answer. Anywhere else those tokens are text.
type think struct {
	parts
	phase phase
}

type phase uint8

const (
	undecided phase = iota
	thinking
	answering
)

func newThink(p parts, prompt []int32) Parser {
	s := &think{parts: p}
	begun := false // the turn has text, which the reply continues
	for _, id := range slices.Backward(prompt) {
		switch {
		case id == s.endThink: // thinking is turned off, or over
			return nil
		case id == s.think && begun:
			s.phase = thinking
			return s
		case id == s.think:
			s.open()
			return s
		case s.tokenizer.IsControl(id):
			return s
		}
		begun = begun || !s.blank(id)
	}
	return s
}

func (s *think) blank(id int32) bool { return len(bytes.TrimSpace(s.tokenizer.Piece(id))) == 0 }

func (s *think) open() {
	s.phase, s.held = thinking, nil
	s.reasoning.SkipNewlines()
}

func (s *think) Push(dst []byte, id int32, mayStop bool) (out []byte, stopped bool) {
	switch {
	case s.phase == answering:
		return s.answer.Push(dst, id, mayStop)
	case s.phase == thinking && id == s.endThink:
		s.phase, s.thought = answering, bytes.TrimRight(s.reasoning.Flush(s.thought), "\n")
		s.answer.SkipNewlines()
	case s.phase == thinking:
		s.reason(id)
	case id == s.think:
		s.open()
	default:
		if s.held = append(s.held, heldToken{id, mayStop}); !s.blank(id) || len(s.held) > maxBlankTokens {
			s.phase = answering
			return s.release(dst)
		}
	}
	return dst, false
}

func (s *think) Flush(dst []byte) []byte {
	s.phase = answering
	dst, _ = s.release(dst)
	return s.flush(dst)
}

func (s *think) TakeReasoning() (text string, tokens int) {
	if s.phase == thinking { // newlines wait, in case </think> is next
		return s.take(len(bytes.TrimRight(s.thought, "\n")))
	}
	return s.take(len(s.thought))
}
