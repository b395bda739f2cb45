package checkpoint

import (
	"fmt"
	"slices"
	"sync/atomic"

	"github.com/penstock-llm/penstock/internal/floats"
	"github.com/penstock-llm/penstock/kernels"
)

func parseDType(name string) (kernels.DType, bool) {
	for _, dtype := range []kernels.DType{kernels.BF16, kernels.F16, kernels.F32} {
		if dtype.String() == name {
			return dtype, true
		}
	}
	return 0, false
}

// use finds a tensor, and holds it to the shape that the configuration implies.
func (w *Weights) use(name string, shape ...int) (*stored, kernels.DType, error) {
	const mismatch = "check that config.json and the weights are of the same model, and complete"
	tensor := w.tensors[name]
	if tensor == nil {
		return nil, 0, fmt.Errorf("%s: tensor %s is missing; %s", w.dir, name, mismatch)
	}
	dtype, ok := parseDType(tensor.DType)
	if !ok {
		return nil, 0, fmt.Errorf("%s: tensor %s has type %q, which is not supported; use weights in BF16, F16 or F32", w.dir, name, tensor.DType)
	}
	if !slices.Equal(tensor.Shape, shape) {
		return nil, 0, fmt.Errorf("%s: tensor %s has shape %v, but config.json implies %v; %s", w.dir, name, tensor.Shape, shape, mismatch)
	}
	tensor.used = true
	return tensor, dtype, nil
}

// Vector reads a tensor of one dimension.
func (w *Weights) Vector(name string, length int) ([]float32, error) {
	tensor, dtype, err := w.use(name, length)
	if err != nil {
		return nil, err
	}
	raw := make([]byte, length*dtype.Size())
	if err := tensor.copyTo(raw, 0); err != nil {
		return nil, err
	}
	values := make([]float32, length)
	floats.Decode(values, raw, dtype)
	return values, nil
}

// Matrix finds a tensor of two dimensions. Reading its rows releases their mapped pages.
func (w *Weights) Matrix(name string, rows, cols int) (kernels.Tensor, error) {
	tensor, dtype, err := w.use(name, rows, cols)
	if err != nil {
		return kernels.Tensor{}, err
	}
	read := func(dst []byte, first int) error { return tensor.copyTo(dst, first*cols*dtype.Size()) }
	return kernels.Tensor{DType: dtype, Rows: rows, Cols: cols, Read: read}, nil
}

// Transposed is Matrix for a tensor that is stored as cols × rows, as GPT-2's layers are.
func (w *Weights) Transposed(name string, rows, cols int) (kernels.Tensor, error) {
	tensor, dtype, err := w.use(name, cols, rows)
	if err != nil {
		return kernels.Tensor{}, err
	}
	var bytesRead atomic.Int64
	read := func(dst []byte, first int) error {
		source := tensor.bytes()
		err := tensor.file.read(func() { copyColumns(dst, source[first*dtype.Size():], rows, cols, dtype.Size()) })
		// Every strip touches every page, so they are released only after the last.
		if bytesRead.Add(int64(len(dst))) >= int64(len(source)) {
			tensor.file.release(tensor.Offsets[0], tensor.Offsets[1])
		}
		return err
	}
	return kernels.Tensor{DType: dtype, Rows: rows, Cols: cols, Read: read}, nil
}

func (t *stored) bytes() []byte { return t.file.data[t.Offsets[0]:t.Offsets[1]:t.Offsets[1]] }

func (t *stored) copyTo(dst []byte, offset int) error {
	err := t.file.read(func() { copy(dst, t.bytes()[offset:offset+len(dst)]) })
	t.file.release(t.Offsets[0]+offset, t.Offsets[0]+offset+len(dst))
	return err
}

// copyColumns fills the rows of dst with the leading columns of src, which is a matrix of the
// given width and height whose numbers take size bytes each.
func copyColumns(dst, src []byte, width, height, size int) {
	const band = 64 // rows of src at a time, so that their cache lines serve the next column too
	for top := 0; top < height; top += band {
		for column := range len(dst) / (height * size) {
			to, from := (column*height+top)*size, (top*width+column)*size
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
