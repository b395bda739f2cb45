package tokenizer

import (
	"slices"
	"strings"
)

// Cache holds the ids of sentences, for encoding many texts that share most of their sentences. The zero value is
// empty. It is not safe for concurrent use.
type Cache struct {
	sentences map[string][]int32
	bytes     int
}

// maxCacheBytes has room for a few texts that fill a long context.
const maxCacheBytes = 8 << 20

// keep stores copies, since a slice would keep the whole text alive.
func (c *Cache) keep(sentence string, ids []int32) {
	const entryBytes = 64
	size := entryBytes + len(sentence) + 4*len(ids)
	if c.bytes+size > maxCacheBytes {
		return
	}
	if c.sentences == nil {
		c.sentences = map[string][]int32{}
	}
	c.sentences[strings.Clone(sentence)], c.bytes = slices.Clone(ids), c.bytes+size
}

// withCache wraps add, which then encodes only the sentences that the cache lacks. That is valid only if the text before
// and after a letter followed by space can be tokenized separately.
func (e *encoding) withCache(cache *Cache, space string, add func(segment) error) func(segment) error {
	return func(s segment) error {
		for start := 0; start < len(s.text); {
			sentence := s.slice(start, start+sentenceEnd(s.text[start:], space))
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

// sentenceEnd returns the offset of the first space that follows a letter after a full stop or a line break. The choice
// depends only on nearby text, so overlapping texts are divided into the same sentences.
func sentenceEnd(text, space string) int {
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
