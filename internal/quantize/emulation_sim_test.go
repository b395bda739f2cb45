//go:build cuda && sim

package quantize

import (
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/penstock-llm/penstock/internal/base/floats"
	"github.com/penstock-llm/penstock/internal/weights/round"
	"github.com/penstock-llm/penstock/kernels"
	"github.com/penstock-llm/penstock/kernels/cuda"
	"github.com/penstock-llm/penstock/kernels/ref"
)

// It compares single products, since in a whole model one number that rounds the other way changes all that follow.
func TestCUDARoundsAsItsEmulationDoes(t *testing.T) {
	gpu, host := must(cuda.New(cuda.Options{SkipSelfTest: true}))(t), must(openCPU())(t)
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
		table := must(b.LoadMatrix(kernels.MatrixSpec{Parts: []kernels.Tensor{inputs}}))(t)
		weights := must(b.LoadMatrix(kernels.MatrixSpec{
			Parts: []kernels.Tensor{round.Nearest(gate, format), round.Nearest(up, format)}, Activation: kernels.SwiGLU, Format: format, Arithmetic: arithmetic,
		}))(t)
		in, out := must(b.NewBuffer(kernels.BufferSpec{Rows: rows, Width: width}))(t), must(b.NewBuffer(kernels.BufferSpec{Rows: rows, Width: outputs}))(t)
		runner := must(b.NewRunner(kernels.RunnerSpec{Layers: 1, Heads: 1, KVHeads: 1, HeadSize: 8, PageSize: pageSize, Pages: windowPages, MaxRows: rows}))(t)
		batch := &kernels.Batch{Tokens: countFrom(0, rows), Groups: []kernels.Group{continuing(0, 0, rows)}}
		results := slices.Clone(must(step(t.Context(), runner, batch, func(ops kernels.Ops) {
			ops.Embed(in, table, nil)
			ops.Linear(out, in, weights)
			ops.Export(out)
		}))(t).Values)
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
