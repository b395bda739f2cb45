package reasoning

import "slices"

// harmony parses a reply made of messages, each <|start|>HEADER<|message|>BODY<|end|>. The analysis channel is
// reasoning. The other channels are the answer, and so is any text that breaks this grammar.
type harmony struct {
	outputs
	inHeader bool // in a header, or where one may start; tokens are held meanwhile
	header   header
	analysis bool // the body being read is reasoning
	// The answer or the reasoning has text, so its next message starts on a new line.
	answered, reasoned bool
}

// newHarmony starts in the state that the prompt ends in: usually inside a header, or else just after one.
func newHarmony(o outputs, prompt []int32) Parser {
	p := &harmony{outputs: o, inHeader: true}
	tail := prompt[max(0, len(prompt)-maxHeaderBytes):]
	for i, id := range slices.Backward(tail) {
		if id == p.start {
			p.resume(tail[i:])
			break
		}
	}
	return p
}

func (p *harmony) resume(opening []int32) {
	var h header
	for i, id := range opening {
		if id == p.message && i+1 == len(opening) && h.complete() {
			p.inHeader, p.analysis = false, h.channel == analysis
			return
		}
		if !h.add(p.Markers, id) {
			return
		}
	}
	p.header = h
}

func (p *harmony) Push(dst []byte, id int32, mayStop bool) (out []byte, stopped bool) {
	before := len(dst)
	if p.inHeader {
		dst, stopped = p.pushHeader(dst, id, mayStop)
	} else {
		dst, stopped = p.pushBody(dst, id, mayStop)
	}
	p.answered = p.answered || len(dst) > before
	return dst, stopped
}

func (p *harmony) pushBody(dst []byte, id int32, mayStop bool) (out []byte, stopped bool) {
	switch id {
	case p.start, p.channel: // models sometimes omit the <|end|> or the <|start|> before these
		p.inHeader, p.header = true, header{}
		return p.pushHeader(dst, id, mayStop)
	case p.end, p.endReply, p.call:
		p.inHeader, p.header = true, header{}
		if p.analysis {
			return dst, false
		}
	}
	if !p.analysis {
		return p.answer.Push(dst, id, mayStop)
	}
	p.reason(id)
	p.reasoned = true
	return dst, false
}

func (p *harmony) pushHeader(dst []byte, id int32, mayStop bool) (out []byte, stopped bool) {
	switch {
	case id == p.message && p.header.complete():
		return p.open(dst), false
	case p.header.add(p.Markers, id):
		p.held = append(p.held, heldToken{id, mayStop})
		return dst, false
	}
	p.inHeader, p.analysis = false, false
	if dst, stopped = p.release(dst); stopped {
		return dst, true
	}
	return p.pushBody(dst, id, mayStop)
}

// open starts a message's body. It flushes both streams, so that no character or stop word spans two messages.
func (p *harmony) open(dst []byte) []byte {
	p.inHeader, p.analysis, p.held = false, p.header.channel == analysis, p.held[:0]
	before := len(dst)
	dst = p.flush(dst)
	if p.analysis {
		p.thought = p.introduce(p.thought, p.reasoned)
		return dst
	}
	return p.introduce(dst, p.answered || len(dst) > before)
}

// introduce writes a line break if the message follows another, and a tool call's recipient, which its arguments need.
func (p *harmony) introduce(dst []byte, follows bool) []byte {
	if follows {
		dst = append(dst, '\n')
	}
	if p.header.recipient != "" {
		dst = append(append(dst, p.header.recipient...), ": "...)
	}
	return dst
}

// Flush drops an unfinished header. Held tokens without <|start|> or <|channel|> are not one, and go to the answer.
func (p *harmony) Flush(dst []byte) []byte {
	if !slices.ContainsFunc(p.held, func(t heldToken) bool { return t.id == p.start || t.id == p.channel }) {
		dst, _ = p.release(dst)
	}
	return p.flush(dst)
}
