package model

import (
	"hash/fnv"
	"math"
	"math/rand/v2"
	"strings"

	"github.com/penstock-llm/penstock/internal/floats"
	"github.com/penstock-llm/penstock/kernels"
)

// poolStarts is the number of places in a pool where a row may start.
const poolStarts = 1 << 19

// randomWeights is a source of any tensor. Drawing billions of numbers would take minutes, so
// each row is cut from a small pool, at an offset that depends only on its name and index.
type randomWeights struct {
	pools map[int][]byte // by the length of a row
}

func newRandomWeights() *randomWeights { return &randomWeights{pools: map[int][]byte{}} }

func (r *randomWeights) Matrix(name string, rows, cols int) (kernels.Tensor, error) {
	pool, size := r.pool(cols), kernels.BF16.Size()
	hash := fnv.New64a()
	hash.Write([]byte(name))
	seed := hash.Sum64()
	read := func(dst []byte, first int) error {
		for row := first; len(dst) > 0; row++ {
			start := int(rand.NewPCG(seed, uint64(row)).Uint64() % poolStarts)
			dst = dst[copy(dst, pool[start*size:(start+cols)*size]):]
		}
		return nil
	}
	return kernels.Tensor{DType: kernels.BF16, Rows: rows, Cols: cols, Read: read}, nil
}

func (r *randomWeights) Transposed(name string, rows, cols int) (kernels.Tensor, error) {
	return r.Matrix(name, rows, cols)
}

// Vector gives norms and biases that change nothing.
func (r *randomWeights) Vector(name string, length int) ([]float32, error) {
	values := make([]float32, length)
	if strings.HasSuffix(name, ".weight") {
		for i := range values {
			values[i] = 1
		}
	}
	return values, nil
}

// pool has a variance of 1/cols, so that a product keeps the scale of its input.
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
