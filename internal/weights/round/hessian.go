package round

// #include "loops.h"
import "C"

import (
	"cmp"
	"errors"
	"math"
	"slices"

	"golang.org/x/sync/errgroup"
)

// block is how many rows or columns are brought up to date by one large matmul.
const block = 64

// Hessian sums xxᵀ over the inputs x of a linear layer. An error e in a row of that layer's weights
// adds eᵀHe to the squared error of its outputs.
type Hessian struct {
	width, inputs, threads int
	sums                   []float32 // width × width; only the upper triangle is right
}

// NewHessian starts a sum for inputs of a width.
func NewHessian(width, threads int) *Hessian {
	return &Hessian{width: width, threads: threads, sums: make([]float32, width*width)}
}

// Add takes whole inputs, one after another.
func (h *Hessian) Add(inputs []float32) {
	width, count := h.width, len(inputs)/h.width
	h.inputs += count
	inBlocks(width, block, h.threads, func(top, rows int) {
		addMatmul(view{h.sums[top*width+top:], width, 1}, view{inputs[top:], 1, width}, view{inputs[top:], width, 1}, rows, width-top, count, 1)
	})
}

// Factor prepares for rounding, and uses up the Hessian.
func (h *Hessian) Factor() (*Feedback, error) {
	width := h.width
	diagonal := make([]float32, width)
	f := &Feedback{width: width, order: make([]int, width), importance: make([]float32, width), factor: make([]float32, width*width)}
	for i := range width {
		f.order[i], diagonal[i] = i, h.sums[i*width+i]
		if !(diagonal[i] <= math.MaxFloat32) {
			return nil, errors.New("its inputs are not finite on the calibration text; check that the model's weights are sound")
		}
	}
	slices.SortStableFunc(f.order, func(a, b int) int { return cmp.Compare(diagonal[a], diagonal[b]) })

	// Damping discounts correlations, which are partly chance, the more so with few inputs. It is
	// relative to each column, since a few columns are often thousands of times the rest.
	damping := 0.01 + float32(width)/float32(h.inputs)
	unit := cmp.Or(diagonal[f.order[width/2]], diagonal[f.order[width-1]], 1)
	least := make([]float32, width)
	inBlocks(width, block, h.threads, func(top, rows int) {
		for i := top; i < top+rows; i++ {
			a, row := f.order[i], f.factor[i*width:][:width]
			for j := i; j < width; j++ {
				row[j] = h.sums[min(a, f.order[j])*width+max(a, f.order[j])] / unit
			}
			least[i] = damping * (row[i] + 0.1)
			row[i] += least[i]
		}
	})
	h.sums = nil
	cholesky(f.factor, least, h.threads)
	for i, column := range f.order {
		f.importance[column] = f.factor[i*width+i] * f.factor[i*width+i]
	}
	return f, nil
}

// cholesky replaces the upper triangle of a symmetric matrix by U, where UᵀU is that matrix.
// No pivot is below least but through rounding, which is undone.
func cholesky(u, least []float32, threads int) {
	width := len(least)
	// subtract takes the rows from first to top out of the given rows and columns.
	subtract := func(first, top, rows, left, cols int) {
		addMatmul(view{u[top*width+left:], width, 1}, view{u[first*width+top:], 1, width}, view{u[first*width+left:], width, 1}, rows, cols, top-first, -1)
	}
	for top := 0; top < width; top += block {
		rows := min(block, width-top)
		inBlocks(width-top, 4*block, threads, func(left, cols int) { subtract(0, top, rows, top+left, cols) })
		for i := top; i < top+rows; i++ {
			subtract(top, i, 1, i, width-i)
			row := u[i*width+i : (i+1)*width]
			row[0] = max(row[0], least[i])
			scale := float32(1 / math.Sqrt(float64(row[0])))
			for j := range row {
				row[j] *= scale
			}
		}
	}
}

// view is a matrix whose element (i, j) is values[i×down + j×across].
type view struct {
	values       []float32
	down, across int
}

// addMatmul adds factor × a × b to c. The rows of b and c must be contiguous.
func addMatmul(c, a, b view, rows, cols, depth int, factor float32) {
	C.add_matmul(address(c.values), C.size_t(c.down), address(a.values), C.size_t(a.down), C.size_t(a.across),
		address(b.values), C.size_t(b.down), C.int(rows), C.int(cols), C.int(depth), C.float(factor))
}

// inBlocks shares the numbers below total between threads, size at a time.
func inBlocks(total, size, threads int, work func(first, count int)) {
	var workers errgroup.Group
	workers.SetLimit(threads)
	for first := 0; first < total; first += size {
		workers.Go(func() error {
			work(first, min(size, total-first))
			return nil
		})
	}
	_ = workers.Wait() // work can't fail
}
