//go:build cuda

package cuda

import (
	"fmt"
	"math"
	"slices"

	"github.com/penstock-llm/penstock/kernels"
	"github.com/penstock-llm/penstock/kernels/internal/host"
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
	caches      []cacheGroup
	ropes       []rope
	// Each layer overwrites these.
	queries, partials address
	// scratch takes the place of an encoder's KV pages. It has a page of one position for each row of a step.
	scratch address
}

// cacheGroup is one group's pool of pages, its kernels, and its plan for the step.
type cacheGroup struct {
	kernels.CacheGroup
	// pages has each layer's part of every page together, which suits the TLB.
	pages          address // an encoder has none
	layerPageBytes int

	attend         [len(attentionKinds)]*kernel
	kernelHeadSize int
	headStride     int // in partial results
	plan           planner
}

// rope serves the layers that have the same frequencies. It is zero if they don't rotate.
type rope struct {
	pairs                  int
	frequencies, rotations address
}

func (b *backend) newAttention(step *host.Step) (a attention, err error) {
	spec, set := step.Spec, &b.kernels.f16Cache
	if spec.Encoder { // to describe its scratch
		spec.PageSize, spec.Pages, spec.FP8Cache = 1, spec.MaxRows, false
	}
	if spec.FP8Cache {
		set = &b.kernels.fp8Cache
	}
	a.rotateStore = set.rotateStore
	queryBytes, partialBytes, scratchBytes := 0, 0, 0
	for _, group := range step.Caches {
		c, err := b.newCacheGroup(spec, group, set.attend)
		if err != nil {
			return a, err
		}
		a.caches = append(a.caches, c)
		queryBytes = max(queryBytes, spec.MaxRows*c.Heads*padded(c.HeadSize)*2)
		if spec.Encoder {
			scratchBytes = max(scratchBytes, spec.Pages*c.layerPageBytes)
		} else {
			partialBytes = max(partialBytes, c.plan.maxPartials()*c.Heads*recordBytes(c.headStride))
		}
	}
	a.ropes = make([]rope, max(len(step.RoPEs), 1)) // even without layers, beginStep fills in placeholders
	for i, frequencies := range step.RoPEs {
		if a.ropes[i], err = b.newRoPE(frequencies, spec.MaxRows); err != nil {
			return a, err
		}
	}
	if a.queries, err = b.allocate(queryBytes); err != nil {
		return a, err
	}
	if spec.Encoder {
		a.scratch, err = b.allocate(scratchBytes)
	} else {
		a.partials, err = b.allocate(partialBytes)
	}
	return a, err
}

func (b *backend) newCacheGroup(spec kernels.RunnerSpec, g kernels.CacheGroup, attend [len(headSizes)][len(attentionKinds)]*kernel) (c cacheGroup, err error) {
	size := slices.IndexFunc(headSizes[:], func(size int) bool { return g.HeadSize <= size })
	switch sharing := g.Heads / g.KVHeads; {
	case size < 0:
		return c, fmt.Errorf("the model's heads have %d dimensions, and CUDA takes up to %d", g.HeadSize, slices.Max(headSizes[:]))
	case sharing > blockQueries(decode, g.HeadSize):
		return c, fmt.Errorf("%d of the model's heads share each KV head, and CUDA takes up to %d", sharing, blockQueries(decode, g.HeadSize))
	case spec.Pages*g.KVHeads*2*spec.PageSize > math.MaxInt32:
		return c, fmt.Errorf("CUDA takes up to %d pages of this size: lower --kv-pages", math.MaxInt32/(g.KVHeads*2*spec.PageSize))
	}
	c = cacheGroup{
		CacheGroup: g, layerPageBytes: spec.LayerPageBytes(g),
		attend: attend[size], kernelHeadSize: headSizes[size], headStride: roundUp(g.HeadSize, 8),
		plan: newPlanner(spec, g, attend[size][decode].slots, attend[size][prefill].slots),
	}
	if !spec.Encoder {
		c.pages, err = b.allocate(len(g.Layers) * spec.Pages * c.layerPageBytes)
	}
	return c, err
}

func (b *backend) newRoPE(frequencies []float32, maxRows int) (r rope, err error) {
	if r.pairs = len(frequencies); r.pairs == 0 {
		return r, nil
	}
	if r.frequencies, err = b.sendFloats(frequencies); err != nil {
		return r, err
	}
	r.rotations, err = b.allocate(maxRows * r.pairs * 2 * 4)
	return r, err
}

// locate gives a layer's place in the step, its cache group, and the start of its own keys and values.
func (r *runner) locate(layer kernels.Attention) (host.Layer, *cacheGroup, address) {
	place := r.Layers[layer.Layer]
	c := &r.attention.caches[place.Cache]
	if r.Spec.Encoder {
		return place, c, r.attention.scratch
	}
	return place, c, c.pages + address(place.Index*r.Spec.Pages*c.layerPageBytes)
}

