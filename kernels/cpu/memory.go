package cpu

import (
	"errors"
	"fmt"
	"runtime"
	"unsafe"

	"golang.org/x/sys/unix"
)

const (
	cacheLine = 64
	hugePage  = 2 << 20
	// Small allocations share a mapping, so that they share its huge pages.
	mappingSize = 64 << 20
	// adviseHugePages is MADV_HUGEPAGE, which package unix has only on Linux.
	adviseHugePages = 0xe
)

// arena hands out zeroed memory outside Go's heap, so that the collector doesn't count it when it
// decides how far the heap may grow. Memory becomes resident only once it is touched.
type arena struct {
	mappings [][]byte
	free     []byte
}

// allocate returns size bytes that start on a cache line. It is safe to read two lines past their end.
func (a *arena) allocate(size int) ([]byte, error) {
	padded := roundUp(size, cacheLine)
	if padded+2*cacheLine > len(a.free) {
		mapping, err := unix.Mmap(-1, 0, max(padded, mappingSize)+2*hugePage, unix.PROT_READ|unix.PROT_WRITE, unix.MAP_PRIVATE|unix.MAP_ANON)
		if err != nil {
			return nil, fmt.Errorf("the system refused %d MiB of memory: %w", ceilDiv(size, 1<<20), err)
		}
		if runtime.GOOS == "linux" { // huge pages are optional, but cut the TLB misses of streaming the weights
			_ = unix.Madvise(mapping, adviseHugePages)
		}
		a.mappings = append(a.mappings, mapping)
		a.free = mapping[-uintptr(unsafe.Pointer(&mapping[0]))%hugePage:]
	}
	memory := a.free[:size:size]
	a.free = a.free[padded:]
	return memory, nil
}

func (a *arena) unmap() (err error) {
	for _, mapping := range a.mappings {
		err = errors.Join(err, unix.Munmap(mapping))
	}
	*a = arena{}
	return err
}

// scratch is memory that each operation uses afresh.
type scratch struct {
	arena  arena
	memory []byte
}

// take returns at least size bytes, which are not cleared.
func (s *scratch) take(size int) (memory []byte, err error) {
	if size > len(s.memory) {
		s.memory = nil
		if err := s.arena.unmap(); err != nil {
			return nil, err
		}
		s.memory, err = s.arena.allocate(max(2*size, mappingSize))
	}
	return s.memory, err
}

// view reinterprets memory as a slice of T.
func view[T any](memory []byte) []T {
	return unsafe.Slice(start[T](memory), len(memory)/int(unsafe.Sizeof(*new(T))))
}

// carve cuts a slice of n items off the front of memory, and leaves the rest aligned to a cache line.
func carve[T any](memory *[]byte, n int) []T {
	size := n * int(unsafe.Sizeof(*new(T)))
	items := view[T]((*memory)[:size])
	*memory = (*memory)[roundUp(size, cacheLine):]
	return items
}

func start[T any](memory []byte) *T { return (*T)(unsafe.Pointer(unsafe.SliceData(memory))) }
