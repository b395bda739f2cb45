package model

import (
	"hash/fnv"
	"math"
	"math/rand/v2"
	"slices"
	"strconv"
	"strings"

	"github.com/penstock-llm/penstock/internal/base/floats"
	"github.com/penstock-llm/penstock/internal/weights/checkpoint"
	"github.com/penstock-llm/penstock/internal/weights/round"
	"github.com/penstock-llm/penstock/kernels"
)

const (
	poolStarts = 1 << 19 // places in a pool of floats where a row may start
	poolRows   = 512     // in a pool of codes
)

// randomWeights is a source of any tensor. Drawing or rounding billions of numbers would take minutes,
// so each row is cut from a small pool, at an offset that depends only on its name and index.
type randomWeights struct {
	format    kernels.Format
	pools     map[int][]byte // by the length of a row
	codePools map[codeKind][]byte
}

type codeKind struct {
	dtype kernels.DType
	cols  int
}

func newRandomWeights(format kernels.Format) *randomWeights {
	return &randomWeights{format: format, pools: map[int][]byte{}, codePools: map[codeKind][]byte{}}
}

func (r *randomWeights) Matrix(name string, rows, cols int) (kernels.Tensor, error) {
	return r.floats(name, rows, cols), nil
}

func (r *randomWeights) floats(name string, rows, cols int) kernels.Tensor {
	t := kernels.Tensor{DType: kernels.BF16, Rows: rows, Cols: cols}
	return cutFrom(r.pool(cols), poolStarts, kernels.BF16.Size(), name, t)
}

// Codes gives a layer already quantized if the format is FP8 or Int4. Backends round to Int8 themselves.
func (r *randomWeights) Codes(_ checkpoint.Quantization, name string, rows, cols int) (kernels.Tensor, bool, error) {
	if inLayer := strings.ContainsAny(name, "0123456789"); !inLayer || r.format != kernels.FP8 && r.format != kernels.Int4 {
		return kernels.Tensor{}, false, nil
	}
	t, err := r.codes(name, round.Nearest(r.floats("", rows, cols), r.format))
	return t, true, err
}

func (r *randomWeights) Experts(q checkpoint.Quantization, name string, count, rows, cols, parts int) (tensors []kernels.Tensor, err error) {
	tensors = make([]kernels.Tensor, parts)
	for part := 0; err == nil && part < parts; part++ {
		name := name + strconv.Itoa(part)
		tensors[part] = r.floats(name, count*rows, cols)
		if q.Format == kernels.MXFP4 || r.format == kernels.Int4 && cols%kernels.MXBlock == 0 {
			tensors[part], err = r.codes(name, round.MXFP4(r.floats("", count*rows, cols)))
		}
	}
	return tensors, err
}

// codes avoids quantizing all of t: it quantizes the first rows once, as a pool to cut every row from.
func (r *randomWeights) codes(name string, t kernels.Tensor) (_ kernels.Tensor, err error) {
	kind := codeKind{t.DType, t.Cols}
	if r.codePools[kind] == nil {
		r.codePools[kind] = make([]byte, poolRows*t.RowBytes())
		err = t.Read(r.codePools[kind], 0)
	}
	return cutFrom(r.codePools[kind], poolRows, t.RowBytes(), name, t), err
}

func (r *randomWeights) CacheScales(string) (key, value float32, err error) { return 0, 0, nil }

// cutFrom makes t read each row from a random offset in the pool: one of starts offsets, step bytes apart.
func cutFrom(pool []byte, starts uint64, step int, name string, t kernels.Tensor) kernels.Tensor {
	hash := fnv.New64a()
	hash.Write([]byte(name))
	seed, size := hash.Sum64(), t.RowBytes()
	t.Read = func(dst []byte, first int) error {
		for row := first; len(dst) > 0; row++ {
			start := int(rand.NewPCG(seed, uint64(row)).Uint64() % starts)
			dst = dst[copy(dst, pool[start*step:][:size]):]
		}
		return nil
	}
	return t
}

func (r *randomWeights) Transposed(name string, rows, cols int) (kernels.Tensor, error) {
	return r.Matrix(name, rows, cols)
}

// Values gives norms and biases that change nothing. They have one dimension.
func (r *randomWeights) Values(name string, shape ...int) ([]float32, error) {
	if strings.HasSuffix(name, ".weight") {
		return slices.Repeat([]float32{1}, shape[0]), nil
	}
	return make([]float32, shape[0]), nil
}

// pool has a variance of 1/cols, so that a matmul keeps the scale of its input.
func (r *randomWeights) pool(cols int) []byte {
	if r.pools[cols] == nil {
		random := rand.New(rand.NewPCG(0, uint64(cols)))
		values := make([]float32, poolStarts+cols)
		for i := range values {
			values[i] = float32(random.NormFloat64() / math.Sqrt(float64(cols)))
		}
		r.pools[cols] = make([]byte, len(values)*kernels.BF16.Size())
		floats.Encode(r.pools[cols], values, kernels.BF16)
	}
	return r.pools[cols]
}
