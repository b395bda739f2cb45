package reasoning

import (
	"slices"
	"strings"
)

const (
	analysis       = "analysis"
	recipientMark  = "to="
	maxHeaderBytes = 128
)

// header reads a harmony header, and refuses the first token that can't be part of one, so that
// other text is hardly held back. A header is a run of words, and what leads each says what it may be:
//
//	<|start|>assistant<|channel|>commentary to=functions.weather <|constrain|>json
type header struct {
	lead  lead
	word  string // so far
	bytes int

	channel, recipient string
}

type lead uint8

const (
	nothing lead = iota
	afterStart
	afterChannel
	afterConstrain
	afterSpace
)

func (l lead) words() []string {
	switch l {
	case afterStart:
		return []string{"assistant"}
	case afterChannel:
		return []string{analysis, "commentary", "final"}
	case afterSpace:
		return []string{"", recipientMark, "json", "code"}
	default:
		return []string{""}
	}
}

// add reports whether the header can go on with a token.
func (h *header) add(m *Markers, id int32) bool {
	piece := m.tokenizer.Piece(id)
	if h.bytes += len(piece); h.bytes > maxHeaderBytes || len(piece) == 0 {
		return false
	}
	switch id {
	case m.start:
		return h.lead == nothing && h.next(afterStart)
	case m.channel:
		return h.next(afterChannel)
	case m.constrain:
		return h.channel+h.recipient+h.word != "" && h.next(afterConstrain)
	case m.message, m.end, m.endReply, m.call:
		return false
	}
	for _, b := range piece {
		if !h.addByte(b) {
			return false
		}
	}
	return true
}

func (h *header) addByte(b byte) bool {
	if b == ' ' {
		return h.lead != nothing && (h.word != "" || h.lead == afterConstrain) && h.next(afterSpace)
	}
	h.word += string(rune(b))
	if h.isName() {
		return b > ' ' && b <= '~'
	}
	return slices.ContainsFunc(h.lead.words(), func(word string) bool { return strings.HasPrefix(word, h.word) })
}

// isName tells whether the word is a recipient or a content type, of which there is no list.
func (h *header) isName() bool {
	return h.lead == afterConstrain || h.lead == afterSpace && strings.HasPrefix(h.word, recipientMark)
}

// next ends the word, and reports whether it was whole.
func (h *header) next(l lead) bool {
	if !h.isName() && !slices.Contains(h.lead.words(), h.word) {
		return false
	}
	if h.lead == afterChannel {
		h.channel = h.word
	} else if name, ok := strings.CutPrefix(h.word, recipientMark); ok {
		h.recipient = name
	}
	h.lead, h.word = l, ""
	return true
}

// complete ends the header, and reports whether it was one.
func (h *header) complete() bool { return h.lead != nothing && h.next(nothing) }
