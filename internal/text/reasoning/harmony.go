package reasoning

import "slices"

// harmony splits a reply of messages, each <|start|>HEADER<|message|>BODY<|end|>. The analysis
// channel is reasoning. The others are the answer, and so is whatever breaks the grammar.
type harmony struct {
	parts
	inHeader bool // or where one may start; its tokens are held
	header   header
	analysis bool // the body being read is reasoning
	// These have text, so another message starts on a new line.
	answered, reasoned bool
}

// newHarmony starts where the prompt leaves off: in a header as a rule, or just after one.
func newHarmony(p parts, prompt []int32) Parser {
	s := &harmony{parts: p, inHeader: true}
	tail := prompt[max(0, len(prompt)-maxHeaderBytes):]
	for i, id := range slices.Backward(tail) {
		if id == s.start {
			s.resume(tail[i:])
			break
		}
	}
	return s
}

func (s *harmony) resume(opening []int32) {
	var h header
	for i, id := range opening {
		if id == s.message && i+1 == len(opening) && h.complete() {
			s.inHeader, s.analysis = false, h.channel == analysis
			return
		}
		if !h.add(s.Markers, id) {
			return
		}
	}
	s.header = h
}

func (s *harmony) Push(dst []byte, id int32, mayStop bool) (out []byte, stopped bool) {
	before := len(dst)
	if s.inHeader {
		dst, stopped = s.pushHeader(dst, id, mayStop)
	} else {
		dst, stopped = s.pushBody(dst, id, mayStop)
	}
	s.answered = s.answered || len(dst) > before
	return dst, stopped
}

func (s *harmony) pushBody(dst []byte, id int32, mayStop bool) (out []byte, stopped bool) {
	switch id {
	case s.start, s.channel: // models do leave out the markers that should come first
		s.inHeader, s.header = true, header{}
		return s.pushHeader(dst, id, mayStop)
	case s.end, s.endReply, s.call:
		s.inHeader, s.header = true, header{}
		if s.analysis {
			return dst, false
		}
	}
	if !s.analysis {
		return s.answer.Push(dst, id, mayStop)
	}
	s.reason(id)
	s.reasoned = true
	return dst, false
}

func (s *harmony) pushHeader(dst []byte, id int32, mayStop bool) (out []byte, stopped bool) {
	switch {
	case id == s.message && s.header.complete():
		return s.open(dst), false
	case s.header.add(s.Markers, id):
		s.held = append(s.held, heldToken{id, mayStop})
		return dst, false
	}
	s.inHeader, s.analysis = false, false
	if dst, stopped = s.release(dst); stopped {
		return dst, true
	}
	return s.pushBody(dst, id, mayStop)
}

// open starts a body. No character or stop word spans two messages.
func (s *harmony) open(dst []byte) []byte {
	s.inHeader, s.analysis, s.held = false, s.header.channel == analysis, s.held[:0]
	before := len(dst)
	dst = s.flush(dst)
	if s.analysis {
		s.thought = s.introduce(s.thought, s.reasoned)
		return dst
	}
	return s.introduce(dst, s.answered || len(dst) > before)
}

// introduce keeps a call's recipient, without which its arguments would mean nothing.
func (s *harmony) introduce(dst []byte, follows bool) []byte {
	if follows {
		dst = append(dst, '\n')
	}
	if s.header.recipient != "" {
		dst = append(append(dst, s.header.recipient...), ": "...)
	}
	return dst
}

// Flush leaves out a header that was cut short, if a marker shows that it was one.
func (s *harmony) Flush(dst []byte) []byte {
	if !slices.ContainsFunc(s.held, func(t heldToken) bool { return t.id == s.start || t.id == s.channel }) {
		dst, _ = s.release(dst)
	}
	return s.flush(dst)
}

func (s *harmony) TakeReasoning() (text string, tokens int) { return s.take(len(s.thought)) }
