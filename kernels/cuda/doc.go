// Package cuda is the backend for NVIDIA GPUs of compute capability 8.0 and later. It needs the build
// tag cuda and the kernels that `make kernels` compiles from device/, and at run time only the driver.
// With the tag sim too, it runs on the simulator in internal/ptxsim.
//
// An operation runs nothing: it records launches (runner.go), and may fuse its work into the launch
// before it (fusion.go). All that varies between batches is uploaded as data (upload.go), so a decode
// step's launches depend only on its padded size, and are replayed as a CUDA graph (graph.go).
// Attention is planned on the host, in KV splits (plan.go). An encoder runs the same kernels, over
// scratch pages that each layer overwrites (attention.go); its steps are never padded or replayed.
//
// A matmul's shape, input type (arithmetic.go) and range of rows make a problem. A method runs it: one
// of our tiles with some split-K slices, or a cuBLASLt algorithm (method.go). The tuner traces a model's
// problems (trace.go), and times and checks each method (trial.go); without it, fixed rules choose.
//
// To add a weight format, write its struct in device/weights.cuh, a linear_*.cu and a kernel in pack.cu,
// and list it in arithmetic.go, tiles.go, matrix.go and kernels.go.
package cuda
