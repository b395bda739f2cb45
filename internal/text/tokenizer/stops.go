package tokenizer

import (
	"bytes"
	"slices"
)

// Stops is a set of stop words. It is immutable, so streams can share one. Nil has no words.
type Stops struct{ words []stopWord }

// NewStops prepares words for matching, ignoring empty ones.
func NewStops(words []string) *Stops {
	var stops Stops
	for _, word := range words {
		if word != "" {
			// A word of whole characters can only match, and hold back, whole characters.
			stops.words = append(stops.words, newStopWord(bytes.ToValidUTF8([]byte(word), []byte(replacement))))
		}
	}
	return &stops
}

// With returns a set that has more words, and shares the work done for s.
func (s *Stops) With(words []string) *Stops {
	if len(words) == 0 {
		return s
	}
	return &Stops{slices.Concat(s.words, NewStops(words).words)}
}

// stopWord is matched by the Knuth-Morris-Pratt method, which never looks back at the text.
type stopWord struct {
	text    []byte
	borders []int32 // borders[n] is the length of the longest proper prefix of text[:n] that also ends it
}

func newStopWord(text []byte) stopWord {
	w := stopWord{text: text, borders: make([]int32, len(text)+1)}
	for n := 1; n < len(text); n++ {
		w.borders[n+1] = int32(w.advance(int(w.borders[n]), text[n]))
	}
	return w
}

// advance returns how much of the word is matched after b, given how much was before it.
func (w *stopWord) advance(matched int, b byte) int {
	for matched > 0 && w.text[matched] != b {
		matched = int(w.borders[matched])
	}
	if w.text[matched] == b {
		matched++
	}
	return matched
}

// stopMatcher follows one text through the words.
type stopMatcher struct {
	words   []stopWord
	matched []int // by word; always less than its length
}

func newStopMatcher(stops *Stops) stopMatcher {
	if stops == nil {
		return stopMatcher{}
	}
	return stopMatcher{words: stops.words, matched: make([]int, len(stops.words))}
}

// mentions tells whether any word contains a special token's spelling.
func (m *stopMatcher) mentions(spelling []byte) bool {
	for i := range m.words {
		if bytes.Contains(m.words[i].text, spelling) {
			return true
		}
	}
	return false
}

// scan reads more text, and returns how many bytes at the end of all the text so far must not be
// shown. When a word is found they are that word and what follows it; otherwise they could yet
// start one. The first word to end wins, the longest in a tie, so tokens' boundaries play no part.
//
// A special token's spelling is read only by the words that contain it, and interrupts the others.
func (m *stopMatcher) scan(text []byte, special, mayStop bool) (withhold int, found bool) {
	end, length := len(text), 0 // of the winner
	for i := range m.words {
		w, matched := &m.words[i], m.matched[i]
		if special && !bytes.Contains(w.text, text) {
			m.matched[i] = 0
			continue
		}
		for at, b := range text[:end] {
			if matched = w.advance(matched, b); matched < len(w.text) {
				continue
			}
			if mayStop {
				if at+1 < end || matched > length {
					end, length = at+1, matched
				}
				break
			}
			matched = int(w.borders[matched])
		}
		m.matched[i] = matched
		withhold = max(withhold, matched)
	}
	if length > 0 {
		return len(text) - end + length, true
	}
	return withhold, false
}
