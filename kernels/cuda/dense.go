//go:build cuda

package cuda

import "github.com/penstock-llm/penstock/kernels"

func (r *runner) Embed(out kernels.Buffer, tokens, positions, types kernels.Matrix) {
	byToken, byPosition, byType := embedding(tokens, out.Width), embedding(positions, out.Width), embedding(types, out.Width)
	expect(out.Rows <= r.rows, "an embedding's buffer must fit the step")
	expect(types == nil || r.Spec.Encoder, "only an encoder's tokens have types")
	for i, row := range r.batch.rows[:out.Rows] {
		expect(row.token >= 0 && int(row.token) < byToken.rows, "a token must be in the vocabulary")
		expect(positions == nil || int(row.position) < byPosition.rows, "a position must be in its table")
		expect(types == nil || int(r.Types[i]) < byType.rows, "a token's type must be in its table")
	}
	y := view(out)
	r.record(r.backend.kernels.embed.over(out.Rows, 1).fewerThreads(y.stride/8).with(
		r.uploadedBatch.address, y.address, boolean(y.precise()), integer(y.stride),
		byToken.weights, byToken.scales, byPosition.weights, byPosition.scales, byType.weights, byType.scales,
	), work{bytes: out.Rows * (byToken.rowBytes() + y.rowBytes())})
}

// embedding returns the zero matrix for a table that is nil.
func embedding(table kernels.Matrix, width int) matrix {
	if table == nil {
		return matrix{}
	}
	m := table.(*matrix)
	expect(m.cols == width, "an embedding's buffer must fit its tables")
	expect(m.format <= kernels.Int8, "an embedding is held as stored or in int8")
	return *m
}

// normShare is how many numbers of a row each thread of add_norm holds.
const normShare = 16

func (r *runner) AddNorm(out, residual, delta kernels.Buffer, norm kernels.Norm) {
	k := r.backend.kernels.addNorm
	expect(residual.Rows == out.Rows && residual.Width == out.Width, "a norm's buffers must be alike")
	expect(out.Width <= normShare*k.threads, "a norm may be at most 16384 wide")
	y, sum, added, s := viewOf(out, kernels.BF16), viewOf(residual, kernels.F32), activations{}, scaling{}
	rowBytes := y.rowBytes() + sum.rowBytes()
	if delta.Storage != nil {
		expect(delta.Rows == out.Rows && delta.Width == out.Width, "a norm's buffers must be alike")
		added, rowBytes = viewOf(delta, kernels.BF16), 2*rowBytes
		s = r.takeScaling(added, out.Rows)
	}
	r.record(k.over(out.Rows, 1).fewerThreads(y.stride/normShare).with(
		y.address, sum.address, added.address, addressOf(norm.Weight, out.Width), addressOf(norm.Bias, out.Width),
		integer(out.Width), integer(y.stride), float(norm.Epsilon), boolean(norm.Centered), boolean(norm.Post),
		s.scales, s.tokenScales, s.bias,
	).withoutCodes(), work{bytes: out.Rows * rowBytes})
	r.latest = producer{out: y.address, rows: out.Rows}
}

func (r *runner) Select(out, in kernels.Buffer) {
	y := view(out)
	x, chunks := viewOf(in, y.dtype), y.rowBytes()/16
	expect(out.Rows <= r.outputs && in.Rows >= r.Step.Rows() && in.Width == out.Width, "selected rows must fit their buffers")
	r.selected = true
	r.record(r.backend.kernels.selectRows.over(out.Rows, 1).fewerThreads(chunks).with(r.uploadedBatch.address, y.address, x.address, integer(chunks)),
		work{bytes: 2 * out.Rows * y.rowBytes()})
}

func (r *runner) Mean(out, in kernels.Buffer) {
	y, x, k := viewOf(out, kernels.BF16), viewOf(in, kernels.BF16), r.backend.kernels.meanRows
	expect(r.Spec.Encoder, "only an encoder's rows have means")
	expect(out.Rows <= r.outputs && in.Rows >= r.rows && in.Width == out.Width, "pooled rows must fit their buffers")
	const warpColumns = 8
	r.record(k.over(out.Rows, ceilDiv(y.stride/warpColumns, k.threads/32)).with(r.uploadedBatch.address, y.address, x.address, integer(y.stride)),
		work{bytes: (r.rows + out.Rows) * y.rowBytes()})
}

// growEditedLogits makes a row for each block that samples.
func (r *runner) growEditedLogits(stride int) error {
	return r.backend.grow(&r.editedLogits, r.backend.gpu.multiprocessors*stride*kernels.F32.Size())
}

func (r *runner) SampleLogits(logits kernels.Buffer, first int) {
	expect(first >= 0 && first+logits.Rows <= r.outputs, "logits must belong to outputs")
	expect(int(r.step.sampling.highestToken) < logits.Width, "a sample's tokens must be in the vocabulary")
	x, k, multiprocessors := viewOf(logits, kernels.F32), r.backend.kernels.sample, r.backend.gpu.multiprocessors
	r.fail(r.growEditedLogits(x.stride))
	r.step.vocabulary = logits.Width

	const forks = 16 // blocks for the samples of a single output, where a group's branches start
	l := k.over(min(max(logits.Rows, forks), multiprocessors), 1)
	if logits.Width <= 8<<10 {
		l.threads = 128
	}
	r.record(l.with(r.uploadedSamples.address, r.results.address, x.address, integer(logits.Width), integer(x.stride),
		integer(first), integer(logits.Rows), r.editedLogits.address), work{bytes: logits.Rows * x.rowBytes()})
}

func (r *runner) Export(rows kernels.Buffer) {
	r.latest = producer{} // which must now write its results whole
	r.pass.exports = append(r.pass.exports, export{activations: view(rows), rows: rows.Rows, width: rows.Width, after: len(r.launches)})
}
