//go:build cuda && sim

package quantize

import (
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/penstock-llm/penstock/internal/base/floats"
	"github.com/penstock-llm/penstock/internal/testing/testutil"
	"github.com/penstock-llm/penstock/internal/weights/round"
	"github.com/penstock-llm/penstock/kernels"
	"github.com/penstock-llm/penstock/kernels/cuda"
	"github.com/penstock-llm/penstock/kernels/ref"
)

// It compares single products, since in a whole model one number that rounds the other way changes all that follow.
func TestCUDARoundsAsItsEmulationDoes(t *testing.T) {
	gpu, host := testutil.Must(cuda.New(cuda.Options{SkipSelfTest: true})), testutil.Must(openCPU())
	defer gpu.Close()
	defer host.Close()

	const rows, width, outputs = 144, 256, 64
	random := rand.New(rand.NewPCG(1, 2))
	normal := func(rows int, deviation float64) kernels.Tensor {
		values := make([]float32, rows*width)
		for i := range values {
			values[i] = float32(random.NormFloat64() * deviation)
		}
		return kernels.Tensor{DType: kernels.F32, Rows: rows, Cols: width, Read: func(dst []byte, first int) error {
			floats.Encode(dst, values[first*width:][:len(dst)/4], kernels.F32)
			return nil
		}}
	}
	inputs, gate, up := normal(rows, 1), normal(outputs, 0.06), normal(outputs, 0.06)
	multiply := func(b kernels.Backend, format kernels.Format, arithmetic kernels.Arithmetic) []float32 {
		table := testutil.Must(b.LoadMatrix(kernels.MatrixSpec{Parts: []kernels.Tensor{inputs}}))
		weights := testutil.Must(b.LoadMatrix(kernels.MatrixSpec{
			Parts: []kernels.Tensor{round.Nearest(gate, format), round.Nearest(up, format)}, Activation: kernels.SwiGLU, Format: format, Arithmetic: arithmetic,
		}))

		in, out := testutil.Must(b.NewBuffer(kernels.BufferSpec{Rows: rows, Width: width})), testutil.Must(b.NewBuffer(kernels.BufferSpec{Rows: rows, Width: outputs}))
		runner := testutil.Must(b.NewRunner(kernels.RunnerSpec{PageSize: 1, MaxRows: rows}))
		batch := &kernels.Batch{Tokens: countFrom(0, rows), Groups: []kernels.Group{{Branches: []kernels.Branch{{Rows: rows}}}}}
		results := slices.Clone(testutil.Must(kernels.RunStep(runner, batch, func(ops kernels.Ops) {
			ops.Embed(in, table, nil, nil)
			ops.Linear(out, in, weights)
			ops.Export(out)
		}, nil, nil)).Values)
		roundToBF16(results) // as the next product would
		return results
	}
	for _, format := range formats {
		unrounded := multiply(ref.New(), format, kernels.Auto)
		for _, arithmetic := range gpu.Device().Arithmetics[format] {
			want := multiply(gpu, format, arithmetic)
			with, without := distance(multiply(emulateGPU(host), format, arithmetic), want), distance(unrounded, want)
			if t.Logf("%v in %v: %.6f from the GPU, and %.6f without rounding", format, arithmetic, with, without); !(with < without/20) {
				t.Errorf("the emulation of %v in %v misses over a twentieth of the GPU's rounding", format, arithmetic)
			}
		}
	}
}
