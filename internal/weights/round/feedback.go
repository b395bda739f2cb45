package round

// #include "loops.h"
import "C"

import (
	"math"
	"unsafe"

	"github.com/penstock-llm/penstock/internal/base/floats"
	"github.com/penstock-llm/penstock/kernels"
)

// Feedback rounds the layers that read one input to 4 bits, as GPTQ does: a column at a time, with
// each column's error made up for in those still to come.
//
// With H = UᵀU, an error e costs |Ue|². U is upper triangular, so going from the last column to the
// first, each choice of a code settles one element of Ue, and brings it as near to zero as it can.
type Feedback struct {
	width int
	// order lists the columns by the size of their inputs, so that the largest are rounded first,
	// while most others can make up for them. Groups stay as they are, so files need no g_idx.
	order  []int
	factor []float32 // U, with its rows and columns in that order
	// importance is the cost of each column's squared error, once the others have done what they can.
	importance []float32
}

// Round is [Nearest] to Int4, with less error in the layer's outputs. A [Group] must divide the width.
func (f *Feedback) Round(t kernels.Tensor) kernels.Tensor {
	out := kernels.Tensor{DType: kernels.U4, Rows: t.Rows, Cols: t.Cols, Group: Group(t.Cols)}
	out.Read = func(dst []byte, first int) error {
		clear(dst)
		s := strip{Tensor: out, data: dst, rows: len(dst) / out.RowBytes()}
		s.errors, s.grids = make([]float32, f.width*s.rows), make([]float32, s.rows*out.ScaleBytes()/4)
		err := eachRow(t, first, s.rows, func(row int, weights []float32, _ float32) {
			grids := s.gridsOf(row)
			C.choose_grids((*C.grid)(unsafe.Pointer(&grids[0])), address(weights), address(f.importance),
				C.int(t.Cols), C.int(out.Group), C.search{rounds: 4, step: 0.0125})
			floats.Encode(dst[row*out.RowBytes():], grids, kernels.F32)
			for i, column := range f.order {
				s.errors[i*s.rows+row] = weights[column]
			}
		})
		if err == nil {
			f.roundStrip(s)
		}
		return err
	}
	return out
}

// strip is some rows on their way to codes.
type strip struct {
	kernels.Tensor
	data  []byte
	rows  int
	grids []float32 // a scale and a zero point for each group of each row
	// errors has a run of rows for each column, in the feedback's order. It holds the weights, less
	// what they have been rounded to so far.
	errors []float32
}

func (s strip) gridsOf(row int) []float32 {
	size := len(s.grids) / s.rows
	return s.grids[row*size:][:size]
}

func (f *Feedback) roundStrip(s strip) {
	width, rows := f.width, s.rows
	owed := make([]float32, block*rows) // the elements of Ue so far, for a block of columns
	for end := width; end > 0; end -= block {
		start := max(0, end-block)
		// gather adds the errors of the columns from first to last to what count columns from i owe.
		gather := func(i, count, first, last int) {
			addMatmul(view{owed[(i-start)*rows:], rows, 1}, view{f.factor[i*width+first:], width, 1}, view{s.errors[first*rows:], rows, 1},
				count, rows, last-first, 1)
		}
		clear(owed)
		gather(start, end-start, end, width)
		for i := end - 1; i >= start; i-- {
			gather(i, 1, i+1, end)
			s.roundColumn(f.order[i], s.errors[i*rows:][:rows], owed[(i-start)*rows:], 1/f.factor[i*width+i])
		}
	}
}

// roundColumn aims at each weight plus its share of what is owed, and leaves its error in its place.
func (s strip) roundColumn(column int, weights, owed []float32, share float32) {
	grid, gridsDown := column/s.Group*2, len(s.grids)/s.rows
	at, rowBytes := s.ScaleBytes()+column/2, s.RowBytes()
	for row, weight := range weights {
		scale, zero := s.grids[grid+row*gridsDown], s.grids[grid+row*gridsDown+1]
		code := int32(min(max(math.RoundToEven(float64((weight+owed[row]*share)/scale+zero)), 0), 15)) & 15
		weights[row] -= scale * (float32(code) - zero)
		s.data[at+row*rowBytes] |= byte(code) << (column % 2 * 4)
	}
}
