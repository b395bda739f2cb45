//go:build cuda

package cuda

import (
	"fmt"
	"math"
	"slices"

	"github.com/penstock-llm/penstock/kernels"
)

// headSizes have kernels of their own. A smaller head takes the next.
var headSizes = [...]int{64, 128, 256}

// The kinds of block, as the end of attend.cuh lists them.
const (
	decode = iota
	prefill
)

var attentionKinds = [...]string{decode: "decode", prefill: "prefill"}

// blockQueries is how many queries a block takes, with a warp for each 16.
func blockQueries(kind, headSize int) int {
	if kind == prefill && headSize <= 128 {
		return 128
	}
	return 64
}

// attentionSharedBytes is the larger of two stages of 16-bit keys and values, and the results that replace them.
func attentionSharedBytes(kind, headSize int) int {
	return max(2*2*keyTile*min(headSize, 128)*2, blockQueries(kind, headSize)*recordBytes(headSize))
}

// recordBytes is the size of one head's partial result: see partial.cuh.
func recordBytes(headStride int) int { return 4 * (headStride + 4) }

// attention is a runner's memory for it. heads.cuh has the layouts.
type attention struct {
	rotateStore *kernel
	kernels     [len(attentionKinds)]*kernel
	headSize    int // of the kernels
	headStride  int // in partial results
	// plans has a copy of planner for each window that a layer has had.
	planner planner
	plans   []*planner

	cache, queries, partials address
	frequencies, rotations   address // zero without RoPE
}

func (b *backend) newAttention(spec kernels.RunnerSpec) (a attention, err error) {
	size := slices.IndexFunc(headSizes[:], func(size int) bool { return spec.HeadSize <= size })
	switch sharing := spec.Heads / spec.KVHeads; {
	case size < 0:
		return a, fmt.Errorf("the model's heads have %d dimensions, and CUDA takes up to %d", spec.HeadSize, slices.Max(headSizes[:]))
	case sharing > blockQueries(decode, spec.HeadSize):
		return a, fmt.Errorf("%d of the model's heads share each KV head, and CUDA takes up to %d", sharing, blockQueries(decode, spec.HeadSize))
	case spec.Pages*spec.KVHeads*2*spec.PageSize > math.MaxInt32:
		return a, fmt.Errorf("CUDA takes up to %d pages of this size: lower --kv-pages", math.MaxInt32/(spec.KVHeads*2*spec.PageSize))
	}
	set := &b.kernels.f16Cache
	if spec.FP8Cache {
		set = &b.kernels.fp8Cache
	}
	a = attention{rotateStore: set.rotateStore, kernels: set.attend[size], headSize: headSizes[size], headStride: roundUp(spec.HeadSize, 8)}
	a.planner = newPlanner(spec, a.kernels[decode].slots, a.kernels[prefill].slots)
	if a.frequencies, err = b.sendFloats(spec.Frequencies); err != nil {
		return a, err
	}
	for _, part := range []struct {
		memory *address
		bytes  int
	}{
		{&a.queries, spec.MaxRows * spec.Heads * padded(spec.HeadSize) * 2},
		{&a.partials, a.planner.mostParts() * spec.Heads * recordBytes(a.headStride)},
		{&a.rotations, spec.MaxRows * len(spec.Frequencies) * 2 * 4},
		{&a.cache, spec.Pages * int(spec.PageBytes())},
	} {
		if part.bytes > 0 && err == nil {
			*part.memory, err = b.allocate(part.bytes)
		}
	}
	return a, err
}

// layerPageBytes is one layer's part of a page. Each layer's pages lie together, which suits the TLB.
func (r *runner) layerPageBytes() int { return int(r.Spec.PageBytes()) / r.Spec.Layers }

func (r *runner) layerCache(layer int) address {
	expect(layer >= 0 && layer < r.Spec.Layers, "a layer must be one of the runner's")
	return r.attention.cache + address(layer*r.Spec.Pages*r.layerPageBytes())
}

func (r *runner) copyPages() launch {
	k, chunks := r.backend.kernels.copyPages, r.layerPageBytes()/16
	return k.over(ceilDiv(chunks, k.threads), r.Spec.Layers).fewerThreads(chunks).with(
		r.uploadedBatch.address, r.attention.cache, integer(r.Spec.Pages*chunks), integer(chunks))
}

