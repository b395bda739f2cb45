package conformance

import (
	"fmt"
	"slices"

	"github.com/penstock-llm/penstock/kernels"
)

// encoding is a stored type, the format that it is loaded in, and the arithmetic that it asks for.
type encoding struct {
	dtype      kernels.DType
	format     kernels.Format
	group      int
	arithmetic kernels.Arithmetic
}

var floatEncodings = []encoding{
	{dtype: kernels.F32}, {dtype: kernels.F16}, {dtype: kernels.BF16},
	{dtype: kernels.F32, format: kernels.Int8}, {dtype: kernels.F16, format: kernels.Int8}, {dtype: kernels.BF16, format: kernels.Int8},
}

func (e encoding) in(arithmetic kernels.Arithmetic) encoding {
	e.arithmetic = arithmetic
	return e
}

func (e encoding) String() string {
	if e.arithmetic != kernels.Auto {
		return fmt.Sprintf("%v in %v", e.in(kernels.Auto), e.arithmetic)
	}
	if e.group > 0 {
		return fmt.Sprintf("%v by %d", e.dtype, e.group)
	}
	if e.format != e.dtype.Format() {
		return e.dtype.String() + " as int8"
	}
	return e.dtype.String()
}

// tolerance allows for the rounding of activations that the format permits.
func (e encoding) tolerance() float64 {
	return [...]float64{
		kernels.AsStored: rounding, kernels.Int8: int8Rounding, kernels.FP8: fp8Rounding, kernels.Int4: int8Rounding, kernels.MXFP4: int8Rounding,
	}[e.format]
}

func embedCheck(e encoding) Check {
	return Check{fmt.Sprintf("embed/%v", e), exact, func(r *rig) [][]float32 {
		const vocabulary, width = 77, 70
		values := r.normal(vocabulary*width, 1)
		clear(values[5*width : 6*width])
		copy(values[6*width:], r.normal(width, 1e-6)) // subnormal in F16
		stored := r.tensor(values, width, e.dtype)
		if e.dtype == kernels.I8 {
			stored = r.weights(vocabulary, width, e)
		}
		tokens := must(r.backend.LoadMatrix(kernels.MatrixSpec{Parts: []kernels.Tensor{stored}, Format: e.format}))
		positions := r.table(r.normal(vocabulary*width, 1), width)
		alone, positioned := r.output(vocabulary, width, precise), r.output(vocabulary, width, precise)
		batch := plainBatch(vocabulary)
		slices.Reverse(batch.Tokens)
		r.step(r.plain, batch, func(ops kernels.Ops) {
			ops.Embed(alone, tokens, nil, nil)
			ops.Embed(positioned, tokens, positions, nil)
		})
		return slices.Concat(r.read(alone), r.read(positioned))
	}}
}

func normCheck(width int, centered bool) Check {
	return Check{fmt.Sprintf("norm/width %d, centered %t", width, centered), rounding, func(r *rig) [][]float32 {
		const rows = 37
		values := r.normal(rows*width, 1)
		for i := range values {
			values[i] += 3
		}
		residual, delta := r.buffer(values, width, precise), r.buffer(r.normal(rows*width, 1), width, ordinary)
		alone, added, norm := r.output(rows, width, ordinary), r.output(rows, width, ordinary), r.norm(width, centered)
		r.step(r.plain, plainBatch(rows), func(ops kernels.Ops) {
			ops.AddNorm(alone, residual, kernels.Buffer{}, norm)
			ops.AddNorm(added, residual, delta, norm)
		})
		return slices.Concat(r.read(alone), r.read(added), r.read(residual))
	}}
}

type linearCase struct {
	heights    []int // of the batches
	inputs     int
	parts      []int
	bias       bool
	activation kernels.Activation
	precise    bool // is its output
}

// Heights of batches that reach every shape of tile.
var (
	everyTile    = []int{0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15, 29}
	everyGPUTile = []int{8, 16, 17, 64, 65, 128, 129, 257}
)

