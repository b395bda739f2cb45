//go:build sim

package libcuda

import (
	"fmt"
	"maps"
	"slices"

	"github.com/penstock-llm/penstock/kernels/cuda/internal/ptxsim"
)

// MatmulKernel is the name under which cuBLASLt's matmuls count as kernels.
const MatmulKernel = "cublasLtMatmul"

// Stats count what a device did. Kernels and copies count when they run, which is when something waits for them.
type Stats struct {
	Kernels       map[string]KernelStats
	EagerLaunches int // kernels queued outside any graph
	GraphLaunches int
	Captures      int
	Waits         int // on a stream, an event or the context

	BytesToDevice, BytesToHost int64
}

// KernelStats add up the runs of one kernel, eager or in a graph.
type KernelStats struct {
	Runs int
	ptxsim.Counters
}

// Total adds up all the kernels.
func (s Stats) Total() KernelStats {
	var total KernelStats
	for _, kernel := range s.Kernels {
		total.Runs += kernel.Runs
		total.Add(&kernel.Counters)
	}
	return total
}

// TakeStats gives what a device has done since the last call.
func TakeStats(device int) Stats {
	mu.Lock()
	defer mu.Unlock()
	d := host.devices[device]
	taken := d.stats
	d.stats = Stats{Kernels: map[string]KernelStats{}}
	return taken
}

// Allocations gives the size of each live allocation on a device, by address.
func Allocations(device int) map[uint64]int64 {
	mu.Lock()
	defer mu.Unlock()
	if c := host.devices[device].primary; c != nil {
		return maps.Clone(c.allocations)
	}
	return nil
}

// Live lists what has been made on a device and not given back: its context, handles, memory and pinned buffers.
// What went only because its context was released stays listed, unless the context had failed and so refused to free it.
func Live(device int) []string {
	mu.Lock()
	defer mu.Unlock()
	d := host.devices[device]
	live := slices.Clone(d.leaked)
	if d.primary != nil {
		live = append(append(live, "context"), d.primary.holdings()...)
	}
	slices.Sort(live)
	return live
}

func (c *context) holdings() []string {
	var held []string
	for _, object := range c.objects {
		if _, partOfModule := object.(*function); !partOfModule {
			held = append(held, kindOf(object))
		}
	}
	for _, size := range c.allocations {
		held = append(held, fmt.Sprintf("%d bytes of device memory", size))
	}
	for _, buffer := range c.pinned {
		held = append(held, fmt.Sprintf("%d bytes of pinned memory", len(buffer.data)))
	}
	return held
}
