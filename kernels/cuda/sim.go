//go:build cuda && sim

package cuda

import "github.com/penstock-llm/penstock/kernels/cuda/internal/ptxsim/libcuda"

// These let other packages' tests reach the simulator.
type (
	// SimConfig describes a simulated machine.
	SimConfig = libcuda.Config
	// SimStats count what a simulated device did.
	SimStats = libcuda.Stats
)

// Simulate replaces the process's simulated machine until restore is called.
func Simulate(config SimConfig) (restore func()) { return libcuda.Configure(config) }

// TakeSimStats returns what a simulated device has done since the last call.
func TakeSimStats(device int) SimStats { return libcuda.TakeStats(device) }
