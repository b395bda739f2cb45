package cpu

// #include "jobs.h"
import "C"

import (
	"math"
	"slices"

	"github.com/penstock-llm/penstock/kernels"
)

// attentionPlan is worked out once a step, for all the layers of a cache group.
type attentionPlan struct {
	tables []int32
	pages  []int32
	blocks []C.query_block
	// The jobs lack only what differs between layers.
	rotate C.rotate_job
	attend C.attend_job
}

func (r *runner) planAttention(cache int) {
	c := &r.caches[cache]
	plan := &c.plan
	plan.tables, plan.pages, plan.blocks = plan.tables[:0], plan.pages[:0], plan.blocks[:0]
	perRow := c.Heads / c.KVHeads
	for _, group := range r.Batch.Groups {
		firstRow := len(plan.tables)
		for _, branch := range group.Branches {
			for range branch.Rows {
				plan.tables = append(plan.tables, int32(len(plan.pages)))
			}
			plan.pages = append(plan.pages, branch.Tables[cache]...)
		}
		r.planBlocks(c, group, firstRow*perRow, (len(plan.tables)-firstRow)*perRow)
	}
	plan.rotate = C.rotate_job{slots: pin[C.int32_t](&r.pinner, r.Slots[cache])}
	plan.attend = C.attend_job{
		positions:    pin[C.int32_t](&r.pinner, r.Positions),
		tables:       pin[C.int32_t](&r.pinner, plan.tables),
		pages:        pin[C.int32_t](&r.pinner, plan.pages),
		blocks:       pin[C.query_block](&r.pinner, plan.blocks),
		block_count:  C.int(len(plan.blocks)),
		state_stride: C.size_t(r.stateStride(c)),
	}
}

// splits is how many tasks a block makes. With few blocks the threads share out their segments
// instead, unless the states that they leave would take too much memory.
func (r *runner) splits(c *cacheGroup) int {
	const tasksPerThread, maxStateBytes = 8, 128 << 20
	threads, blocks := r.backend.threads, len(c.plan.blocks)*c.KVHeads
	if threads == 1 || blocks == 0 || blocks >= tasksPerThread*threads {
		return 1
	}
	segments, perRow := 1, C.int32_t(c.Heads/c.KVHeads)
	for _, block := range c.plan.blocks {
		positions := r.Positions[block.first/perRow : (block.first+block.count-1)/perRow+1]
		first, last := firstSeen(int(slices.Min(positions)), c.Window), int(slices.Max(positions))
		segments = max(segments, last/C.SEGMENT-first/C.SEGMENT+1)
	}
	if r.stateBytes(c, segments) > maxStateBytes {
		return 1
	}
	return segments
}

// firstSeen is the earliest position that a row at this one attends to.
func firstSeen(position, window int) int {
	if window == 0 {
		return 0
	}
	return max(position+1-window, 0)
}

func (r *runner) stateStride(c *cacheGroup) int {
	return C.STATE_HEADER + roundUp(c.HeadSize, int(r.backend.set.lanes))
}

func (r *runner) stateBytes(c *cacheGroup, splits int) int {
	return 4 * r.Rows() * c.Heads * splits * r.stateStride(c)
}

// planBlocks cuts a group's queries into blocks of near equal size.
func (r *runner) planBlocks(c *cacheGroup, group kernels.Group, first, queries int) {
	// Branches read their shared pages from memory, so as many as can go together.
	size := C.BLOCK_QUERIES
	if len(group.Branches) == 1 {
		size = int(c.methods.prompt_queries)
	}
	for blocks := ceilDiv(queries, size); blocks > 0; blocks-- {
		count := queries / blocks
		c.plan.blocks = append(c.plan.blocks, C.query_block{
			first: C.int32_t(first), count: C.int32_t(count), shared: C.int32_t(group.SharedPages * r.Spec.PageSize),
		})
		first, queries = first+count, queries-count
	}
}

// rotationTable has the cosines and then the sines of each row, for the layers that have one RoPE.
type rotationTable struct {
	values []float32
	pinned *C.float // nil for no rotation
}