func linearChecks() (checks []Check) {
	for _, e := range floatEncodings {
		for _, c := range []linearCase{
			{everyTile, 70, []int{40, 9, 9}, true, kernels.Identity, precise},
			{[]int{7, 45}, 576, []int{300}, false, kernels.Identity, precise},
			{[]int{1, 33}, 20, []int{75}, true, kernels.GELU, precise},
			{[]int{7, 33}, 200, []int{101, 101}, true, kernels.SwiGLU, precise},
			{[]int{150}, 8200, []int{36}, false, kernels.Identity, precise},
		} {
			checks = append(checks, c.check(e))
		}
		if e.dtype != kernels.BF16 {
			continue
		}
		for _, c := range []linearCase{
			{everyGPUTile, 1100, []int{270}, true, kernels.Identity, precise},
			{[]int{7, 130, 770}, 40, []int{270}, false, kernels.Identity, ordinary},
			{[]int{7, 130, 770}, 41, []int{150, 150}, true, kernels.SwiGLU, ordinary},
			{[]int{7, 130}, 42, []int{75}, true, kernels.GELU, ordinary},
		} {
			checks = append(checks, c.check(e))
		}
	}
	whole := linearCase{slices.Concat(everyTile, everyGPUTile), 320, []int{50}, true, kernels.Identity, precise}
	return append(checks, preciseWeights(), whole.exactCheck(encoding{dtype: kernels.F32, format: kernels.Int8}))
}

// preciseWeights uses weights that BF16 does not hold, on any device.
func preciseWeights() Check {
	return Check{"linear/precise weights", rounding, func(r *rig) [][]float32 {
		const rows, inputs, outputs = 7, 70, 40
		weights := must(r.backend.LoadMatrix(kernels.MatrixSpec{
			Parts: []kernels.Tensor{tensor(r.normal(outputs*inputs, 1), inputs, kernels.F32)}, Bias: r.normal(outputs, 1), Precise: true,
		}))
		return r.multiply(r.normal(rows*inputs, 1), weights, linearCase{inputs: inputs, parts: []int{outputs}, precise: true})
	}}
}

func (c linearCase) check(e encoding) Check {
	return Check{c.name(e), c.tolerance(e), func(r *rig) [][]float32 { return c.run(r, e, r.normal) }}
}

func (c linearCase) name(e encoding) string {
	return fmt.Sprintf("linear/%v, %d inputs, %v, rows %v", e, c.inputs, c.activation, c.heights)
}

// tolerance is tight if the arithmetic is named, since the reference then rounds the inputs alike.
func (c linearCase) tolerance(e encoding) float64 {
	switch e.arithmetic {
	case kernels.Auto:
		return e.tolerance()
	case kernels.InFP8:
		return c.fp8Sums()
	}
	return rounding
}

func (c linearCase) fp8Sums() float64 {
	tolerance := fp8Sums * max(1, float64(c.inputs)/fp8Depth)
	if c.activation.Gated() { // it multiplies two sums, of which the gate counts up to twice
		return 3 * tolerance
	}
	return tolerance
}

func (c linearCase) outputs() int {
	if c.activation.Gated() {
		return c.parts[0]
	}
	total := 0
	for _, part := range c.parts {
		total += part
	}
	return total
}

func (c linearCase) load(r *rig, e encoding) kernels.Matrix {
	spec := kernels.MatrixSpec{Activation: c.activation, Format: e.format, Arithmetic: e.arithmetic}
	for _, part := range c.parts {
		spec.Parts = append(spec.Parts, r.weights(part, c.inputs, e))
	}
	if c.bias {
		spec.Bias = r.normal(spec.Rows(), 1)
	}
	return must(r.backend.LoadMatrix(spec))
}

func (c linearCase) run(r *rig, e encoding, input func(count int, deviation float64) []float32) (rows [][]float32) {
	weights := c.load(r, e)
	for _, height := range c.heights {
		rows = append(rows, r.multiply(input(height*c.inputs, 1), weights, c)...)
	}
	return rows
}

func (r *rig) multiply(inputs []float32, weights kernels.Matrix, c linearCase) [][]float32 {
	in := r.buffer(inputs, c.inputs, ordinary)
	out := r.output(in.Rows, c.outputs(), c.precise)
	r.step(r.plain, plainBatch(min(max(in.Rows, 1), plainRows)), func(ops kernels.Ops) { ops.Linear(out, in, weights) })
	return r.read(out)
}
