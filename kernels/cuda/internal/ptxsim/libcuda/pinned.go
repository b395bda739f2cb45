//go:build sim

package libcuda

import "C"

import (
	"hash/crc32"
	"slices"
	"syscall"
	"unsafe"
)

// pinnedBuffer is host memory that copies may use. It is a mapping of its own, so touching it once freed crashes.
type pinnedBuffer struct {
	data    []byte      // nil once freed
	pending []*transfer // queued, and not yet run
}

// transfer is one asynchronous copy's use of a pinned buffer.
type transfer struct {
	start, end int
	toHost     bool
	checksum   uint32 // of the source of a copy to the device, as the host left it
}

func (t *transfer) overlaps(other *transfer) bool { return t.start < other.end && other.start < t.end }

func (b *pinnedBuffer) bytes(t *transfer) []byte { return b.data[t.start:t.end] }

func (b *pinnedBuffer) checksum(t *transfer) uint32 { return crc32.ChecksumIEEE(b.bytes(t)) }

func (b *pinnedBuffer) free() error {
	data := b.data
	b.data = nil
	return syscall.Munmap(data)
}

// poison fills memory with what is a NaN in every floating-point type.
func poison(data []byte) {
	for filled := copy(data, "\xff"); filled < len(data); {
		filled += copy(data[filled:], data[:filled])
	}
}

// begin notes a copy as it is queued.
func (b *pinnedBuffer) begin(t *transfer) {
	b.pending = append(b.pending, t)
	if t.toHost {
		b.spoil(t)
	} else {
		t.checksum = b.checksum(t)
	}
}

// spoil poisons the destination of a pending copy: a GPU could write it at any moment, so the host may not read it.
func (b *pinnedBuffer) spoil(t *transfer) {
	if !slices.ContainsFunc(b.pending, func(other *transfer) bool { return !other.toHost && other.overlaps(t) }) {
		poison(b.bytes(t))
	}
}

// finish notes that a copy has run. What it wrote is a fair change to the source of a later one.
func (b *pinnedBuffer) finish(t *transfer) {
	b.pending = slices.DeleteFunc(b.pending, func(other *transfer) bool { return other == t })
	for _, other := range b.pending {
		switch {
		case !other.overlaps(t):
		case other.toHost:
			b.spoil(other)
		case t.toHost:
			other.checksum = b.checksum(other)
		}
	}
}

// findPinned gives the buffer that holds a range of host memory, and the range's offset in it.
func (c *context) findPinned(start, size uintptr) (*pinnedBuffer, int, error) {
	for _, b := range c.pinned {
		offset := start - uintptr(unsafe.Pointer(&b.data[0]))
		if held := uintptr(len(b.data)); offset < held && size <= held-offset {
			return b, int(offset), nil
		}
	}
	return nil, 0, invalidValue.errorf("%d bytes of host memory at %#x are not pinned in this context", size, start)
}

// copyPinned queues a copy between pinned and device memory.
func (s *stream) copyPinned(hostAddress uintptr, address uint64, size int64, toHost bool) error {
	if err := s.checkRange(address, size); err != nil || size == 0 {
		return err
	}
	b, offset, err := s.findPinned(hostAddress, uintptr(size))
	if err != nil {
		return err
	}
	return s.submit(func() task {
		if b.data == nil {
			return func() error { return illegalAddress.errorf("a graph's copy ran after its pinned buffer was freed") }
		}
		t := &transfer{start: offset, end: offset + int(size), toHost: toHost}
		b.begin(t)
		return func() error {
			defer b.finish(t)
			if toHost {
				s.stats.BytesToHost += size
				return stale("a copy", s.memory.Read(b.bytes(t), address))
			}
			if b.checksum(t) != t.checksum {
				return launchFailed.errorf("a pinned buffer was reused before the copy of its bytes %d to %d had run", t.start, t.end)
			}
			s.stats.BytesToDevice += size
			return stale("a copy", s.memory.Write(address, b.bytes(t)))
		}
	})
}

//export sim_cuMemcpyHtoDAsync_v2
func sim_cuMemcpyHtoDAsync_v2(to uint64, from uintptr, size int64, handle uintptr) int32 {
	return onStream(handle, func(s *stream) error { return s.copyPinned(from, to, size, false) })
}

//export sim_cuMemcpyDtoHAsync_v2
func sim_cuMemcpyDtoHAsync_v2(to uintptr, from uint64, size int64, handle uintptr) int32 {
	return onStream(handle, func(s *stream) error { return s.copyPinned(to, from, size, true) })
}

//export sim_cuMemHostAlloc
func sim_cuMemHostAlloc(start *uintptr, size int64, _ uint32) int32 {
	return inContext(func(c *context) error {
		if err := mayAllocate(size); err != nil {
			return err
		}
		data, err := syscall.Mmap(-1, 0, int(size), syscall.PROT_READ|syscall.PROT_WRITE, syscall.MAP_ANON|syscall.MAP_PRIVATE)
		if err != nil {
			return failure{outOfMemory, err}
		}
		poison(data)
		c.pinned = append(c.pinned, &pinnedBuffer{data: data})
		*start = uintptr(unsafe.Pointer(&data[0]))
		return nil
	})
}

//export sim_cuMemFreeHost
func sim_cuMemFreeHost(start uintptr) int32 {
	return inContext(func(c *context) error {
		if err := forbidDuringCapture("freeing memory"); err != nil {
			return err
		}
		b, offset, err := c.findPinned(start, 1)
		if err != nil || offset != 0 {
			return invalidValue.errorf("no pinned buffer of this context starts at %#x", start)
		}
		if len(b.pending) > 0 {
			return invalidValue.errorf("a pinned buffer was freed before its copy had run")
		}
		c.pinned = slices.DeleteFunc(c.pinned, func(other *pinnedBuffer) bool { return other == b })
		return b.free()
	})
}
