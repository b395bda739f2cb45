//go:build cuda

package cuda

import (
	"encoding/binary"
	"slices"

	"github.com/penstock-llm/penstock/kernels"
)

// expertTiles must match experts_*.cu. With the first two, one tile covers all of an expert's rows, up
// to 64, so that a decode step reads its weights once. The last has lower occupancy, and is for prefills.
var expertTiles = [...]tile{
	{tokens: 8, features: 64, threads: 128, sharedKiB: 74, minInputs: 512},
	{tokens: 64, features: 128, threads: 128, sharedKiB: 74},
	{tokens: 128, features: 256, threads: 256, sharedKiB: 98},
}

// experts stacks the weights of all the experts in two matrices. Each expert has the same padded number of rows.
type experts struct {
	gateUp, down         *matrix
	count, topK, maxRows int
	limit                float32

	// Scratch memory: see routing.cuh. The last three have a row for each choice, which is a token and one of its experts.
	routing, lists, routerWeights, inner, results address
}

func (e *experts) Bytes() int64 { return e.gateUp.Bytes() + e.down.Bytes() }

// routingBytes is the size of routing.cuh's Routing, which starts with the lists' lengths.
const routingBytes = 4*kernels.MaxExperts + 8

func (b *backend) LoadExperts(spec kernels.ExpertsSpec) (kernels.Experts, error) {
	if err := spec.Validate(); err != nil {
		return nil, err
	}
	return b.newExperts(spec, b.loadMatrix)
}

func (b *backend) newExperts(spec kernels.ExpertsSpec, load func(kernels.MatrixSpec) (*matrix, error)) (e *experts, err error) {
	e = &experts{count: spec.Count, topK: spec.TopK, maxRows: spec.MaxRows, limit: spec.Limit}
	format := spec.Gate.DType.Format()
	if e.gateUp, err = load(kernels.MatrixSpec{
		Parts: []kernels.Tensor{padExperts(spec.Gate, e.count), padExperts(spec.Up, e.count)}, Format: format,
		Bias: padBiases(slices.Concat(spec.GateBias, spec.UpBias), 2*e.count), Activation: kernels.SwiGLU, // which interleaves them
	}); err != nil {
		return nil, err
	}
	if e.down, err = load(kernels.MatrixSpec{
		Parts: []kernels.Tensor{padExperts(spec.Down, e.count)}, Format: format, Bias: padBiases(spec.DownBias, e.count),
	}); err != nil {
		return nil, err
	}
	return e, b.within(func() error { return b.shareScratch(e) })
}

// padExperts follows each expert's rows with zeros up to their padded number, and lets a read span experts.
func padExperts(t kernels.Tensor, count int) kernels.Tensor {
	rows, rowBytes, all := t.Rows/count, t.RowBytes(), t
	all.Rows = count * padded(rows)
	all.Read = func(dst []byte, first int) error {
		for expert, row := first/padded(rows), first%padded(rows); len(dst) > 0; expert, row = expert+1, 0 {
			end := min(len(dst), (padded(rows)-row)*rowBytes)
			stored := min(end, max(rows-row, 0)*rowBytes)
			if stored > 0 {
				if err := t.Read(dst[:stored], expert*rows+row); err != nil {
					return err
				}
			}
			clear(dst[stored:end])
			dst = dst[end:]
		}
		return nil
	}
	return all
}

func padBiases(biases []float32, count int) []float32 {
	rows := len(biases) / count
	all := make([]float32, count*padded(rows))
	for expert := range count {
		copy(all[expert*padded(rows):], biases[expert*rows:][:rows])
	}
	return all
}

// shareScratch gives the experts their scratch memory. It reuses that of earlier layers if it is large enough.
func (b *backend) shareScratch(e *experts) error {
	choices, bytes := e.maxRows*e.topK, 0
	parts := []*address{&e.routing, &e.lists, &e.routerWeights, &e.inner, &e.results}
	for i, size := range []int{
		routingBytes + 8*choices, 4 * e.count * e.maxRows, 4 * choices, 2 * choices * padded(e.down.cols), 2 * choices * padded(e.gateUp.cols),
	} {
		*parts[i], bytes = address(bytes), roundUp(bytes+size, 256)
	}
	if err := b.growScratch(&b.expertScratch, bytes); err != nil {
		return err
	}
	for _, part := range parts {
		*part += b.expertScratch.address
	}
	return b.clear(e.routing, routingBytes)
}

