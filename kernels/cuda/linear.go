//go:build cuda

package cuda

import "github.com/penstock-llm/penstock/kernels"

func (r *runner) Linear(out, in kernels.Buffer, weights kernels.Matrix) {
	m, rows := weights.(*matrix), out.Rows
	expect(in.Rows == rows && in.Width == m.cols && out.Width == m.outputs(), "a product's buffers must fit its matrix")
	if rows == 0 {
		return
	}
	y := view(out)
	p := r.backend.problemOf(m, rows, y.precise())
	r.multiply(y, r.quantizeInputs(viewOf(in, kernels.BF16), rows, p), m, rows, p, r.backend.methodFor(p, rows))
}

// The ways to store results, as in epilogue.cuh.
const (
	asBF16 = iota
	asFloat
	addedToFloat
)

// multiply records a matmul by the given method. Its inputs are already quantized, if the problem needs that.
func (r *runner) multiply(y, x activations, m *matrix, rows int, p problem, how method) {
	if how.kernel == nil {
		if r.cublasLtMatmul(y, x, m, rows, p, how.algorithm) {
			return
		}
		how = r.backend.nativeMethod(p, rows)
	}
	if !y.precise() {
		r.matmul(how, y, asBF16, x, m, rows)
		return
	}
	r.matmul(how, y, asFloat, x, m, rows)
	if m.remainder != 0 {
		r.matmul(how, y, addedToFloat, x, &matrix{weights: m.remainder, shape: shape{rows: m.rows, cols: m.cols}}, rows)
	}
}

func (r *runner) matmul(how method, y activations, store uint64, x activations, m *matrix, rows int) {
	k, features := how.kernel, padded(m.rows)
	blocks := k.blocks(rows, features)
	// The method was tuned at one number of rows. The last bucket can have more, for which fewer splits fit.
	l := k.over(blocks, min(how.splits, k.maxSplits(blocks, x.stride))).with(
		y.address, integer(y.stride), store, m.scales, x.scales, m.bias, uint64(m.activation), x.address, m.weights, m.groups, m.groupShift(),
		integer(rows), integer(features), integer(x.stride), r.backend.splits.partials, r.backend.splits.arrivals)
	w := work{bytes: features*(m.rowBytes()+m.groupBytes()) + rows*(x.rowBytes()+y.rowBytes()), operations: 2 * rows * m.rows * m.cols}
	if x.dtype != kernels.I8 {
		r.record(l, w)
		return
	}
	r.record(l.withoutCodes(), w)
	// A block can quantize its results for the next matmul if they are whole groups. Only 128-token tiles have that code.
	if store == asBF16 && k.tile.tokens == 128 && k.tile.features*m.outputs()/m.rows%128 == 0 {
		r.latest = producer{out: y.address, rows: rows, int8Only: true}
	}
}
