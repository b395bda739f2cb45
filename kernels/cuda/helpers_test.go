//go:build cuda

package cuda

import (
	"testing"

	"github.com/penstock-llm/penstock/internal/base/floats"
	"github.com/penstock-llm/penstock/internal/testing/testutil"
	"github.com/penstock-llm/penstock/kernels"
)

// openUntested opens the first GPU, or the simulator's, without the self-test.
func openUntested(t testing.TB) *backend {
	t.Helper()
	b, err := open(Options{})
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() {
		if err := b.Close(); err != nil {
			t.Error(err)
		}
	})
	return b
}

// tensorOf has value(row, column) at each place.
func tensorOf(rows, cols int, value func(row, col int) float32) kernels.Tensor {
	return kernels.Tensor{DType: kernels.F32, Rows: rows, Cols: cols, Read: func(dst []byte, first int) error {
		values := make([]float32, len(dst)/4)
		for i := range values {
			values[i] = value(first+i/cols, i%cols)
		}
		floats.Encode(dst, values, kernels.F32)
		return nil
	}}
}

func tableOf(b kernels.Backend, rows, cols int, value func(row, col int) float32) kernels.Matrix {
	return testutil.Must(b.LoadMatrix(kernels.MatrixSpec{Parts: []kernels.Tensor{tensorOf(rows, cols, value)}}))
}

// plainRunner is for steps without attention.
func plainRunner(b kernels.Backend) kernels.Runner {
	return testutil.Must(b.NewRunner(kernels.RunnerSpec{PageSize: 1, MaxRows: 64}))
}

// plainBatch is one sequence, whose rows are all outputs.
func plainBatch(tokens ...int32) *kernels.Batch {
	batch := &kernels.Batch{Tokens: tokens, Groups: []kernels.Group{{Branches: []kernels.Branch{{Rows: len(tokens)}}}}}
	for row := range int32(len(tokens)) {
		batch.Outputs = append(batch.Outputs, row)
	}
	return batch
}

// step runs a step that has no head.
func step(r kernels.Runner, batch *kernels.Batch, body func(kernels.Ops)) *kernels.Result {
	return testutil.Must(kernels.RunStep(r, batch, body, nil, nil))
}
