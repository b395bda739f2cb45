package conformance

import (
	"errors"
	"math/rand/v2"
	"slices"

	"github.com/penstock-llm/penstock/internal/base/floats"
	"github.com/penstock-llm/penstock/kernels"
)

// rig is a backend with conveniences for checks. Its random numbers are the same on every backend.
type rig struct {
	backend kernels.Backend
	random  *rand.Rand
	// plain runs the steps that need no attention.
	plain   kernels.Runner
	guarded []kernels.Buffer
	// bf16 says that the backend under test rounds to BF16. The inputs are then exact in it, on the
	// reference too, and rounded says that some results are not.
	bf16, rounded bool
	// shortSums is that of the backend under test.
	shortSums bool
	// integers says that the check is of integer weights.
	integers bool
	// reference says that the backend is the reference, which may be spared some of the work.
	reference bool
}

const (
	plainRows = 1024
	guard     = -12288 // exact in every type
)

// failure carries a backend's error out of a check, which keeps the checks themselves short.
type failure struct{ error }

func must[T any](value T, err error) T {
	if err != nil {
		panic(failure{err})
	}
	return value
}

// run gives a check's results, or the first error of the backend.
func (r *rig) run(check func(*rig) [][]float32) (rows [][]float32, err error) {
	defer func() {
		if recovered := recover(); recovered != nil {
			failed, ok := recovered.(failure)
			if !ok {
				panic(recovered)
			}
			err = failed.error
		}
	}()
	r.random = rand.New(rand.NewPCG(1, 2))
	r.plain = must(r.backend.NewRunner(kernels.RunnerSpec{PageSize: 1, MaxRows: plainRows}))
	rows = check(r)
	for _, buffer := range r.guarded {
		all := r.read(buffer)
		if slices.ContainsFunc(slices.Concat(all[0], all[len(all)-1]), func(x float32) bool { return x != guard }) {
			return nil, errors.New("an operation wrote outside its buffer")
		}
	}
	return rows, nil
}

func (r *rig) normal(count int, deviation float64) []float32 {
	values := make([]float32, count)
	for i := range values {
		values[i] = float32(r.random.NormFloat64() * deviation)
	}
	return values
}

func (r *rig) tensor(values []float32, cols int, dtype kernels.DType) kernels.Tensor {
	if r.bf16 {
		encoded := make([]byte, len(values)*kernels.BF16.Size())
		floats.Encode(encoded, values, kernels.BF16)
		values = make([]float32, len(values))
		floats.Decode(values, encoded, kernels.BF16)
	}
	return tensor(values, cols, dtype)
}

func tensor(values []float32, cols int, dtype kernels.DType) kernels.Tensor {
	return kernels.Tensor{DType: dtype, Rows: len(values) / cols, Cols: cols, Read: func(dst []byte, first int) error {
		floats.Encode(dst, values[first*cols:][:len(dst)/dtype.Size()], dtype)
		return nil
	}}
}

func (r *rig) table(values []float32, cols int) kernels.Matrix {
	return must(r.backend.LoadMatrix(kernels.MatrixSpec{Parts: []kernels.Tensor{r.tensor(values, cols, kernels.F32)}}))
}

func (r *rig) norm(width int, centered bool) kernels.Norm {
	norm := kernels.Norm{Weight: must(r.backend.LoadVector(r.normal(width, 1))), Epsilon: 1e-2, Centered: centered}
	if centered {
		norm.Bias = must(r.backend.LoadVector(r.normal(width, 1)))
	}
	return norm
}

// The kinds of buffer.
const (
	ordinary = false
	precise  = true
)

// buffer holds the values, between two guard rows.
func (r *rig) buffer(values []float32, width int, precise bool) kernels.Buffer {
	rows, guardRow := len(values)/width, slices.Repeat([]float32{guard}, width)
	whole := must(r.backend.NewBuffer(kernels.BufferSpec{Rows: rows + 2, Width: width, Precise: precise}))
	table := r.table(slices.Concat(guardRow, values, guardRow), width)
	for tokens := range slices.Chunk(countTo(rows+2), plainRows) {
		batch, first := plainBatch(len(tokens)), int(tokens[0])
		batch.Tokens = tokens
		r.step(r.plain, batch, func(ops kernels.Ops) { ops.Embed(whole.Slice(first, first+len(tokens)), table, nil, nil) })
	}
	r.guarded = append(r.guarded, whole)
	return whole.Slice(1, rows+1)
}

// output is a buffer in which whatever is left unwritten stands out.
func (r *rig) output(rows, width int, precise bool) kernels.Buffer {
	r.rounded = r.rounded || r.bf16 && !precise
	return r.buffer(slices.Repeat([]float32{guard}, rows*width), width, precise)
}

func (r *rig) read(buffer kernels.Buffer) [][]float32 {
	result := r.step(r.plain, plainBatch(1), func(ops kernels.Ops) { ops.Export(buffer) })
	return slices.Collect(slices.Chunk(slices.Clone(result.Values), buffer.Width))
}

// step runs a step that has no head.
func (r *rig) step(runner kernels.Runner, batch *kernels.Batch, body func(kernels.Ops)) *kernels.Result {
	return must(kernels.RunStep(runner, batch, body, nil, nil))
}

// plainBatch is one sequence whose tokens count up from zero.
func plainBatch(rows int) *kernels.Batch {
	return &kernels.Batch{
		Tokens: countTo(rows),
		Groups: []kernels.Group{{Branches: []kernels.Branch{{Rows: rows}}}},
	}
}

func countTo(n int) []int32 {
	numbers := make([]int32, n)
	for i := range numbers {
		numbers[i] = int32(i)
	}
	return numbers
}