func (r *runner) MoE(out, in, scores kernels.Buffer, weights kernels.Experts) {
	e, rows, k := weights.(*experts), out.Rows, &r.backend.kernels
	expect(in.Rows == rows && scores.Rows == rows && rows <= e.maxRows, "an MoE layer's buffers must have the same rows, up to its most")
	expect(in.Width == e.gateUp.cols && out.Width == in.Width && scores.Width == e.count, "an MoE layer's buffers must fit its experts")
	if rows == 0 {
		return
	}
	y, x, s, realRows := viewOf(out, kernels.BF16), viewOf(in, kernels.BF16), viewOf(scores, kernels.F32), r.realRows(rows)
	r.record(k.route.over(ceilDiv(rows, k.route.threads/32), 1).with(
		e.routing, e.lists, e.routerWeights, realRows, integer(rows), integer(e.topK), s.address, integer(s.stride), integer(e.count),
		integer(expertTiles[e.tileFor(rows)].tokens),
	), work{bytes: rows * s.rowBytes()})
	r.profileChosen(e)
	r.expertMatmul(e, e.gateUp, e.inner, x.address, rows)
	r.expertMatmul(e, e.down, e.results, e.inner, rows)
	r.record(k.sumExperts.over(rows, 1).fewerThreads(y.stride/8).with(
		e.routing, e.routerWeights, realRows, integer(e.topK), y.address, integer(y.stride), e.results,
	), work{bytes: rows * (e.topK + 1) * y.rowBytes()})
}

// realRows returns the device address of the count of a buffer's rows that are not graph padding, or zero if
// it has no padding. If the step's rows and outputs are padded to the same size, buffers after Select hold outputs.
func (r *runner) realRows(rows int) address {
	switch {
	case r.replayable && r.selected && rows == r.outputs:
		return r.uploadedBatch.address + realOutputsAt
	case r.replayable && rows == r.rows:
		return r.uploadedBatch.address + realRowsAt
	}
	return 0
}

// tileFor depends only on the total number of rows, since a graph's launches can't depend on the routing.
func (e *experts) tileFor(rows int) int {
	switch {
	case rows <= expertTiles[0].tokens:
		return 0
	case rows*e.topK <= e.count*expertTiles[2].tokens: // an average expert would not fill the widest tile
		return 1
	}
	return 2
}

func (r *runner) expertMatmul(e *experts, m *matrix, out, in address, rows int) {
	t, k := expertTiles[e.tileFor(rows)], r.backend.kernels.experts[m.format][e.tileFor(rows)]
	choices, features, inputs, gated := rows*e.topK, m.rows/e.count, padded(m.cols), m == e.gateUp
	// The grid covers the most runs there can be: at worst, each expert's first choice starts a run of its own.
	firstRuns := min(choices, e.count)
	runs := min(firstRuns+(choices-firstRuns)/t.tokens, e.count*ceilDiv(rows, t.tokens))
	blocks, choicesPerInput := runs*ceilDiv(features, t.features), 1
	if gated {
		choicesPerInput = e.topK
	}
	r.record(k.over(blocks, k.splitsToFill(blocks, inputs)).with(
		e.routing, e.lists, integer(rows), out, m.scales, m.bias, boolean(gated), float(e.limit), in, integer(choicesPerInput),
		m.weights, integer(features*m.rowBytes()), integer(features), integer(inputs), r.backend.splits.partials, r.backend.splits.arrivals,
	), work{bytes: 2 * choices * (inputs/choicesPerInput + m.outputs()/e.count), operations: 2 * choices * features * inputs})
}

// profileChosen adds the chosen experts' weights to the work of the next two launches. Only the
// device knows which they are, so a profiled step downloads each expert's number of rows.
func (r *runner) profileChosen(e *experts) {
	if r.backend.options.OnKernel == nil {
		return
	}
	f, next := r.pass, len(r.launches)
	lengths := activations{address: e.routing, stride: e.count, dtype: kernels.F32}
	f.exports = append(f.exports, export{activations: lengths, rows: 1, after: next, profile: func(lengths []byte) {
		for length := range slices.Chunk(lengths, 4) {
			if binary.LittleEndian.Uint32(length) > 0 {
				f.runs[next].Bytes += float64(e.gateUp.Bytes() / int64(e.count))
				f.runs[next+1].Bytes += float64(e.down.Bytes() / int64(e.count))
			}
		}
	}})
}
