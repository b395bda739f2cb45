package cpu

// #include "jobs.h"
import "C"

import (
	"unsafe"

	"github.com/penstock-llm/penstock/kernels"
)

// storage holds a buffer's rows as float32.
type storage struct {
	values []float32
	stride int
}

// strideFor is an odd number of cache lines, so that a column of rows spreads over the cache's sets.
func strideFor(width int) int { return (ceilDiv(4*width, cacheLine) | 1) * cacheLine / 4 }

func (b *backend) NewBuffer(spec kernels.BufferSpec) (kernels.Buffer, error) {
	stride := strideFor(spec.Width)
	memory, err := b.working.allocate(4 * spec.Rows * stride)
	if err != nil {
		return kernels.Buffer{}, err
	}
	return kernels.Buffer{Storage: &storage{view[float32](memory), stride}, Rows: spec.Rows, Width: spec.Width}, nil
}

// Row is the memory of a buffer's row. A wrapper may use it to round activations between operations.
func Row(buffer kernels.Buffer, i int) []float32 {
	s := buffer.Storage.(*storage)
	return s.values[buffer.Slice(i, i+1).First*s.stride:][:buffer.Width]
}

// describe converts a buffer for C, which does not check its shape.
func describe(buffer kernels.Buffer, rows, width int) C.buffer {
	expect(buffer.Rows == rows && buffer.Width == width, "a buffer has the wrong shape")
	if rows == 0 {
		return C.buffer{}
	}
	return C.buffer{
		data:   (*C.float)(unsafe.Pointer(&Row(buffer, 0)[0])),
		stride: C.size_t(buffer.Storage.(*storage).stride),
		rows:   C.int(rows),
		width:  C.int(width),
	}
}

// expect turns a caller's bug into a Go panic, which can be recovered, before it can crash in C.
func expect(condition bool, message string) {
	if !condition {
		panic("cpu: " + message)
	}
}
