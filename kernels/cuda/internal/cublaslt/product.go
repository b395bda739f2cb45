//go:build cuda

package cublaslt

// #include "calls.h"
import "C"

import (
	"errors"
	"fmt"
	"unsafe"

	"gorgonia.org/cu"
)

// Shape describes out[Rows, Outputs] = in[Rows, Inputs] x weights[Outputs, Inputs] transposed, all row-major BF16.
// A stride is the elements from one row to the next. Everything but Rows is a multiple of 16.
type Shape struct {
	Rows, Outputs, Inputs             int
	InStride, WeightStride, OutStride int
	// FP8 makes in and weights E4M3, with no scales. It needs compute capability 8.9.
	FP8 bool
}

// Product is a matrix product of one shape, with its algorithm chosen. Sums are kept in float32.
type Product struct {
	library          *Library
	weights, in, out C.object // layouts
	algorithm        C.algorithm
}

// Prepare gives the product of a shape, which lasts until Close. The first call for a shape may not be made during capture.
func (l *Library) Prepare(shape Shape) (*Product, error) {
	if product, known := l.products[shape]; known {
		return product, nil
	}
	product := &Product{library: l}
	if err := product.prepare(shape); err != nil {
		return nil, errors.Join(fmt.Errorf("product %+v: %w", shape, err), product.release())
	}
	l.products[shape] = product
	return product, nil
}

// prepare states the product in cuBLASLt's terms. It is column-major, and so sees each of our matrices transposed:
// out' = weights x in', where A is weights' and has to be transposed back.
func (p *Product) prepare(s Shape) error {
	if min(s.Rows, s.Outputs, s.Inputs) <= 0 || (s.Outputs|s.Inputs|s.InStride|s.WeightStride|s.OutStride)%16 != 0 {
		return errors.New("sizes must be positive, and widths and strides multiples of 16")
	}
	l := p.library
	layout := func(made *C.object, dataType C.int, rows, width, stride int) error {
		return l.check("describe a matrix",
			C.create_layout(l.createLayout, made, dataType, C.uint64_t(width), C.uint64_t(rows), C.int64_t(stride)))
	}
	inputType := C.int(C.CUDA_R_16BF)
	if s.FP8 {
		inputType = C.CUDA_R_8F_E4M3
	}
	err := errors.Join(
		layout(&p.weights, inputType, s.Outputs, s.Inputs, s.WeightStride),
		layout(&p.in, inputType, s.Rows, s.Inputs, s.InStride),
		layout(&p.out, C.CUDA_R_16BF, s.Rows, s.Outputs, s.OutStride),
	)
	if err != nil {
		return err
	}
	var best C.heuristic_result
	var found C.int
	status := C.get_heuristic(l.heuristic, l.handle, l.operation, p.weights, p.in, p.out, l.preference, &best, &found)
	if err := l.check("choose an algorithm", status); err != nil {
		return err
	}
	if found == 0 {
		return errors.New("cuBLASLt has no algorithm for it")
	}
	p.algorithm = best.algo
	return l.check("use its algorithm", best.state)
}

// Run queues the product on the stream, and may be captured. The matrices are aligned to 16 bytes.
// The workspace has WorkspaceBytes aligned to 256, serves one stream, and must last as long as any graph that uses it.
func (p *Product) Run(stream cu.Stream, out, in, weights, workspace cu.DevicePtr) error {
	l := p.library
	return l.check("multiply", C.matmul(l.matmul, l.handle, l.operation,
		C.uintptr_t(weights), p.weights, C.uintptr_t(in), p.in, C.uintptr_t(out), p.out,
		p.algorithm, C.uintptr_t(workspace), WorkspaceBytes, C.object(uintptr(unsafe.Pointer(stream.C())))))
}

func (p *Product) release() error {
	l := p.library
	return errors.Join(l.release(l.destroyLayout, &p.weights), l.release(l.destroyLayout, &p.in), l.release(l.destroyLayout, &p.out))
}
