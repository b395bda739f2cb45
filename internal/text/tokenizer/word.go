package tokenizer

import (
	"fmt"
	"math/bits"
	"slices"
	"unicode/utf8"

	"github.com/penstock-llm/penstock/internal/text/meter"
)

// word is a model's scratch space. For BPE it is a linked list of symbols being merged. A heap picks each merge, so that
// a word of n characters takes n log n steps.
type word struct {
	meter   *meter.Meter
	cache   *Cache // may be nil
	control idSet  // WordPiece and Unigram pass over these tokens, which their vocabularies list like any other
	lattice lattice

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

// begin pays for a word.
func (w *word) begin(text string) error {
	return w.meter.Spend(wordSteps + max(len(text)-firstWindow, 0)*longWordSteps)
}

func (w *word) reset(text string, byteLevel bool) {
	w.spelling, w.characters = slices.Grow(w.spelling[:0], 2*len(text)), slices.Grow(w.characters[:0], len(text))
	if !byteLevel {
		w.spelling = append(w.spelling, text...)
		return
	}
	spelling := w.spelling
	for i := range len(text) {
		if char := byteToChar(text[i]); char < utf8.RuneSelf {
			spelling = append(spelling, text[i])
		} else { // the rest of the alphabet takes two bytes of UTF-8
			spelling = append(spelling, 0xC0|byte(char>>6), 0x80|byte(char&0x3F))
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

const (
	// firstWindow is how many characters of a long word are merged at a time. Real vocabularies need no more.
	firstWindow = 4096
	lastWindow  = 16 * firstWindow
	// longWordSteps is paid in advance for each byte past the first window, which bounds the memory that a word takes.
	longWordSteps = 60
)

var errWindow = meter.LimitError(fmt.Sprintf("a token depends on more than the limit of %d characters after it", lastWindow))

// appendMerged appends the tokens of w.characters, and may stop once there are more than limit ids.
func (w *word) appendMerged(ids []int32, merges map[pair]merge, window, limit int) ([]int32, error) {
	for ; window <= lastWindow; window *= 4 {
		if merged, ok := w.appendByWindows(ids, merges, window, limit); ok || w.meter.Err() != nil {
			return merged, w.meter.Err()
		}
	}
	return nil, errWindow
}

// appendByWindows merges a word one window at a time, so that a huge word takes linear time and little memory.
//
// A series of tokens is the BPE of a word if each pair of neighbours is the BPE of the pair's own characters. So the
// windows overlap: each starts at a token that the previous window found about three quarters of the way in. If the
// new window finds that token too, the two results join correctly. If not, the window is too small, and ok is false.
func (w *word) appendByWindows(ids []int32, merges map[pair]merge, window, limit int) (_ []int32, ok bool) {
	var previous []int32
	overlap := int32(noToken)
	for rest := w.characters; len(rest) > 0 && len(ids) <= limit; {
		characters := rest[:min(window, len(rest))]
		steps := len(characters) * copySteps
		if !slices.Equal(characters, previous) { // a run of one character is merged only once
			steps += w.mergeAll(characters, merges)
		}
		if w.meter.Spend(steps) != nil || overlap != noToken && w.symbols[0].id != overlap {
			return nil, false
		}
		at, last := 0, len(characters) == len(rest)
		for at < len(characters) && (last || int(w.symbols[at].next) < window-window/4) {
			ids, at = append(ids, w.symbols[at].id), int(w.symbols[at].next)
		}
		if last {
			break
		}
		if at == 0 {
			return nil, false
		}
		previous, overlap, rest = characters, w.symbols[at].id, rest[at:]
	}
	return ids, true
}

// mergeAll applies merges, the lowest rank and then the leftmost first, until none is left. It returns the steps that it took.
func (w *word) mergeAll(characters []int32, merges map[pair]merge) (steps int) {
	const levelSteps = 8 // of the heap
	steps = len(characters) * 2 * lookupSteps
	end := int32(len(characters))
	w.symbols = slices.Grow(w.symbols[:0], len(characters))
	for at := range end {
		w.symbols = append(w.symbols, symbol{id: characters[at], previous: at - 1, next: at + 1})
	}
	for at := range end {
		w.findMerge(at, merges)
	}
	for len(w.queue) > 0 {
		steps += levelSteps * bits.Len(uint(len(w.queue)))
		rank, at := w.queue.pop()
		left := &w.symbols[at]
		if left.merge.rank != rank {
			continue // one of the pair has merged since this was queued
		}
		steps += 3 * lookupSteps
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
	return steps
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

// mergeQueue is a binary min-heap whose entries are rank<<32 | position. container/heap would allocate for each entry.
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
		if heap[child+1] < heap[child] { // child+1 may be n, which holds last; the loop then ends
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
