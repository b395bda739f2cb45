//go:build sim

package libcuda

import "C"

import (
	"hash/crc32"
	"slices"
	"syscall"
	"unsafe"

	"github.com/penstock-llm/penstock/kernels/cuda/internal/ptxsim"
)

// pinnedBuffer is host memory that copies may use. It is a mapping of its own, so touching it once freed crashes.
type pinnedBuffer struct {
	data    []byte
	pending []transfer // queued, and not yet run
}

// transfer is the bytes of a pinned buffer that one asynchronous copy uses.
type transfer struct{ start, end int }

func (t transfer) overlaps(other transfer) bool { return t.start < other.end && other.start < t.end }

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
	t, data := transfer{offset, offset + int(size)}, b.data[offset:][:size]
	if slices.ContainsFunc(b.pending, t.overlaps) {
		return invalidValue.errorf("bytes %d to %d of a pinned buffer are in use by an earlier copy", t.start, t.end)
	}
	b.pending = append(b.pending, t)
	if toHost {
		ptxsim.Poison(data) // a GPU could write them at any moment, so the host may not read them
	}
	checksum := crc32.ChecksumIEEE(data)
	return s.enqueue(func() error {
		b.pending = slices.DeleteFunc(b.pending, t.overlaps)
		if crc32.ChecksumIEEE(data) != checksum {
			return launchFailed.errorf("a pinned buffer was reused before the copy of its bytes %d to %d had run", t.start, t.end)
		}
		if toHost {
			s.stats.BytesToHost += size
			return stale("a copy", s.memory.Read(data, address))
		}
		s.stats.BytesToDevice += size
		return stale("a copy", s.memory.Write(address, data))
	})
}

//export sim_cuMemcpyHtoDAsync_v2
func sim_cuMemcpyHtoDAsync_v2(to uint64, from uintptr, size int64, handle uintptr) int32 {
	return with(driverStatuses, handle, func(_ *context, s *stream) error { return s.copyPinned(from, to, size, false) })
}

//export sim_cuMemcpyDtoHAsync_v2
func sim_cuMemcpyDtoHAsync_v2(to uintptr, from uint64, size int64, handle uintptr) int32 {
	return with(driverStatuses, handle, func(_ *context, s *stream) error { return s.copyPinned(to, from, size, true) })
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
		ptxsim.Poison(data)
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
		return syscall.Munmap(b.data)
	})
}
