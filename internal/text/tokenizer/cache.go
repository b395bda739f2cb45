package tokenizer

import (
	"slices"
	"strings"
)

// Cache holds the ids of sentences, for encoding many texts that share most of their sentences. It holds long words
// too, for scripts in which it finds no sentences. The zero value is empty. It is not safe for concurrent use.
type Cache struct{ sentences, words shelf }

type shelf struct {
	ids   map[string][]int32
	bytes int
}

const (
	// maxShelfBytes has room for a few texts that fill a long context.
	maxShelfBytes = 8 << 20
	// A shorter word than leastWordBytes is merged about as fast as it is stored.
	leastWordBytes = 12
)

// keep stores copies, since a slice would keep the whole text alive.
func (s *shelf) keep(text string, ids []int32) {
	const entryBytes = 64
	size := entryBytes + len(text) + 4*len(ids)
	if s.bytes+size > maxShelfBytes {
		return
	}
	if s.ids == nil {
		s.ids = map[string][]int32{}
	}
	s.ids[strings.Clone(text)], s.bytes = slices.Clone(ids), s.bytes+size
}

func (c *Cache) word(text string) (ids []int32, ok bool) {
	if c != nil && len(text) >= leastWordBytes {
		ids, ok = c.words.ids[text]
	}
	return ids, ok
}

func (c *Cache) keepWord(text string, ids []int32) {
	if c != nil && len(text) >= leastWordBytes {
		c.words.keep(text, ids)
	}
}

// withCache wraps add, which then encodes only the sentences that the cache lacks. That is valid only if the text before
// and after a letter followed by space can be tokenized separately.
func (e *encoding) withCache(cache *Cache, space string, add func(segment) error) func(segment) error {
	return func(s segment) error {
		for start := 0; start < len(s.text); {
			sentence := s.slice(start, start+e.bpe.sentenceEnd(s.text[start:], space))
			start += len(sentence.text)
			ids, ok := cache.sentences.ids[sentence.text]
			if err := e.meter.Spend(wordSteps + (len(sentence.text)+len(ids))*copySteps); err != nil {
				return err
			}
			if ok {
				e.ids = append(e.ids, ids...)
				continue
			}
			first := len(e.ids)
			if err := add(sentence); err != nil {
				return err
			}
			cache.sentences.keep(sentence.text, e.ids[first:])
		}
		return e.checkLimit()
	}
}

// sentenceEnd returns the offset of the first space that follows a letter after a full stop or a line break, and that no
// token joins to it. The choice depends only on nearby text, so overlapping texts are divided into the same sentences.
func (m *bpe) sentenceEnd(text, space string) int {
	at := 0
	for at < len(text) && text[at] != '\n' && text[at] != '.' {
		at++
	}
	for at++; at < len(text); at++ {
		if before := text[at-1] | 0x20; before >= 'a' && before <= 'z' && strings.HasPrefix(text[at:], space) && !m.joins[text[at-1]] {
			return at
		}
	}
	return len(text)
}
