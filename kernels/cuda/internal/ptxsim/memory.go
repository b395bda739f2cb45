package ptxsim

import (
	"bytes"
	"fmt"
	"slices"
	"sort"
	"sync/atomic"
)

const (
	pageBytes      = 1 << 16
	allocAlignment = 256
	// gapBytes of unmapped addresses separate allocations, so that an overrun can't land in a neighbour.
	gapBytes = 1 << 24
	// poison is what unwritten bytes hold: a NaN in every floating-point type.
	poison = 0xff
)

// Memory is one device's global memory. Only the pages that were written take host memory, and the rest read as 0xFF.
// Only Read may be called concurrently.
type Memory struct {
	next        uint64
	allocations []*allocation // by address
	uniform     [256]*page    // by the byte that fills them
}

type allocation struct {
	base, size uint64
	pages      []atomic.Pointer[page] // nil for poison
}

type page struct {
	data     []byte
	readOnly bool // it stands for many pages, so it is copied before a write
}

var poisonPage = uniformPage(poison)

func uniformPage(value byte) *page {
	return &page{data: bytes.Repeat([]byte{value}, pageBytes), readOnly: true}
}

// NewMemory makes an empty memory whose addresses lie above base. They are never reused, so that a stale pointer faults.
func NewMemory(base uint64) *Memory {
	return &Memory{next: base + gapBytes}
}

// Alloc returns the address of size new bytes, which is a multiple of 256.
func (m *Memory) Alloc(size int64) uint64 {
	a := &allocation{base: alignUp(m.next, allocAlignment), size: uint64(size)}
	a.pages = make([]atomic.Pointer[page], (a.size+pageBytes-1)/pageBytes)
	m.allocations = append(m.allocations, a)
	m.next = a.base + a.size + gapBytes
	return a.base
}

// Free releases the allocation that starts at address.
func (m *Memory) Free(address uint64) error {
	i := m.below(address)
	if i < 0 || m.allocations[i].base != address {
		return fmt.Errorf("no allocation starts at %#x", address)
	}
	m.allocations = slices.Delete(m.allocations, i, i+1)
	return nil
}

// Extent gives the start and size of the allocation that holds address.
func (m *Memory) Extent(address uint64) (base uint64, size int64, err error) {
	a, err := m.find(address, 1)
	if err != nil {
		return 0, 0, err
	}
	return a.base, int64(a.size), nil
}

// Read fills dst from address.
func (m *Memory) Read(dst []byte, address uint64) error {
	return m.eachPage(address, uint64(len(dst)), func(a *allocation, offset, n uint64) {
		dst = dst[copy(dst[:n], a.readable(offset / pageBytes).data[offset%pageBytes:]):]
	})
}

// Write copies src to address.
func (m *Memory) Write(address uint64, src []byte) error {
	return m.eachPage(address, uint64(len(src)), func(a *allocation, offset, n uint64) {
		src = src[copy(a.writable(offset / pageBytes).data[offset%pageBytes:], src[:n]):]
	})
}

// Fill sets size bytes to value. Whole pages take no host memory.
func (m *Memory) Fill(address uint64, size int64, value byte) error {
	return m.eachPage(address, uint64(size), func(a *allocation, offset, n uint64) {
		if m.uniform[value] == nil {
			m.uniform[value] = uniformPage(value)
		}
		if n == pageBytes {
			a.pages[offset/pageBytes].Store(m.uniform[value])
			return
		}
		copy(a.writable(offset / pageBytes).data[offset%pageBytes:], m.uniform[value].data[:n])
	})
}

// eachPage checks a range, and visits it in pieces that each lie in one page.
func (m *Memory) eachPage(address, size uint64, visit func(a *allocation, offset, n uint64)) error {
	if size == 0 {
		return nil
	}
	a, err := m.find(address, size)
	if err != nil {
		return err
	}
	for offset := address - a.base; size > 0; {
		n := min(size, pageBytes-offset%pageBytes)
		visit(a, offset, n)
		offset, size = offset+n, size-n
	}
	return nil
}

// below gives the index of the last allocation that starts at or below address, or -1.
func (m *Memory) below(address uint64) int {
	return sort.Search(len(m.allocations), func(i int) bool { return m.allocations[i].base > address }) - 1
}

func (m *Memory) find(address, size uint64) (*allocation, error) {
	i := m.below(address)
	if i < 0 {
		return nil, fmt.Errorf("%d bytes at %#x lie below every allocation", size, address)
	}
	a := m.allocations[i]
	if !a.holds(address, size) {
		return nil, fmt.Errorf("%d bytes at %#x are out of bounds: offset %d in the allocation of %d bytes at %#x",
			size, address, address-a.base, a.size, a.base)
	}
	return a, nil
}

func (a *allocation) holds(address, size uint64) bool {
	offset := address - a.base
	return offset <= a.size && size <= a.size-offset
}

func (a *allocation) readable(index uint64) *page {
	if p := a.pages[index].Load(); p != nil {
		return p
	}
	return poisonPage
}

// writable may be called by several blocks at once, and gives them all the same page.
func (a *allocation) writable(index uint64) *page {
	for {
		old := a.pages[index].Load()
		if old != nil && !old.readOnly {
			return old
		}
		size := min(pageBytes, a.size-index*pageBytes)
		own := &page{data: bytes.Clone(a.readable(index).data[:size])}
		if a.pages[index].CompareAndSwap(old, own) {
			return own
		}
	}
}

func alignUp(n, alignment uint64) uint64 { return (n + alignment - 1) / alignment * alignment }
