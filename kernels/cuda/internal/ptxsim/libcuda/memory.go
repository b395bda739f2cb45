//go:build sim

package libcuda

import "C"

// footprint is the device memory that an allocation takes: large ones take whole pages of 2 MiB.
func footprint(size int64) int64 {
	unit := int64(512)
	if size > 1<<20 {
		unit = 2 << 20
	}
	return (size + unit - 1) / unit * unit
}

func (c *context) freeBytes() int64 {
	free := host.config.Memory - c.graphBytes()
	for _, size := range c.allocations {
		free -= footprint(size)
	}
	return free
}

// mayAllocate makes the checks that device and pinned memory share.
func mayAllocate(size int64) error {
	if err := forbidDuringCapture("allocating memory"); err != nil {
		return err
	}
	if size <= 0 {
		return invalidValue.errorf("cannot allocate %d bytes", size)
	}
	if fires(&host.faults.OutOfMemoryAt) {
		return outOfMemory.errorf("out of memory, as injected")
	}
	return nil
}

// checkRange says whether the bytes lie in one live allocation.
func (c *context) checkRange(address uint64, size int64) error {
	if size == 0 {
		return nil
	}
	base, held, err := c.memory.Extent(address)
	if err != nil {
		return invalidValue.errorf("%#x is not in this device's memory, or was freed", address)
	}
	if offset := int64(address - base); size < 0 || size > held-offset {
		return invalidValue.errorf("%d bytes at offset %d overrun an allocation of %d", size, offset, held)
	}
	return nil
}

// stale explains an access that was checked when it was queued, and failed when it ran.
func stale(action string, err error) error {
	if err == nil {
		return nil
	}
	return illegalAddress.errorf("%s ran after its device memory was freed: %w", action, err)
}

//export sim_cuMemAlloc_v2
func sim_cuMemAlloc_v2(address *uint64, size int64) int32 {
	return inContext(func(c *context) error {
		if err := mayAllocate(size); err != nil {
			return err
		}
		if free := c.freeBytes(); size > free || footprint(size) > free {
			return outOfMemory.errorf("out of memory: %d bytes asked, %d free", size, free)
		}
		*address = c.memory.Alloc(size)
		c.allocations[*address] = size
		return nil
	})
}

//export sim_cuMemFree_v2
func sim_cuMemFree_v2(address uint64) int32 {
	return inContext(func(c *context) error {
		if err := forbidDuringCapture("freeing memory"); err != nil || address == 0 {
			return err
		}
		if err := c.memory.Free(address); err != nil {
			return failure{invalidValue, err}
		}
		delete(c.allocations, address)
		return nil
	})
}

//export sim_cuMemGetInfo_v2
func sim_cuMemGetInfo_v2(free, total *int64) int32 {
	return inContext(func(c *context) error {
		*free, *total = max(c.freeBytes()-host.config.PageCache, 0), host.config.Memory
		return nil
	})
}

//export sim_cuMemsetD8Async
func sim_cuMemsetD8Async(address uint64, value byte, size int64, handle uintptr) int32 {
	return with(driverStatuses, handle, func(_ *context, s *stream) error {
		if err := s.checkRange(address, size); err != nil {
			return err
		}
		return s.enqueue(func() error { return stale("a fill", s.memory.Fill(address, size, value)) })
	})
}
