package checkpoint

import (
	"fmt"
	"maps"
	"slices"
	"strings"
	"sync/atomic"

	"github.com/penstock-llm/penstock/internal/base/floats"
	"github.com/penstock-llm/penstock/kernels"
)

const (
	f8Type   = "F8_E4M3"
	mismatch = "check that config.json and the weights are of the same model, and complete"
)

var (
	floatDTypes = map[string]kernels.DType{"BF16": kernels.BF16, "F16": kernels.F16, "F32": kernels.F32}
	floatTypes  = slices.Sorted(maps.Keys(floatDTypes))
)

// find checks that a tensor has one of the types and the shape, and marks it as used.
func (w *Weights) find(name string, dtypes []string, shape ...int) (*stored, error) {
	tensor := w.tensors[name]
	if tensor == nil {
		return nil, fmt.Errorf("%s: tensor %s is missing; %s", w.dir, name, mismatch)
	}
	if !slices.Contains(dtypes, tensor.DType) {
		return nil, fmt.Errorf("%s: tensor %s has type %q, which is not supported there; use a model that has it in %s",
			w.dir, name, tensor.DType, strings.Join(dtypes, " or "))
	}
	if !slices.Equal(tensor.Shape, shape) {
		return nil, fmt.Errorf("%s: tensor %s has shape %v, but config.json implies %v; %s", w.dir, name, tensor.Shape, shape, mismatch)
	}
	tensor.used = true
	return tensor, nil
}

// Values reads a whole tensor, which should be small.
func (w *Weights) Values(name string, shape ...int) ([]float32, error) {
	tensor, err := w.find(name, floatTypes, shape...)
	if err != nil {
		return nil, err
	}
	raw := make([]byte, len(tensor.bytes()))
	if err := tensor.copyTo(raw, 0); err != nil {
		return nil, err
	}
	values := make([]float32, len(raw)/tensor.dtype.Size())
	floats.Decode(values, raw, tensor.dtype)
	return values, nil
}

// Matrix finds a tensor of two dimensions. Reading its rows releases their mapped pages.
func (w *Weights) Matrix(name string, rows, cols int) (kernels.Tensor, error) {
	tensor, err := w.find(name, floatTypes, rows, cols)
	if err != nil {
		return kernels.Tensor{}, err
	}
	return tensor.inRows(cols), nil
}

func (t *stored) inRows(cols int) kernels.Tensor {
	read := func(dst []byte, first int) error { return t.copyTo(dst, first*cols*t.dtype.Size()) }
	return kernels.Tensor{DType: t.dtype, Rows: len(t.bytes()) / t.dtype.Size() / cols, Cols: cols, Read: read}
}

// Named is a stored tensor, whose rows run along its last dimension. Or it is a linear layer's name and
// weights, with a row for each output however they are stored, and no Shape.
type Named struct {
	Name  string
	Shape []int
	kernels.Tensor
}

// Used lists, in order, the vectors and matrices of floats that have been asked for.
func (w *Weights) Used() (used []Named) {
	for _, name := range slices.Sorted(maps.Keys(w.tensors)) {
		tensor := w.tensors[name]
		if tensor.used && slices.Contains(floatTypes, tensor.DType) && len(tensor.Shape) > 0 {
			used = append(used, Named{name, tensor.Shape, tensor.inRows(tensor.Shape[len(tensor.Shape)-1])})
		}
	}
	return used
}

// Transposed is Matrix for a tensor that is stored as cols × rows, as GPT-2's layers are.
func (w *Weights) Transposed(name string, rows, cols int) (kernels.Tensor, error) {
	tensor, err := w.find(name, floatTypes, cols, rows)
	if err != nil {
		return kernels.Tensor{}, err
	}
	return tensor.transposed(1, rows, cols, 0, 1), nil
}

// transposed reads a tensor of count matrices, each cols × (rows × parts). From each it takes every
// parts-th column, starting at part, and transposes them to rows × cols. The result stacks those
// matrices, and one Read must stay within one of them.
func (t *stored) transposed(count, rows, cols, part, parts int) kernels.Tensor {
	size, matrixBytes := t.dtype.Size(), len(t.bytes())/count
	rowsRead := make([]atomic.Int64, count)
	read := func(dst []byte, first int) error {
		matrix, strip := first/rows, len(dst)/(cols*size)
		start := matrix * matrixBytes
		source := t.bytes()[start+(first%rows*parts+part)*size:]
		err := t.file.read(func() { copyColumns(dst, cols*size, strip, source, parts, rows*parts, cols, size) })
		// Any read touches all of a matrix's mapped pages, so they are released only after its last row.
		if rowsRead[matrix].Add(int64(strip)) >= int64(rows) {
			t.file.release(t.Offsets[0]+start, t.Offsets[0]+start+matrixBytes)
		}
		return t.checked(dst, err)
	}
	return kernels.Tensor{DType: t.dtype, Rows: count * rows, Cols: cols, Read: read}
}

func (t *stored) bytes() []byte { return t.file.data[t.Offsets[0]:t.Offsets[1]:t.Offsets[1]] }

func (t *stored) copyTo(dst []byte, offset int) error {
	err := t.file.read(func() { copy(dst, t.bytes()[offset:offset+len(dst)]) })
	t.file.release(t.Offsets[0]+offset, t.Offsets[0]+offset+len(dst))
	return t.checked(dst, err)
}

// checked gives err, or else an error if the floats just read hold a NaN or an impossibly large number.
// They are still in the processor's cache, so the check costs little.
func (t *stored) checked(data []byte, err error) error {
	if err != nil {
		return err
	}
	if x, found := floats.FindImpossible(data, t.dtype); found {
		return t.errHolds(x)
	}
	return nil
}

func (t *stored) errHolds(what any) error {
	return fmt.Errorf("%s: tensor %s holds %v; the model is damaged, so save or download it again", t.file.file.Name(), t.name, what)
}

// copyColumns fills count rows of dst, stride bytes apart, with every step-th column of src, which
// is a matrix of the given width and height whose numbers take size bytes each.
func copyColumns(dst []byte, stride, count int, src []byte, step, width, height, size int) {
	const band = 64 // rows of src at a time, so that their cache lines serve the next column too
	for top := 0; top < height; top += band {
		for column := range count {
			to, from := column*stride+top*size, (top*width+column*step)*size
			for range min(band, height-top) {
				if size == 4 {
					*(*[4]byte)(dst[to:]) = [4]byte(src[from:])
				} else {
					*(*[2]byte)(dst[to:]) = [2]byte(src[from:])
				}
				to, from = to+size, from+width*size
			}
		}
	}
}
