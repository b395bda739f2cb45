// Package round turns tensors of floats into tensors of codes. Each function wraps a tensor's Read,
// so that the work is done a strip at a time, by whoever reads it: a backend, or the quantizer.
package round

// #cgo CFLAGS: -O3 -Wall
// #include "loops.h"
import "C"

import (
	"errors"
	"math"
	"slices"
	"sync"
	"unsafe"

	"github.com/penstock-llm/penstock/kernels"
)

// ErrNotFinite is what reading gives for weights that no code can stand for.
var ErrNotFinite = errors.New("it holds NaN or infinite weights; the model is damaged, so save or download it again")

// Group is the largest group of 4-bit codes that divides a width, or zero if none does.
func Group(width int) int {
	for _, group := range []int{128, 64, 32} {
		if width%group == 0 {
			return group
		}
	}
	return 0
}

// Nearest rounds floats to a format other than AsStored. Int8 and FP8 scale each row to its largest
// weight. Int4 searches each group for the clipping of least error, and gives way to Int8 if no
// group divides the width. Every scale is exact in BF16.
func Nearest(t kernels.Tensor, format kernels.Format) kernels.Tensor {
	out := kernels.Tensor{DType: kernels.I8, Rows: t.Rows, Cols: t.Cols}
	if format == kernels.FP8 {
		out.DType = kernels.F8
	} else if format == kernels.Int4 && Group(t.Cols) > 0 {
		out.DType, out.Group = kernels.U4, Group(t.Cols)
	}
	out.Read = func(dst []byte, first int) error {
		size := out.RowBytes()
		return eachRow(t, first, len(dst)/size, func(i int, weights []float32, largest float32) {
			row := dst[i*size:][:size]
			clear(row[size-4:]) // any padding
			switch to, cols := unsafe.Pointer(&row[0]), C.int(t.Cols); out.DType {
			case kernels.I8:
				C.round_i8(to, address(weights), cols, C.float(largest))
			case kernels.F8:
				C.round_f8(to, address(weights), cols, C.float(largest))
			default:
				C.round_u4(to, address(weights), cols, C.int(out.Group))
			}
		})
	}
	return out
}

// eachRow visits some rows of a tensor of floats, with their largest magnitude.
func eachRow(t kernels.Tensor, first, rows int, visit func(i int, weights []float32, largest float32)) error {
	return WithStrip(t, first, rows, func(strip []byte) error {
		weights := make([]float32, t.Cols)
		for i := range rows {
			largest := float32(C.widen(address(weights), unsafe.Pointer(&strip[i*t.RowBytes()]), C.int(t.DType), C.int(t.Cols)))
			if !(largest <= math.MaxFloat32) {
				return ErrNotFinite
			}
			visit(i, weights, largest)
		}
		return nil
	})
}

var strips = sync.Pool{New: func() any { return new([]byte) }}

// WithStrip lends some rows as the tensor stores them.
func WithStrip(t kernels.Tensor, first, rows int, use func(strip []byte) error) error {
	buffer, size := strips.Get().(*[]byte), rows*t.RowBytes()
	defer strips.Put(buffer)
	if len(*buffer) < size {
		*buffer = make([]byte, size)
	}
	if err := t.Read((*buffer)[:size], first); err != nil {
		return err
	}
	return use((*buffer)[:size])
}

func address(values []float32) *C.float { return (*C.float)(unsafe.SliceData(values)) }

// MXFP4 rounds floats, whose width is a multiple of [kernels.MXBlock], to MX4. Each block takes the
// least scale that clips nothing, so weights that were widened from MX4 come back exactly.
func MXFP4(t kernels.Tensor) kernels.Tensor {
	out := kernels.Tensor{DType: kernels.MX4, Rows: t.Rows, Cols: t.Cols}
	out.Read = func(dst []byte, first int) error {
		clear(dst)
		size := out.RowBytes()
		return eachRow(t, first, len(dst)/size, func(i int, weights []float32, _ float32) {
			scales, codes := dst[i*size:], dst[i*size+out.ScaleBytes():]
			for block := range t.Cols / kernels.MXBlock {
				scales[block] = roundBlock(codes[block*kernels.MXBlock/2:], weights[block*kernels.MXBlock:][:kernels.MXBlock])
			}
		})
	}
	return out
}

func roundBlock(codes []byte, weights []float32) (scale byte) {
	// The largest code is 6, which is 0.75 × 2³.
	fraction, exponent := math.Frexp(float64(max(slices.Max(weights), -slices.Min(weights))))
	if exponent -= 3; fraction > 0.75 {
		exponent++
	}
	exponent = min(max(exponent, 2-127), kernels.MaxMXScale-127)
	unit := math.Ldexp(1, -exponent)
	for i, weight := range weights {
		// Codes are a half apart up to 2, then one apart up to 4, and then two.
		x := math.Abs(float64(weight)) * unit
		code := byte(math.RoundToEven(min(2*x, x+2, x/2+4, 7))) | byte(math.Float32bits(weight)>>28)&8
		codes[i/2] |= code << (i % 2 * 4)
	}
	return byte(exponent + 127)
}
