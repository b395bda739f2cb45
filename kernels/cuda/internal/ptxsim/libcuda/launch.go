//go:build sim

package libcuda

// #include <malloc.h>
import "C"

import (
	"slices"
	"unsafe"

	"github.com/penstock-llm/penstock/kernels/cuda/internal/ptxsim"
)

const slotBytes = 8

// takeSlots gives a launch's arguments. The driver's interface doesn't say how many there are, but gorgonia
// passes a list from malloc whose entries point at consecutive slots. An empty list looks like a list of one.
// gorgonia frees the list next, and wiping it keeps a later one in that memory from seeming longer than it is.
func takeSlots(list unsafe.Pointer) []uint64 {
	entries := unsafe.Slice((*uintptr)(list), C.malloc_usable_size(list)/slotBytes)
	defer clear(entries)
	count := 1
	for count < len(entries) && entries[count] == entries[0]+uintptr(count*slotBytes) {
		count++
	}
	if entries[0] == 0 {
		return nil
	}
	return slices.Clone(unsafe.Slice(*(**uint64)(list), count))
}

// launch submits a kernel, ours or cuBLASLt's.
func (s *stream) launch(name string, run func(*ptxsim.Counters) error) error {
	if name == host.faults.RefuseKernel {
		return outOfResources.errorf("an injected refusal of %s", name)
	}
	kernel := func() error {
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
	}
	if s.capture != nil {
		return s.capture.record(kernel)
	}
	s.stats.EagerLaunches++
	return s.enqueue(kernel)
}

//export sim_cuLaunchKernel
func sim_cuLaunchKernel(handle uintptr, gridX, gridY, gridZ, blockX, blockY, blockZ, shared uint32,
	streamHandle uintptr, list, _ unsafe.Pointer,
) int32 {
	slots := takeSlots(list)
	return with(driverStatuses, streamHandle, func(_ *context, s *stream) error {
		f, err := find[*function](s.context, handle)
		if err != nil {
			return err
		}
		launch := ptxsim.Launch{
			Grid:        [3]int{int(gridX), int(gridY), int(gridZ)},
			Block:       [3]int{int(blockX), int(blockY), int(blockZ)},
			SharedBytes: int(shared),
			Args:        slots,
			Truncating:  host.config.Truncating,
		}
		if launch.SharedBytes > f.sharedLimit {
			return invalidValue.errorf("%s asks for %d bytes of dynamic shared memory, but its limit is set to %d", f.Name, shared, f.sharedLimit)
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
