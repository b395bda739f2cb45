package tokenizer

import (
	"bytes"
	"slices"
	"unicode/utf8"
)

// hidden replaces a special token's bytes in Stream.held, so that release skips them. It never occurs in UTF-8.
const hidden = 0xFF

// Stream decodes one reply as it is generated, and ends it at a stop word. All its output is valid
// UTF-8, and it withholds only an incomplete character and text that could start a stop word.
//
// Special tokens are left out of the text, and stop words pass over them. The exception is a token
// whose whole spelling is in a stop word, such as "</s>" or "<|im_start|>user".
type Stream struct {
	// ShowSpecial makes special tokens text like any other.
	ShowSpecial bool

	tokenizer  *Tokenizer
	characters utf8Decoder
	stops      stopMatcher
	held       []byte // decoded and not yet shown; shorter than the longest stop word between calls
	started    bool   // the prompt or the reply has had a token that is text
	skipping   bool   // newlines are dropped until other text comes
	stopped    bool
}

// NewStream returns a stream of the text that follows prompt. It keeps a leading space that
// decoding the reply alone would drop, and completes a character that the prompt ends inside.
// Stop words are looked for in the reply only.
func (t *Tokenizer) NewStream(prompt []int32, stops *Stops) *Stream {
	s := &Stream{tokenizer: t, stops: newStopMatcher(stops)}
	var tail []byte
	for _, id := range slices.Backward(prompt) {
		if piece, k := t.pieces.get(id); k == kindText || k == kindFallback {
			s.started = true
			if tail = slices.Concat(piece, tail); len(tail) >= utf8.UTFMax {
				break
			}
		}
	}
	s.characters.push(nil, tail)
	s.characters.fromPrompt = true
	return s
}

// SkipNewlines drops the newlines that come next, before they can match a stop word.
func (s *Stream) SkipNewlines() { s.skipping = true }

// Push adds a token, and appends to dst the text that is now safe to show. A stop word counts only
// if mayStop is true for the token that completes it. The text then ends before the word, and
// later calls add nothing.
func (s *Stream) Push(dst []byte, id int32, mayStop bool) (out []byte, stopped bool) {
	piece, k := s.tokenizer.pieces.get(id)
	special := k == kindSpecial && !s.ShowSpecial
	if special {
		piece = bytes.TrimPrefix(piece, []byte(" ")) // a normalized one may have gained a space
	}
	if s.stopped || k == kindAbsent || special && !s.stops.mentions(piece) {
		return dst, s.stopped
	}
	if !special {
		if piece = s.inContext(piece, k); s.skipping {
			piece = bytes.TrimLeft(piece, "\n")
			s.skipping = len(piece) == 0
		}
		dst = s.advance(dst, s.characters.push(s.held, piece), false, mayStop)
		return dst, s.stopped
	}
	if dst = s.advance(dst, s.characters.flush(s.held), false, mayStop); !s.stopped {
		dst = s.advance(dst, append(s.held, piece...), true, mayStop)
	}
	return dst, s.stopped
}

// advance looks for stop words in extended, which is s.held plus new text, and moves what is safe to show to dst.
func (s *Stream) advance(dst, extended []byte, special, mayStop bool) []byte {
	fresh := extended[len(s.held):]
	s.held = extended
	var withhold int
	withhold, s.stopped = s.stops.scan(fresh, special, mayStop)
	if special {
		for i := range fresh {
			fresh[i] = hidden
		}
	}
	return s.release(dst, len(s.held)-withhold)
}

// Flush appends what was being withheld, once the reply or a separate part of it has ended.
func (s *Stream) Flush(dst []byte) []byte {
	if s.stopped {
		return dst
	}
	clear(s.stops.matched)
	return s.characters.flush(s.release(dst, len(s.held)))
}

// inContext trims a piece as the decoder would, if it is the first of the prompt and the reply together.
func (s *Stream) inContext(piece []byte, k kind) []byte {
	if s.started {
		return piece
	}
	s.started = true
	d := &s.tokenizer.decoder
	return bytes.TrimPrefix(d.firstPiece(piece, k), []byte(d.strip))
}

// release moves the first n held bytes to dst.
func (s *Stream) release(dst []byte, n int) []byte {
	for _, b := range s.held[:n] {
		if b != hidden {
			dst = append(dst, b)
		}
	}
	s.held = append(s.held[:0], s.held[n:]...)
	return dst
}
