package tokenizer

import (
	"slices"
	"unicode/utf8"
)

// word is a linked list of symbols being merged. A heap picks each merge, so that a word of n
// characters takes n log n steps.
type word struct {
	spelling   []byte
	characters []int32 // the ids that merging starts from
	symbols    []symbol
	queue      mergeQueue
}

type symbol struct {
	id             int32
	previous, next int32 // positions; -1 and len(symbols) at the ends
	merge          merge // with the next symbol; its rank is noRank if there is none
}

const noRank = -1

func (w *word) reset(text string, byteLevel bool) {
	w.spelling, w.characters = slices.Grow(w.spelling[:0], 2*len(text)), slices.Grow(w.characters[:0], len(text))
	if !byteLevel {
		w.spelling = append(w.spelling, text...)
		return
	}
	spelling := w.spelling
	for i := range len(text) {
		if letter := byteToLetter(text[i]); letter < utf8.RuneSelf {
			spelling = append(spelling, text[i])
		} else { // in two bytes, as every other letter is
			spelling = append(spelling, 0xC0|byte(letter>>6), 0x80|byte(letter&0x3F))
		}
	}
	w.spelling = spelling
}

// add appends a character, unless id is noToken.
func (w *word) add(id int32) {
	if id != noToken {
		w.characters = append(w.characters, id)
	}
}

// mergeAll applies merges, the lowest rank and then the leftmost first, until none is left.
func (w *word) mergeAll(characters []int32, merges map[pair]merge) {
	end := int32(len(characters))
	w.symbols = slices.Grow(w.symbols[:0], len(characters))
	for at := range end {
		w.symbols = append(w.symbols, symbol{id: characters[at], previous: at - 1, next: at + 1})
	}
	for at := range end {
		w.findMerge(at, merges)
	}
	for len(w.queue) > 0 {
		rank, at := w.queue.pop()
		left := &w.symbols[at]
		if left.merge.rank != rank {
			continue // one of the pair has merged since this was queued
		}
		right := &w.symbols[left.next]
		right.merge.rank = noRank
		left.id, left.next = left.merge.id, right.next
		if left.next < end {
			w.symbols[left.next].previous = at
		}
		w.findMerge(at, merges)
		if left.previous >= 0 {
			w.findMerge(left.previous, merges)
		}
	}
}

func (w *word) findMerge(at int32, merges map[pair]merge) {
	s := &w.symbols[at]
	s.merge.rank = noRank
	if int(s.next) == len(w.symbols) {
		return
	}
	if m, ok := merges[pair{s.id, w.symbols[s.next].id}]; ok {
		s.merge = m
		w.queue.push(m.rank, at)
	}
}

// mergeQueue is a binary min-heap of ranks, each with a position in its low half. container/heap
// would allocate for every entry.
type mergeQueue []uint64

func (q *mergeQueue) push(rank, at int32) {
	entry := uint64(rank)<<32 | uint64(at)
	heap := append(*q, entry)
	i := len(heap) - 1
	for ; i > 0 && heap[(i-1)/2] > entry; i = (i - 1) / 2 {
		heap[i] = heap[(i-1)/2]
	}
	heap[i] = entry
	*q = heap
}

func (q *mergeQueue) pop() (rank, at int32) {
	heap := *q
	n := len(heap) - 1
	top, last := heap[0], heap[n]
	i := 0
	for child := 1; child < n; child = 2*i + 1 {
		if heap[child+1] < heap[child] { // at worst this is last itself, which ends the loop
			child++
		}
		if last <= heap[child] {
			break
		}
		heap[i] = heap[child]
		i = child
	}
	heap[i] = last
	*q = heap[:n]
	return int32(top >> 32), int32(uint32(top))
}
