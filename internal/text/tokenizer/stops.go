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
			// A valid word matches only whole characters, so the stream never holds back part of one.
			stops.words = append(stops.words, newStopWord(bytes.ToValidUTF8([]byte(word), []byte(replacement))))
		}
	}
	return &stops
}

// With returns the words of s and more, without preparing those of s again.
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

// advance returns how many bytes of the word are matched after reading b, given how many were before.
func (w *stopWord) advance(matched int, b byte) int {
	for matched > 0 && w.text[matched] != b {
		matched = int(w.borders[matched])
	}
	if w.text[matched] == b {
		matched++
	}
	return matched
}

// stopMatcher looks for the stop words in one reply.
type stopMatcher struct {
	words   []stopWord
	matched []int // how many bytes of each word are matched; always less than the word's length
}

func newStopMatcher(stops *Stops) stopMatcher {
	if stops == nil {
		return stopMatcher{}
	}
	return stopMatcher{words: stops.words, matched: make([]int, len(stops.words))}
}

// mentions reports whether any word contains a special token's spelling.
func (m *stopMatcher) mentions(spelling []byte) bool {
	return slices.ContainsFunc(m.words, func(w stopWord) bool { return bytes.Contains(w.text, spelling) })
}

// scan reads more of the reply, and returns how many bytes at the reply's end to withhold. If a stop word is found, they
// are that word and what follows it; otherwise they are what could still start one. The word that ends first wins, and
// the longest in a tie, so the result doesn't depend on where tokens divide the text.
//
// If special is true, text is a special token's spelling. It resets every word that doesn't contain that spelling.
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
