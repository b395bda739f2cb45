package cpu

import (
	"math"
	"slices"
	"testing"

	"github.com/penstock-llm/penstock/internal/base/floats"
	"github.com/penstock-llm/penstock/internal/testing/testutil"
	"github.com/penstock-llm/penstock/kernels"
	"github.com/penstock-llm/penstock/kernels/ref"
)

// edited changes each number of a matrix of F32.
func edited(spec kernels.MatrixSpec, edit func(row, col int, x float32) float32) kernels.MatrixSpec {
	original := spec.Parts[0]
	t := original
	t.Read = func(dst []byte, first int) error {
		testutil.Must(0, original.Read(dst, first))
		values := make([]float32, len(dst)/4)
		floats.DecodeRows(values, dst, t)
		for i, x := range values {
			values[i] = edit(first+i/t.Cols, i%t.Cols, x)
		}
		floats.Encode(dst, values, kernels.F32)
		return nil
	}
	return kernels.MatrixSpec{Parts: []kernels.Tensor{t}}
}

func TestBF16ArithmeticRoundsEachInputOnce(t *testing.T) {
	const rows, width, outputs = 33, 201, 75
	inputs, weights := f32.random(rows, width), bf16.random(outputs, width)
	rounded := edited(inputs, func(_, _ int, x float32) float32 {
		half, value := make([]byte, 2), []float32{x}
		floats.Encode(half, value, kernels.BF16)
		floats.Decode(value, half, kernels.BF16)
		return value[0]
	})
	want := multiply(ref.New(), rounded, weights, rows)
	weights.Arithmetic = kernels.InBF16
	tested := false
	for _, set := range instructionSets() {
		backend := open(t, set, 2)
		if !slices.Contains(backend.Device().Arithmetics[kernels.AsStored], kernels.InBF16) {
			continue
		}
		tested = true
		for i, got := range multiply(backend, inputs, weights, rows) {
			// Sums are about 14, and inputs that were not rounded would move them by 0.02.
			if !(math.Abs(float64(got-want[i])) <= 1e-4) {
				t.Fatalf("%s: result %d is %g, want %g", nameOf(set), i, got, want[i])
			}
		}
	}
	if !tested {
		t.Skip("the processor can't multiply BF16: use the build tag standins")
	}
}

func TestInputsThatAreNotFiniteSpoilOnlyTheirRow(t *testing.T) {
	const rows, width, outputs = 19, 128, 40
	broken := map[int]float32{0: float32(math.Inf(1)), 8: float32(math.NaN()), 10: math.Float32frombits(1<<31 - 1), 18: float32(math.Inf(-1))}
	inputs := f32.random(rows, width)
	spoiled := edited(inputs, func(row, col int, x float32) float32 {
		if bad, found := broken[row]; found && col == row {
			return bad
		}
		return x
	})
	for _, set := range instructionSets() {
		backend := open(t, set, 1)
		for _, w := range weightTypes {
			weights := w.random(outputs, width)
			for _, weights.Arithmetic = range append(backend.Device().Arithmetics[weights.Format], kernels.Auto) {
				want := multiply(backend, inputs, weights, rows)
				for i, got := range multiply(backend, spoiled, weights, rows) {
					_, isBroken := broken[i/outputs]
					if isFinite := math.Abs(float64(got)) <= math.MaxFloat32; isBroken && isFinite || !isBroken && got != want[i] {
						t.Fatalf("%s, %v in %v: row %d has %g, and had %g", nameOf(set), w, weights.Arithmetic, i/outputs, got, want[i])
					}
				}
			}
		}
	}
}
