package tokenizer

import (
	"slices"
	"strings"
)

// Cache holds the tokens of sentences, for one goroutine that encodes many texts which have most of
// theirs in common. The zero value is empty.
type Cache struct {
	sentences map[string][]int32
	bytes     int
}

// maxCacheBytes has room for a few texts that fill a long context.
const maxCacheBytes = 8 << 20

// keep takes copies, since a slice would hold on to the whole text that it came from.
func (m *Cache) keep(sentence string, ids []int32) {
	const entryBytes = 64
	size := entryBytes + len(sentence) + 4*len(ids)
	if m.bytes+size > maxCacheBytes {
		return
	}
	if m.sentences == nil {
		m.sentences = map[string][]int32{}
	}
	m.sentences[strings.Clone(sentence)], m.bytes = slices.Clone(ids), m.bytes+size
}

// remembering gives add only the sentences that the cache lacks. No token may join a letter to the
// space after it, nor depend on what lies across that seam.
func (e *encoding) remembering(cache *Cache, space string, add func(segment) error) func(segment) error {
	return func(s segment) error {
		for start := 0; start < len(s.text); {
			sentence := s.slice(start, start+nextSeam(s.text[start:], space))
			start += len(sentence.text)
			if ids, ok := cache.sentences[sentence.text]; ok {
				e.ids = append(e.ids, ids...)
				continue
			}
			first := len(e.ids)
			if err := add(sentence); err != nil {
				return err
			}
			cache.keep(sentence.text, e.ids[first:])
		}
		return e.checkLimit()
	}
}

// nextSeam finds the first letter and space after a line or a sentence has ended. That depends only
// on the text nearby, so texts that overlap are cut alike.
func nextSeam(text, space string) int {
	at := 0
	for at < len(text) && text[at] != '\n' && text[at] != '.' {
		at++
	}
	for at++; at < len(text); at++ {
		if before := text[at-1] | 0x20; before >= 'a' && before <= 'z' && strings.HasPrefix(text[at:], space) {
			return at
		}
	}
	return len(text)
}