// beginStep fills in the placeholders from the previous step's results, and works out the rows' rotations.
func (r *runner) beginStep() {
	a, pairs := &r.attention, len(r.Spec.Frequencies)
	r.record(r.backend.kernels.beginStep.over(r.rows, 1).fewerThreads(max(pairs, 1)).with(
		r.uploadedBatch.address, r.results.address, a.rotations, a.frequencies, integer(pairs),
	), work{bytes: r.rows * pairs * 8})
}

func (r *runner) RotateStore(qkv kernels.Buffer, layer kernels.Attention) {
	s, a, k, x := &r.Spec, &r.attention, r.attention.rotateStore, viewOf(qkv, kernels.BF16)
	expect(qkv.Rows <= r.rows && qkv.Width == (s.Heads+2*s.KVHeads)*s.HeadSize, "qkv must fit the runner")
	for _, norm := range []*kernels.Norm{&layer.QueryNorm, &layer.KeyNorm} {
		expect(!norm.Centered && norm.Bias == nil, "heads take only RMS normalisation")
	}
	keyScale, valueScale := r.CacheScales(layer)
	raw, lanes := r.takeScaling(x, qkv.Rows), a.headSize/16
	threads := (s.Heads + s.KVHeads) * lanes
	r.record(k.over(qkv.Rows, ceilDiv(threads, k.threads)).fewerThreads(threads).with(
		r.uploadedBatch.address, x.address, integer(x.stride), a.queries, r.layerCache(layer.Layer),
		integer(s.Heads), integer(s.KVHeads), integer(s.HeadSize), integer(s.PageSize), integer(lanes), a.rotations,
		addressOf(layer.QueryNorm.Weight, s.HeadSize), float(layer.QueryNorm.Epsilon),
		addressOf(layer.KeyNorm.Weight, s.HeadSize), float(layer.KeyNorm.Epsilon), float(1/keyScale), float(1/valueScale),
		raw.scales, raw.tokenScales, raw.bias,
	), work{bytes: 2 * qkv.Rows * x.rowBytes()})
}

// planFor gives the plan for a window, and its place in the step. A new one is empty until the step is planned again.
func (r *runner) planFor(window int) (*planner, address) {
	a := &r.attention
	i := slices.IndexFunc(a.plans, func(p *planner) bool { return p.window == window })
	if i < 0 {
		i, a.plans = len(a.plans), append(a.plans, new(a.planner))
		a.plans[i].window = window
	}
	return a.plans[i], r.uploadedBatch.address + address(r.batch.planAt(i))
}

func (r *runner) Attend(out, _ kernels.Buffer, layer kernels.Attention) {
	s, a, y, sinks := &r.Spec, &r.attention, viewOf(out, kernels.BF16), addressOf(layer.Sinks, r.Spec.Heads)
	expect(out.Rows >= r.Step.Rows() && out.Rows <= r.rows && out.Width == s.Heads*s.HeadSize, "attention's output must fit the runner")
	keyScale, valueScale := r.CacheScales(layer)
	window := math.MaxInt32
	if layer.Window > 0 {
		window = min(window, layer.Window)
	}
	plan, uploadedPlan := r.planFor(window)
	for kind, k := range a.kernels {
		blocks := len(plan.pieces[kind]) * s.KVHeads
		if r.replayable && kind == decode { // a graph's grid can't follow the batch
			blocks = k.slots + out.Rows*s.KVHeads
		}
		r.record(k.over(blocks, 1).with(
			r.uploadedBatch.address, uploadedPlan, y.address, integer(y.stride), a.partials, sinks, integer(s.Heads), integer(s.HeadSize), integer(s.KVHeads),
			integer(s.PageSize), a.queries, r.layerCache(layer.Layer), integer(window), float(layer.Scale*keyScale), float(valueScale),
		), work{bytes: plan.keys[kind] * r.layerPageBytes() / s.PageSize, operations: 4 * plan.scores[kind] * out.Width})
	}
	if r.replayable || plan.parts > 0 {
		r.record(r.backend.kernels.mergeAttention.byColumns(out.Rows, s.Heads*a.headStride).with(
			r.uploadedBatch.address, uploadedPlan, y.address, integer(y.stride), a.partials, sinks, integer(s.Heads), integer(s.HeadSize),
		).withoutCodes(), work{bytes: plan.parts * s.Heads * recordBytes(a.headStride)})
		if s.HeadSize == a.headStride {
			r.latest = producer{out: y.address, rows: out.Rows, byColumns: true}
		}
	}
}
