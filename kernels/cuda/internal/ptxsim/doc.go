// Package ptxsim runs PTX kernels on the CPU, for tests. Package libcuda puts it behind the driver's API:
// `make build-sim` builds a server on it, and the PTXSIM_* variables of libcuda/config.go shape its GPUs.
//
// It is stricter than hardware. A warp runs until the next barrier before another gets a turn, blocks run
// out of order, and registers and memory start as NaN. Mistakes that a GPU would punish only sometimes, such
// as a missing barrier, are a [Fault]. Its tests run CUTLASS's kernels, which are known to be right on
// hardware, so it can't share our misreading of a fragment's layout.
//
// It says nothing about time, and does not model ptxas, races or weak ordering in global memory, the payloads
// of NaNs, or the last bits of approximate instructions. [Launch.Truncating] has not been compared with hardware.
//
// To add an instruction, add a rule to the table in the file for its kind, op_*.go.
//
// With its [Counters], package cuda's tests bound a step's cost in every weight format. Up to 64 rows, decoding
//   - loads each weight once, a group's shared KV once for 64 queries to a KV head, and no KV before a window;
//   - loads those 16 bytes at a time, without bank conflicts, and loads only the chosen experts;
//   - is one graph launch and one wait, with 9 kernels to a layer, or 10 with int8 inputs, and 3 more for experts;
//   - reads a row's logits once if greedy, twice with top-k up to 1024 or only min-p, and otherwise five times.
//     Bias or penalties add two reads and a copy.
//
// The other traffic goes to buffers that fit the L2 cache. On 132 multiprocessors, with prompts of 1376 tokens, a
// 4-bit layer of Mistral-Nemo moves these MiB for one group of 7 rows, and for nine: weights 138; KV 6.5 and 58;
// matmul inputs 65 and 260; split-K sums 4 and 45; attention's partials 3 and 13.
package ptxsim
