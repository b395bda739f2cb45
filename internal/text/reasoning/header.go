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

// header parses a harmony header. It rejects the first token that can't be part of one, so that ordinary text is held
// back only briefly. A header is a series of words, and the marker or space before a word decides what it may be:
//
//	<|start|>assistant<|channel|>commentary to=functions.weather <|constrain|>json
type header struct {
	position position
	word     string // the current word, so far
	bytes    int

	channel, recipient string
}

type position uint8

const (
	outside position = iota
	afterStart
	afterChannel
	afterConstrain
	afterSpace
)

// wordsAt are the words that each position allows, besides a name.
var wordsAt = [...][]string{
	outside:        {""},
	afterStart:     {"assistant"},
	afterChannel:   {analysis, "commentary", "final"},
	afterConstrain: {""},
	afterSpace:     {"", recipientMark, "json", "code"},
}

// add reads a token, and reports whether the header is still valid.
func (h *header) add(m *Markers, id int32) bool {
	piece := m.tokenizer.Piece(id)
	if h.bytes += len(piece); h.bytes > maxHeaderBytes || len(piece) == 0 {
		return false
	}
	switch id {
	case m.start:
		return h.position == outside && h.next(afterStart)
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
		return h.position != outside && (h.word != "" || h.position == afterConstrain) && h.next(afterSpace)
	}
	h.word += string(rune(b))
	if h.isName() {
		return b > ' ' && b <= '~'
	}
	return slices.ContainsFunc(wordsAt[h.position], func(word string) bool { return strings.HasPrefix(word, h.word) })
}

// isName reports whether the word is a recipient or a content type, either of which may be any name.
func (h *header) isName() bool {
	return h.position == afterConstrain || h.position == afterSpace && strings.HasPrefix(h.word, recipientMark)
}

// next ends the current word and moves to position p. It reports whether the word was a valid, complete one.
func (h *header) next(p position) bool {
	if !h.isName() && !slices.Contains(wordsAt[h.position], h.word) {
		return false
	}
	if h.position == afterChannel {
		h.channel = h.word
	} else if name, ok := strings.CutPrefix(h.word, recipientMark); ok {
		h.recipient = name
	}
	h.position, h.word = p, ""
	return true
}

// complete ends the header, and reports whether it was valid.
func (h *header) complete() bool { return h.position != outside && h.next(outside) }
