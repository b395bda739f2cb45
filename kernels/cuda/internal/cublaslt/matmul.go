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
// Outputs and Inputs are multiples of 16.
type Shape struct {
	Rows, Outputs, Inputs int
	// FP8 makes in and weights E4M3, with no scales and with fast accumulation. It needs compute capability 8.9.
	FP8 bool
}

// Matmul is a shape with its algorithm chosen, ready to run.
type Matmul struct {
	description
	library   *Library
	algorithm C.algorithm
}

type request struct {
	Shape
	Choice
}

// Prepare gives the matmul of a shape, which lasts until Close. The first call with its arguments may not be made
// during capture. If the error is an [ErrNoAlgorithm], later calls give it again without asking the library.
func (l *Library) Prepare(shape Shape, choice Choice) (*Matmul, error) {
	if matmul, known := l.matmuls[request{shape, choice}]; known {
		return matmul, nil
	}
	matmul, err := l.prepare(shape, choice)
	if err != nil {
		return nil, fmt.Errorf("product %+v: %w", shape, err)
	}
	l.matmuls[request{shape, choice}] = matmul
	return matmul, nil
}

func (l *Library) prepare(shape Shape, choice Choice) (*Matmul, error) {
	if none := l.listings[shape].none; none != nil {
		return nil, none
	}
	d, err := l.describe(shape)
	if err != nil {
		return nil, err
	}
	algorithm, err := l.choose(shape, d, choice)
	return &Matmul{d, l, algorithm}, err
}

// description is a shape in cuBLASLt's terms. It is column-major, and so sees each of our matrices transposed:
// out' = weights x in', where A is weights' and has to be transposed back.
type description struct {
	operation        C.object // the Library's
	weights, in, out C.object // layouts
}

func (l *Library) describe(s Shape) (description, error) {
	if min(s.Rows, s.Outputs, s.Inputs) <= 0 || (s.Outputs|s.Inputs)%16 != 0 {
		return description{}, errors.New("sizes must be positive, and widths multiples of 16")
	}
	layout := func(made *C.object, dataType C.int, rows, width int) error {
		status := C.create_layout(l.createLayout, made, dataType, C.uint64_t(width), C.uint64_t(rows), C.int64_t(width))
		return l.own("describe a matrix", status, made, l.destroyLayout)
	}
	d, inputType := description{operation: l.bf16}, C.int(C.CUDA_R_16BF)
	if s.FP8 {
		d.operation, inputType = l.fp8, C.CUDA_R_8F_E4M3
	}
	err := errors.Join(
		layout(&d.weights, inputType, s.Outputs, s.Inputs),
		layout(&d.in, inputType, s.Rows, s.Inputs),
		layout(&d.out, C.CUDA_R_16BF, s.Rows, s.Outputs),
	)
	return d, err
}

// Run queues the matmul on the stream, and may be captured. The matrices are aligned to 16 bytes.
// The workspace has WorkspaceBytes aligned to 256, serves one stream, and must last as long as any graph that uses it.
func (p *Matmul) Run(stream cu.Stream, out, in, weights, workspace cu.DevicePtr) error {
	l := p.library
	return l.check("multiply", C.matmul(l.matmul, l.handle, p.operation,
		C.uintptr_t(weights), p.weights, C.uintptr_t(in), p.in, C.uintptr_t(out), p.out,
		p.algorithm, C.uintptr_t(workspace), WorkspaceBytes, C.object(uintptr(unsafe.Pointer(stream.C())))))
}
