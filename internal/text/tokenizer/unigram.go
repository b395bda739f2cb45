package tokenizer

import (
	"errors"
	"fmt"
	"slices"
	"unicode/utf8"
)

// unigram is SentencePiece's model. It divides a word into the tokens whose scores have the highest sum.
type unigram struct {
	trie
	scores       []float64 // by id
	sizes        []uint16  // by id: the bytes of its spelling
	unknown      int32     // or noToken
	unknownScore float64
	fallback     [256]int32
}

// unknownCharacter stands in a lattice for a character that no token spells.
const unknownCharacter = noToken - 1

func newUnigram(s modelSpec) (*unigram, error) {
	const unknownPenalty = 10
	tokens, err := newTrie(s.Vocab)
	if err != nil {
		return nil, err
	}
	m := &unigram{
		trie: tokens, scores: s.Vocab.scores, sizes: make([]uint16, len(s.Vocab.scores)),
		unknown: noToken, unknownScore: slices.Min(s.Vocab.scores) - unknownPenalty, fallback: s.fallbackTokens(),
	}
	for id, spelling := range s.Vocab.spellings {
		m.sizes[id] = uint16(len(spelling))
	}
	if s.UnknownID != nil {
		if m.unknown = *s.UnknownID; m.unknown < 0 || int(m.unknown) >= len(m.scores) {
			return nil, damaged(fmt.Errorf("the unk_id %d is not among the vocab's %d tokens", m.unknown, len(m.scores)))
		}
	}
	return m, nil
}

// lattice holds the best division of each start of a word, by the start's length in bytes.
type lattice struct {
	last []int32   // its last token, unknownCharacter, or noToken if it has no division yet
	sums []float64 // its score. Only recent ones are needed, so they go round, which keeps a long word small.
}

const latticeSums = 2 * maxTokenBytes

func (l *lattice) reset(bytes int) {
	sums := min(bytes+1, latticeSums)
	l.last, l.sums = slices.Grow(l.last[:0], bytes+1)[:bytes+1], slices.Grow(l.sums[:0], sums)[:sums]
	for i := range l.last {
		l.last[i] = noToken
	}
	l.sums[0] = 0
}

// offer proposes a division of the first end bytes. Of equals, the earlier one stays.
func (l *lattice) offer(end int, id int32, sum float64) {
	if best := &l.sums[uint(end)%latticeSums]; l.last[end] == noToken || sum > *best {
		l.last[end], *best = id, sum
	}
}

// appendWords ignores the limit, since no token is certain before the word's end.
func (m *unigram) appendWords(ids []int32, text string, w *word, _ int) ([]int32, error) {
	if err := w.begin(text); err != nil {
		return nil, err
	}
	w.lattice.reset(len(text))
	for at := range text {
		if err := w.meter.Spend(m.extend(&w.lattice, text, at, w.control) * trieSteps); err != nil {
			return nil, err
		}
	}
	return m.appendBest(ids, text, w.lattice.last)
}

// extend offers each token that can follow text[:at], and returns how many bytes it read.
func (m *unigram) extend(l *lattice, text string, at int, control idSet) int {
	_, size := utf8.DecodeRuneInString(text[at:])
	sum, known, end := l.sums[uint(at)%latticeSums], false, at
	for node := int32(0); node != noNode && end < len(text); {
		node = m.child(node, text[end])
		if end++; node == noNode {
			break
		}
		if id := m.tokens[node]; id != noToken && !control.has(id) {
			l.offer(end, id, sum+m.scores[id])
			known = known || end == at+size
		}
	}
	if !known {
		l.offer(at+size, unknownCharacter, sum+m.unknownScore)
	}
	return end - at
}

// appendBest reads the best division from its end. A run of unknown characters is taken as one.
func (m *unigram) appendBest(ids []int32, text string, last []int32) (_ []int32, err error) {
	first := len(ids)
	for at := len(text); at > 0 && err == nil; {
		if id := last[at]; id != unknownCharacter {
			ids, at = append(ids, id), at-int(m.sizes[id])
			continue
		}
		end := at
		for last[at] == unknownCharacter {
			_, size := utf8.DecodeLastRuneInString(text[:at])
			at -= size
		}
		ids, err = m.appendUnknown(ids, text[at:end])
	}
	slices.Reverse(ids[first:])
	return ids, err
}

// appendUnknown appends the bytes of run, last first, or the unknown token if one of them has no token.
func (m *unigram) appendUnknown(ids []int32, run string) ([]int32, error) {
	start := len(ids)
	for i := len(run) - 1; i >= 0 && m.fallback[run[i]] != noToken; i-- {
		ids = append(ids, m.fallback[run[i]])
	}
	switch {
	case len(ids)-start == len(run):
		return ids, nil
	case m.unknown == noToken:
		return ids, errors.New("the text has a character that the vocabulary lacks, and the tokenizer has no unk_id")
	}
	return append(ids[:start], m.unknown), nil
}
