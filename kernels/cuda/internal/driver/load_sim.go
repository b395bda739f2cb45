//go:build cuda && sim

package driver

import "github.com/penstock-llm/penstock/kernels/cuda/internal/ptxsim/libcuda"

// Load opens the simulator's stand-in for one of NVIDIA's shared libraries.
func Load(file string) (Symbols, error) { return libcuda.Load(file) }
