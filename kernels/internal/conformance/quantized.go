package conformance

import (
	"cmp"
	"fmt"
	"math"
	"slices"

	"github.com/penstock-llm/penstock/internal/base/floats"
	"github.com/penstock-llm/penstock/kernels"
)

// codes is the encoding of weights that come quantized.
func codes(dtype kernels.DType, group int) encoding {
	return encoding{dtype: dtype, format: dtype.Format(), group: group}
}

var quantized = []encoding{codes(kernels.I8, 0), codes(kernels.F8, 0), codes(kernels.U4, 32), codes(kernels.U4, 64), codes(kernels.U4, 128)}

func quantizedChecks() (checks []Check) {
	checks = append(checks, embedCheck(codes(kernels.I8, 0)))
	for _, e := range quantized {
		unit := cmp.Or(e.group, 70)
		checks = append(checks,
			linearCase{slices.Concat(everyTile, everyGPUTile), 9 * unit, []int{40, 9, 9}, true, kernels.Identity, precise}.exactCheck(e),
			linearCase{[]int{7, 45}, 65 * unit, []int{140}, false, kernels.Identity, precise}.exactCheck(e),
			linearCase{[]int{7, 130, 770}, unit, []int{150, 150}, true, kernels.SwiGLU, ordinary}.gatedCheck(e),
			linearCase{[]int{1, 33, 130}, 3 * unit, []int{275}, true, kernels.GELU, ordinary}.check(e),
			afterNorm(e, 3*unit))
	}
	return checks
}

// gatedCheck gives integer weights inputs that 8 bits hold exactly, since a gate magnifies their rounding.
// [ArithmeticChecks] has gated matmuls of any inputs.
func (c linearCase) gatedCheck(e encoding) Check {
	if e.format == kernels.FP8 {
		return c.check(e)
	}
	return Check{c.name(e), c.tolerance(e), func(r *rig) [][]float32 {
		return c.run(r, e, func(count int, deviation float64) []float32 {
			const step = 1.0 / 32
			values := r.normal(count, deviation/step)
			for i, x := range values {
				values[i] = -step * r.exactInput(e, i%c.inputs, -min(max(float32(math.Round(float64(x))), -127), 127))
			}
			return values
		})
	}}
}

// afterNorm covers a backend that rounds a matmul's input while it normalises it.
func afterNorm(e encoding, width int) Check {
	const rows, outputs = 7, 150
	return Check{fmt.Sprintf("linear/%v after a norm", e), e.tolerance(), func(r *rig) [][]float32 {
		weights := must(r.backend.LoadMatrix(kernels.MatrixSpec{Parts: []kernels.Tensor{r.weights(outputs, width, e)}, Format: e.format, Arithmetic: e.arithmetic}))
		residual, normed, norm := r.buffer(r.normal(rows*width, 1), width, precise), r.output(rows, width, ordinary), r.norm(width, true)
		all, some := r.output(rows, outputs, ordinary), r.output(2, outputs, ordinary)
		r.step(r.plain, plainBatch(rows), func(ops kernels.Ops) {
			ops.AddNorm(normed, residual, kernels.Buffer{}, norm)
			ops.Linear(all, normed, weights)
			ops.AddNorm(normed, residual, kernels.Buffer{}, norm)
			ops.Linear(some, normed.Slice(3, 5), weights)
		})
		return slices.Concat(r.read(all), r.read(some), r.read(normed))
	}}
}

// exactCheck has inputs that the format's activations hold exactly, which leaves no rounding for a
// small mistake to hide behind.
func (c linearCase) exactCheck(e encoding) Check {
	tolerance := rounding
	if e.format == kernels.FP8 && e.arithmetic != kernels.InBF16 {
		tolerance = c.fp8Sums()
	}
	return Check{fmt.Sprintf("linear/%v, %d exact inputs, rows %v", e, c.inputs, c.heights), tolerance, func(r *rig) [][]float32 {
		return c.run(r, e, func(count int, _ float64) []float32 {
			values := make([]float32, count)
			for i := range values {
				row, col := i/c.inputs, i%c.inputs
				x, scale := r.exactInput(e, col, float32(r.random.IntN(255)-127)), col/128%4 // a scale for each block
				if e.format == kernels.FP8 {
					if x, scale = floats.FromF8(r.finiteF8()), row%4; col%32 == 0 {
						x = -floats.MaxF8
					}
				}
				values[i] = x * float32(int(1)<<scale)
			}
			return values
		})
	}}
}

// exactInput takes a whole number within ±127, and gives one that makes its column's scale 1.
func (r *rig) exactInput(e encoding, col int, x float32) float32 {
	short := r.shortSums && e.format == kernels.Int8
	switch {
	case col%32 == 0, short && col%16 == 0:
		return -127
	case short && col%16 == 1:
		return 0
	case short:
		return float32(int(x) % 21)
	}
	return x
}

func (r *rig) finiteF8() uint8 { return uint8(r.random.IntN(0x7f) | r.random.IntN(2)<<7) }

// weights makes a tensor whose matmuls keep the scale of their inputs.
func (r *rig) weights(rows, cols int, e encoding) kernels.Tensor {
	r.integers = e.format == kernels.Int8 || e.format == kernels.Int4 || e.format == kernels.MXFP4
	deviation := 1 / math.Sqrt(float64(cols))
	if e.dtype.Format() == kernels.AsStored {
		return r.tensor(r.normal(rows*cols, deviation), cols, e.dtype)
	}
	t := kernels.Tensor{DType: e.dtype, Rows: rows, Cols: cols, Group: e.group}
	data, leading := make([]byte, rows*t.RowBytes()), make([]float32, t.ScaleBytes()/4)
	for row := range slices.Chunk(data, t.RowBytes()) {
		leading[0] = float32(deviation / 80 * (0.5 + r.random.Float64()))
		for i := 0; e.dtype == kernels.U4 && i < len(leading); i += 2 {
			// Four significant bits, so that a weight is exact in BF16. Either sign occurs in checkpoints.
			scale := math.Ldexp(float64(8+r.random.IntN(8))*float64(1-2*r.random.IntN(2)), math.Ilogb(deviation)-7+r.random.IntN(2))
			leading[i], leading[i+1] = float32(scale), float32(r.random.IntN(17))
		}
		floats.Encode(row, leading, kernels.F32)
		for i := 0; e.dtype == kernels.MX4 && i < t.ScaleBytes(); i++ {
			row[i] = uint8(127 + math.Ilogb(deviation) - r.random.IntN(3))
		}
		for i := t.ScaleBytes(); i < len(row); i++ {
			if row[i] = uint8(r.random.Uint32()); e.dtype == kernels.F8 {
				row[i] = r.finiteF8()
			}
		}
	}
	return cycling(t, rows, data)
}
