//go:build sim

package libcuda

// #include <malloc.h>
import "C"

import (
	"encoding/binary"
	"unsafe"

	"github.com/penstock-llm/penstock/internal/ptxsim"
)

const slotBytes = 8

// countArguments finds what the driver's interface doesn't say, from how gorgonia lays a launch out:
// a list from malloc, whose entries point at consecutive slots.
// It frees the list next, and wiping it keeps the next list in that memory from seeming longer than it is.
// An empty list counts as one.
func countArguments(list unsafe.Pointer) (count int) {
	entries := unsafe.Slice((*uintptr)(list), C.malloc_usable_size(list)/slotBytes)
	for count < len(entries) && entries[count] == entries[0]+uintptr(count*slotBytes) {
		count++
	}
	clear(entries[1:])
	return count
}

// arguments cuts each slot to its parameter's size.
func (f *function) arguments(list unsafe.Pointer, count int) ([][]byte, error) {
	if count != max(len(f.Params), 1) {
		return nil, invalidValue.errorf("%s takes %d arguments, but was given %d", f.Name, len(f.Params), count)
	}
	args := make([][]byte, len(f.Params))
	for i, entry := range unsafe.Slice((**uint64)(list), len(args)) {
		slot, size := *entry, f.Params[i].Size
		if size > slotBytes {
			return nil, invalidValue.errorf("%s: argument %d has %d bytes, but gorgonia passes only %d", f.Name, i, size, slotBytes)
		}
		if fitsUnsigned, fitsSigned := slot>>(8*size) == 0, int64(slot)>>(8*size-1) == -1; !fitsUnsigned && !fitsSigned {
			return nil, invalidValue.errorf("%s: argument %d has %d bytes, but was given %#x", f.Name, i, size, slot)
		}
		args[i] = binary.LittleEndian.AppendUint64(nil, slot)[:size]
	}
	return args, nil
}

// launch submits a kernel, ours or cuBLASLt's.
func (s *stream) launch(name string, run func(*ptxsim.Counters) error) error {
	if s.capture == nil {
		s.stats.EagerLaunches++
	}
	return s.submit(repeatable(func() error {
		if fires(&host.faults.FailKernelAt) {
			return launchFailed.errorf("an injected failure of %s", name)
		}
		stats := s.stats.Kernels[name]
		stats.Runs++
		var err error
		if name != host.faults.BreakKernel {
			err = run(&stats.Counters)
		}
		s.stats.Kernels[name] = stats
		return err
	}))
}

//export sim_cuLaunchKernel
func sim_cuLaunchKernel(handle uintptr, gridX, gridY, gridZ, blockX, blockY, blockZ, shared uint32,
	streamHandle uintptr, list, _ unsafe.Pointer,
) int32 {
	count := countArguments(list)
	return onStream(streamHandle, func(s *stream) error {
		f, err := find[*function](s.context, handle)
		if err != nil {
			return err
		}
		launch := ptxsim.Launch{
			Grid:        [3]int{int(gridX), int(gridY), int(gridZ)},
			Block:       [3]int{int(blockX), int(blockY), int(blockZ)},
			SharedBytes: int(shared),
		}
		if launch.SharedBytes > f.sharedLimit {
			return invalidValue.errorf("%s asks for %d bytes of dynamic shared memory, but its limit is set to %d", f.Name, shared, f.sharedLimit)
		}
		if launch.Args, err = f.arguments(list, count); err != nil {
			return err
		}
		if err := f.Check(launch); err != nil {
			return kernelFailure(err)
		}
		return s.launch(f.Name, func(counters *ptxsim.Counters) error {
			if s.objects[handle] == nil {
				return launchFailed.errorf("%s ran after its module was unloaded", f.Name)
			}
			return kernelFailure(f.Run(s.memory, launch, counters))
		})
	})
}
