// Package kvcache accounts for the pages of a KV cache: which are free, who shares them, and which
// still hold a prefix worth finding again. It knows integers only; the pages are on a device.
//
// A sequence holds its pages in a table, a []int32 whose entry i covers the positions from
// i×PageSize. A Pool is not safe for concurrent use.
package kvcache

import (
	"fmt"
	"hash/maphash"
	"slices"
)

// OutOfPagesError reports that more pages were needed than were free.
type OutOfPagesError struct{ Needed, Free, Total int }

func (e *OutOfPagesError) Error() string {
	return fmt.Sprintf("out of KV cache pages: %d needed, %d free, %d in total", e.Needed, e.Free, e.Total)
}

// Copy is a copy-on-write: the device must fill page To from page From. The zero Copy is none.
type Copy struct{ From, To int32 }

// Pool hands out pages. Every operation takes constant time for each page that it touches.
type Pool struct {
	total, pageSize int

	// pages has a record for each page that was ever used. Such a page is in exactly one state:
	// referenced by tables, empty, or cached.
	pages  []page
	empty  []int32
	cached lru

	index  map[uint64]int32 // from a prefix's hash to the page that ends it
	hash   func(parent uint64, tokens []int32) uint64
	lastID uint64
}

type page struct {
	references int
	// prefix is the one that this page ends, and zero unless the page is in the index.
	prefix   Prefix
	parentID uint64
	owner    Owner
	tokens   []int32
}

// New returns a pool of free pages, of pageSize tokens each. Both numbers are positive.
func New(pages, pageSize int) *Pool {
	records := min(pages, 1<<18) // room for any usual pool's, so that taking a page allocates nothing
	return &Pool{
		pages:    make([]page, 0, records),
		empty:    make([]int32, 0, records),
		total:    pages,
		pageSize: pageSize,
		cached:   newLRU(records),
		index:    map[uint64]int32{},
		hash:     chainedHash(maphash.MakeSeed()),
	}
}

// Used counts the pages that tables hold.
func (p *Pool) Used() int { return len(p.pages) - len(p.empty) - p.cached.length }

// Cached counts the pages that no table holds, but that [Pool.Match] can still find.
func (p *Pool) Cached() int { return p.cached.length }

// Free counts the pages that can be had, the cached ones included.
func (p *Pool) Free() int { return p.total - p.Used() }

// Missing counts the free pages that [Pool.Extend] would take.
func (p *Pool) Missing(table []int32, from, to int) int {
	if from >= to {
		return 0
	}
	missing := max(0, (to+p.pageSize-1)/p.pageSize-len(table))
	if p.IsShared(table, from/p.pageSize) {
		missing++
	}
	return missing
}

// Extend makes the positions from to to writable, in a table that holds those before them, and
// returns the table. If from lies in a page that others share, the table gets a copy of that page.
// With too few free pages it changes nothing, and the error is an [*OutOfPagesError].
func (p *Pool) Extend(table []int32, from, to int) (extended []int32, copied Copy, err error) {
	missing := p.Missing(table, from, to)
	if missing == 0 {
		return table, Copy{}, nil
	}
	if missing > p.Free() {
		return table, Copy{}, &OutOfPagesError{Needed: missing, Free: p.Free(), Total: p.total}
	}
	if last := from / p.pageSize; p.IsShared(table, last) {
		copied = Copy{From: table[last], To: p.allocate()}
		table[last] = copied.To
		p.pages[copied.From].references--
	}
	for len(table)*p.pageSize < to {
		table = append(table, p.allocate())
	}
	return table, copied, nil
}

// Share appends the pages of from to table, as one more holder of each.
func (p *Pool) Share(table, from []int32) []int32 {
	for _, id := range from {
		p.pages[id].references++
	}
	return append(table, from...)
}

// Release gives up pages. It goes from the last to the first, so that a prefix is evicted from its
// tail, and what is left of it can still be found.
func (p *Pool) Release(table []int32) {
	for _, id := range slices.Backward(table) {
		page := &p.pages[id]
		page.references--
		switch {
		case page.references > 0:
		case page.references < 0:
			panic("kvcache: a page was released twice")
		case page.prefix != Prefix{}:
			p.cached.push(id)
		default:
			p.empty = append(p.empty, id)
		}
	}
}

// Discard releases a table, and takes the owner's own pages in it out of the cache. One that a step
// in flight still holds is empty once that releases it.
func (p *Pool) Discard(table []int32, owner Owner) {
	for _, id := range table {
		if owner != Nobody && p.pages[id].owner == owner {
			p.forget(id)
		}
	}
	p.Release(table)
}

// IsShared reports whether table has an entry i, whose page another table holds too.
func (p *Pool) IsShared(table []int32, i int) bool {
	return i < len(table) && p.pages[table[i]].references > 1
}

// allocate prefers a page that was used before to a new one, since resident memory follows the
// pages touched, and evicts only when there is neither.
func (p *Pool) allocate() int32 {
	if len(p.empty) == 0 {
		if len(p.pages) < p.total {
			p.pages = append(p.pages, page{references: 1})
			p.cached.addPage()
			return int32(len(p.pages) - 1)
		}
		p.forget(p.cached.oldest())
	}
	id := p.empty[len(p.empty)-1]
	p.empty = p.empty[:len(p.empty)-1]
	p.pages[id].references = 1
	return id
}