func (r *runner) planRotations(rope int) {
	half := len(r.RoPEs[rope])
	rotations := slices.Grow(r.rotations[rope].values[:0], 2*half*r.Rows())[:2*half*r.Rows()]
	for row, position := range r.Positions {
		for i, frequency := range r.RoPEs[rope] {
			sin, cos := math.Sincos(float64(float32(position) * frequency))
			rotations[2*half*row+i], rotations[2*half*row+half+i] = float32(cos), float32(sin)
		}
	}
	r.rotations[rope] = rotationTable{rotations, pin[C.float](&r.pinner, rotations)}
}

func (r *runner) cacheOf(layer kernels.Attention) *cacheGroup {
	return &r.caches[r.Layers[layer.Layer].Cache]
}

func (r *runner) describeLayer(layer kernels.Attention) C.kv_layer {
	c := r.cacheOf(layer)
	return C.kv_layer{
		data:       start[C.char](c.pages[r.Layers[layer.Layer].Index*c.KVHeads*c.headBytes:]),
		page_bytes: C.size_t(c.pageBytes),
		head_bytes: C.size_t(c.headBytes),
		_type:      C.int(r.cacheType),
		page_size:  C.int(r.Spec.PageSize),
		heads:      C.int(c.Heads),
		kv_heads:   C.int(c.KVHeads),
		head_size:  C.int(c.HeadSize),
	}
}

func (r *runner) describeQKV(c *cacheGroup, qkv kernels.Buffer) C.buffer {
	return describe(qkv, r.Rows(), (c.Heads+2*c.KVHeads)*c.HeadSize)
}

func (r *runner) RotateStore(qkv kernels.Buffer, layer kernels.Attention) {
	if r.Spec.Encoder {
		r.rotateEncoder(qkv, layer)
		return
	}
	c := r.cacheOf(layer)
	job := c.plan.rotate
	job.qkv, job.kv = r.describeQKV(c, qkv), r.describeLayer(layer)
	job.rotations = r.rotations[r.Layers[layer.Layer].RoPE].pinned
	job.query_norm = describeNorm(layer.QueryNorm, c.HeadSize)
	job.key_norm = describeNorm(layer.KeyNorm, c.HeadSize)
	keyScale, valueScale := r.CacheScales(layer)
	job.key_factor, job.value_factor = C.float(1/keyScale), C.float(1/valueScale)
	run(r.backend, c.methods.rotate_store, &job, ceilDiv(r.Rows(), C.STORE_ROWS)*c.KVHeads)
}

func (r *runner) Attend(out, qkv kernels.Buffer, layer kernels.Attention) {
	if r.Spec.Encoder {
		r.attendEncoder(out, qkv, layer)
		return
	}
	c := r.cacheOf(layer)
	job := c.plan.attend
	job.out, job.qkv = describe(out, r.Rows(), c.Heads*c.HeadSize), r.describeQKV(c, qkv)
	job.kv, job.window = r.describeLayer(layer), C.int(min(c.Window, math.MaxInt32))
	keyScale, valueScale := r.CacheScales(layer)
	if r.Spec.FP8Cache {
		keyScale, valueScale = keyScale*C.F8_DIVISOR, valueScale*C.F8_DIVISOR
	}
	job.scale, job.value_scale = C.float(layer.Scale*keyScale), C.float(valueScale)

	blocks, splits := c.KVHeads*int(job.block_count), r.splits(c)
	job.splits, job.sinks = C.int(splits), address(layer.Sinks, c.Heads)
	threadBytes, stateBytes := r.backend.threads*C.ATTEND_SCRATCH, 0
	if splits > 1 {
		stateBytes = r.stateBytes(c, splits)
	}
	scratch, ok := r.takeScratch(threadBytes + stateBytes)
	if !ok {
		return
	}
	for thread := range r.backend.threads {
		*start[int32](scratch[thread*C.ATTEND_SCRATCH:]) = 0 // no block is loaded
	}
	job.scratch, job.states = start[C.char](scratch), start[C.float](scratch[threadBytes:])
	run(r.backend, c.methods.attend, &job, blocks*splits)
	if splits > 1 {
		run(r.backend, r.backend.set.merge, &job, blocks)
	}
}
