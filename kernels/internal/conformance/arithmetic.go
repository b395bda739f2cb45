package conformance

import (
	"cmp"
	"fmt"
	"math"
	"slices"

	"github.com/penstock-llm/penstock/kernels"
)

// inEachArithmetic gives the encodings in every arithmetic that the device offers them.
func inEachArithmetic(device kernels.Device, encodings ...encoding) (all []encoding) {
	for _, e := range encodings {
		for _, arithmetic := range device.Arithmetics[e.format] {
			all = append(all, e.in(arithmetic))
		}
	}
	return all
}

// ArithmeticChecks hold a device to each arithmetic that it offers for quantized weights.
func ArithmeticChecks(device kernels.Device) (checks []Check) {
	for _, e := range inEachArithmetic(device, quantized...) {
		unit := cmp.Or(e.group, 70)
		checks = append(checks,
			linearCase{[]int{7, 130, 770}, unit, []int{150, 150}, true, kernels.SwiGLU, ordinary}.check(e),
			linearCase{[]int{7, 130}, unit, []int{150, 150}, true, kernels.GeGLU, ordinary}.check(e),
			linearCase{[]int{1, 33, 130}, 3 * unit, []int{275}, true, kernels.GELU, ordinary}.check(e))
		if e.arithmetic == kernels.InBF16 { // which the suite's precise matmuls cover
			continue
		}
		checks = append(checks,
			linearCase{slices.Concat(everyTile, everyGPUTile), 9 * unit, []int{40, 9, 9}, true, kernels.Identity, precise}.check(e),
			linearCase{[]int{7, 45, 300}, 33 * unit, []int{270}, false, kernels.Identity, precise}.check(e),
			extremeInputs(e), afterNorm(e, 3*unit),
			layerCase{5, 16, 3 * unit, kernels.SwiGLU}.check(e), layerCase{140, 32, 3 * unit, kernels.GELU}.check(e),
			layerCase{270, 16, 5 * unit, kernels.SwiGLU}.check(e), layerCase{140, 16, 3 * unit, kernels.GeGLU}.check(e))
	}
	for _, e := range inEachArithmetic(device, codes(kernels.I8, 0), codes(kernels.F8, 0)) {
		checks = append(checks, layerCase{140, 10, 50, kernels.SwiGLU}.check(e))
		if e.arithmetic != kernels.InBF16 {
			checks = append(checks, wideInner(e))
		}
	}
	return checks
}

// extremeInputs has rows of zeros, of outliers, of the largest integer sums, and with a NaN, which must spoil no other.
func extremeInputs(e encoding) Check {
	c := linearCase{nil, 384, []int{40}, true, kernels.Identity, precise}
	return Check{fmt.Sprintf("linear/%v, extreme inputs", e), c.tolerance(e), func(r *rig) [][]float32 {
		extreme := map[kernels.DType]byte{kernels.I8: 0x80, kernels.F8: 0xfe, kernels.U4: 0xff}[e.dtype]
		weights := edited(r.weights(c.outputs(), c.inputs, e), func(row int, _, codes []byte) {
			if row == 0 {
				copy(codes, slices.Repeat([]byte{extreme}, len(codes)))
			}
		})
		spec := kernels.MatrixSpec{Parts: []kernels.Tensor{weights}, Format: e.format, Arithmetic: e.arithmetic}
		values := r.normal(7*c.inputs, 1)
		rows := slices.Collect(slices.Chunk(values, c.inputs))
		clear(rows[0])
		clear(rows[1][128:256])
		rows[2][5], rows[2][300] = 3e4, -1e3
		for i := range c.inputs {
			rows[3][i], rows[4][i] = 3, -0x1p-40
		}
		rows[5][200] = float32(math.NaN())
		results := r.multiply(values, must(r.backend.LoadMatrix(spec)), c)
		for i, x := range results[5] {
			if results[5][i] = 0; math.IsNaN(float64(x)) {
				results[5][i] = 1
			}
		}
		return results
	}}
}

// layerCase is a transformer's layer, in which a backend may move work between neighbouring operations.
type layerCase struct {
	rows, headSize, inner int
	activation            kernels.Activation
}

// Each result is of only one or two matmuls, since rounding errors pile up along a chain.
func (c layerCase) check(e encoding) Check { return c.checkWith(e, max(e.group/c.headSize, 4), 1) }

func (c layerCase) checkWith(e encoding, heads, kvHeads int) Check {
	return Check{fmt.Sprintf("layer/%v, %d heads, %+v", e, heads, c), 1.5 * e.tolerance(), func(r *rig) (results [][]float32) {
		const pageSize = 32
		a := attentionCase{heads: heads, kvHeads: kvHeads, headSize: c.headSize, pageSize: pageSize, rotate: true}.start(r, c.rows/pageSize+1)
		a.layers[0].Scale = 0.1
		hidden, upParts := a.outWidth, []int{c.inner}
		if c.activation.Gated() {
			upParts = append(upParts, c.inner)
		}
		toQKV := linearCase{inputs: hidden, parts: []int{a.width}, bias: true}.load(r, e)
		output := linearCase{inputs: hidden, parts: []int{hidden}, bias: true}.load(r, e)
		up := linearCase{inputs: hidden, parts: upParts, bias: true, activation: c.activation}.load(r, e)
		down := linearCase{inputs: c.inner, parts: []int{hidden}}.load(r, e)

		buffer := func(width int) kernels.Buffer { return r.output(c.rows, width, ordinary) }
		zeros := func() kernels.Buffer { return r.buffer(make([]float32, c.rows*hidden), hidden, precise) }
		in, norm := r.buffer(r.normal(c.rows*hidden, 1), hidden, ordinary), r.norm(hidden, false)
		qkv, attended, delta, normed, inner := buffer(a.width), buffer(hidden), buffer(hidden), buffer(hidden), buffer(c.inner)
		afterAttention, afterMLP, afterNorm := zeros(), zeros(), buffer(hidden)
		batch := &kernels.Batch{Tokens: countTo(c.rows), Groups: []kernels.Group{a.group(a.grow(&sequence{}, c.rows))}}
		r.step(a.runner, batch, func(ops kernels.Ops) {
			ops.Linear(qkv, in, toQKV)
			ops.RotateStore(qkv, a.layers[0])
			ops.Attend(attended, qkv, a.layers[0])
			ops.Linear(delta, attended, output)
			ops.AddNorm(normed, afterAttention, delta, norm)
			ops.Linear(afterNorm, normed, output)

			ops.Linear(inner, in, up)
			ops.Linear(delta, inner, down)
			ops.AddNorm(normed, afterMLP, delta, norm)
		})
		return slices.Concat(r.read(attended), r.read(afterAttention), r.read(afterNorm), r.read(afterMLP))
	}}
}

// wideInner has rows that are too long for a GPU's block to keep at hand while it rounds them.
func wideInner(e encoding) Check {
	const rows, hidden, width = 66, 32, 16384 + 200
	return Check{fmt.Sprintf("layer/%v, a wide MLP", e), e.tolerance(), func(r *rig) [][]float32 {
		up := linearCase{inputs: hidden, parts: []int{width, width}, activation: kernels.SwiGLU}.load(r, e)
		down := linearCase{inputs: width, parts: []int{hidden}}.load(r, e)
		in, inner, out := r.buffer(r.normal(rows*hidden, 1), hidden, ordinary), r.output(rows, width, ordinary), r.output(rows, hidden, ordinary)
		r.step(r.plain, plainBatch(rows), func(ops kernels.Ops) {
			ops.Linear(inner, in, up)
			ops.Linear(out, inner, down)
		})
		return r.read(out)
	}}
}
