//go:build sim

package libcuda

// #include <malloc.h>
import "C"

import (
	"encoding/binary"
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
	return unsafe.Slice(*(**uint64)(list), count)
}

// arguments cuts each slot to its parameter's size.
func (f *function) arguments(slots []uint64) ([][]byte, error) {
	if len(slots) < len(f.ParamBytes) || len(slots) > max(len(f.ParamBytes), 1) {
		return nil, invalidValue.errorf("%s takes %d arguments, but was given %d", f.Name, len(f.ParamBytes), len(slots))
	}
	args := make([][]byte, len(f.ParamBytes))
	for i := range args {
		slot, size := slots[i], f.ParamBytes[i]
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
	if name == host.faults.RefuseKernel {
		return outOfResources.errorf("an injected refusal of %s", name)
	}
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
	slots := takeSlots(list)
	return onStream(streamHandle, func(s *stream) error {
		f, err := find[*function](s.context, handle)
		if err != nil {
			return err
		}
		launch := ptxsim.Launch{
			Grid:        [3]int{int(gridX), int(gridY), int(gridZ)},
			Block:       [3]int{int(blockX), int(blockY), int(blockZ)},
			SharedBytes: int(shared),
			Truncating:  host.config.Truncating,
		}
		if launch.SharedBytes > f.sharedLimit {
			return invalidValue.errorf("%s asks for %d bytes of dynamic shared memory, but its limit is set to %d", f.Name, shared, f.sharedLimit)
		}
		if launch.Args, err = f.arguments(slots); err != nil {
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