// copyPages queues the batch's copies, with a launch for each cache group.
func (r *runner) copyPages() error {
	for i := range r.attention.caches {
		c, k := &r.attention.caches[i], r.backend.kernels.copyPages
		chunks := c.layerPageBytes / 16
		l := k.over(ceilDiv(chunks, k.threads), len(c.Layers)).fewerThreads(chunks).with(
			r.uploadedBatch.address, integer(i), c.pages, integer(r.Spec.Pages*chunks), integer(chunks))
		if err := r.backend.issue(&l); err != nil {
			return err
		}
	}
	return nil
}

// beginStep fills in the placeholders from the previous step's results, and works out the rows' rotations.
func (r *runner) beginStep() {
	for _, rope := range r.attention.ropes {
		r.record(r.backend.kernels.beginStep.over(r.rows, 1).fewerThreads(max(rope.pairs, 1)).with(
			r.uploadedBatch.address, r.results.address, rope.rotations, rope.frequencies, integer(rope.pairs),
		), work{bytes: r.rows * rope.pairs * 8})
	}
}

func (r *runner) RotateStore(qkv kernels.Buffer, layer kernels.Attention) {
	place, c, pages := r.locate(layer)
	a, k, x := &r.attention, r.attention.rotateStore, viewOf(qkv, kernels.BF16)
	expect(qkv.Rows <= r.rows && qkv.Width == (c.Heads+2*c.KVHeads)*c.HeadSize, "qkv must fit the runner")
	for _, norm := range []*kernels.Norm{&layer.QueryNorm, &layer.KeyNorm} {
		expect(!norm.Centered && norm.Bias.Len == 0, "heads take only RMS normalisation")
	}
	keyScale, valueScale := r.CacheScales(layer)
	raw, lanes := r.takeScaling(x, qkv.Rows), c.kernelHeadSize/16
	threads := (c.Heads + c.KVHeads) * lanes
	r.record(k.over(qkv.Rows, ceilDiv(threads, k.threads)).fewerThreads(threads).with(
		r.uploadedBatch.address+address(r.batch.slotsAt(place.Cache)), x.address, integer(x.stride), a.queries, pages,
		integer(c.Heads), integer(c.KVHeads), integer(c.HeadSize), integer(c.plan.pageSize), integer(lanes), a.ropes[place.RoPE].rotations,
		addressOf(layer.QueryNorm.Weight, c.HeadSize), float(layer.QueryNorm.Epsilon),
		addressOf(layer.KeyNorm.Weight, c.HeadSize), float(layer.KeyNorm.Epsilon), float(1/keyScale), float(1/valueScale),
		raw.scales, raw.tokenScales, raw.bias,
	), work{bytes: 2 * qkv.Rows * x.rowBytes()})
}

func (r *runner) Attend(out, _ kernels.Buffer, layer kernels.Attention) {
	place, c, pages := r.locate(layer)
	a, y, sinks := &r.attention, viewOf(out, kernels.BF16), addressOf(layer.Sinks, c.Heads)
	expect(out.Rows >= r.Step.Rows() && out.Rows <= r.rows && out.Width == c.Heads*c.HeadSize, "attention's output must fit the runner")
	keyScale, valueScale := r.CacheScales(layer)
	plan, uploadedPlan := &c.plan, r.uploadedBatch.address+address(r.batch.planAt(place.Cache))
	for kind, k := range c.attend {
		blocks := len(plan.splits[kind]) * c.KVHeads
		if r.replayable && kind == decode { // a graph's grid can't follow the batch
			blocks = k.slots + out.Rows*c.KVHeads
		}
		r.record(k.over(blocks, 1).with(
			r.uploadedBatch.address, uploadedPlan, y.address, integer(y.stride), a.partials, sinks, integer(c.Heads), integer(c.HeadSize), integer(c.KVHeads),
			integer(plan.pageSize), a.queries, pages, integer(plan.window), integer(plan.ahead), float(layer.Scale*keyScale), float(valueScale),
		), work{bytes: plan.keys[kind] * c.layerPageBytes / plan.pageSize, operations: 4 * plan.scores[kind] * out.Width})
	}
	if r.replayable || plan.partials > 0 {
		r.record(r.backend.kernels.mergeAttention.byColumns(out.Rows, c.Heads*c.headStride).with(
			r.uploadedBatch.address, uploadedPlan, y.address, integer(y.stride), a.partials, sinks, integer(c.Heads), integer(c.HeadSize),
		).withoutCodes(), work{bytes: plan.partials * c.Heads * recordBytes(c.headStride)})
		if c.HeadSize == c.headStride {
			r.latest = producer{out: y.address, rows: out.Rows, byColumns: true}
		}
	}
}
