// Package cpu is the backend for the host's processor. Go lays out memory and cuts each operation
// into tasks (jobs.h), and C kernels run them on a pool of threads (pool.c).
//
// The kernels, op_*.h, are written once over the vector layer of vector.h. Each isa_*.c defines that
// layer for one instruction set, and compiles its own copy of them; AVX-512 BF16 and AMX only replace
// a few of AVX-512's. No row's arithmetic depends on the other rows or on the number of threads, so
// one set gives the same bits however work is batched.
//
// Weights are packed at load into panels, in the order in which a matmul reads them. Floats and FP8
// are widened in registers and multiplied in float32. For int8, 4-bit and MXFP4 weights the inputs are
// quantized to 8 bits in chunks, and each chunk's sum is an exact integer. AMX gives the same bits for
// those as AVX-512 does. It multiplies BF16 weights as they are, by inputs cut into two BF16 parts, or
// rounded to one if the matrix asks for [kernels.InBF16], which AVX-512 BF16 also offers.
//
// attend.h cuts attention into pieces, and each op_attend_*.h multiplies them for one kind of KV cache:
// 16-bit integers on x86, BF16 where the set has it and the runner allows it, and otherwise F16 or FP8.
// An encoder has no cache: op_attend_encoder.h reads its rows as they lie, and multiplies 16-bit integers on x86
// and float32 elsewhere. There a row's arithmetic depends on its whole input, and on no other.
//
// isa.go takes the first set, in a fixed order, that the processor has and that passes the check of check.go.
// To add an instruction set, write an isa_*.c, and list it in jobs.h and isa.go. To add a weight
// format, lay it out in load.go, pack it in op_pack.h and multiply it in op_linear.h.
//
// The tests compare every set that the machine has with package ref, and `make integration-cpu` runs the
// other architecture's under qemu, which has no AVX-512. The NEON kernels have run only emulated.
// `make test-stand-ins` runs AMX, AVX-512 BF16 and AVX-VNNI with AVX-512 standing in for their instructions.
// `go test -run '^$' -bench .` reports each operation's GB/s and GOPS.
package cpu
