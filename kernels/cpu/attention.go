package cpu

// #include "jobs.h"
import "C"

import (
	"math"
	"slices"

	"github.com/penstock-llm/penstock/kernels"
)

// attentionPlan is worked out once a step, for all the layers.
type attentionPlan struct {
	rotations []float32
	tables    []int32
	pages     []int32
	blocks    []C.query_block
	// The jobs lack only what differs between layers.
	rotate C.rotate_job
	attend C.attend_job
}

func (r *runner) planAttention() {
	plan := &r.attention
	plan.tables, plan.pages, plan.blocks = plan.tables[:0], plan.pages[:0], plan.blocks[:0]
	perRow := r.Spec.Heads / r.Spec.KVHeads
	for _, group := range r.Batch.Groups {
		firstRow := len(plan.tables)
		for _, branch := range group.Branches {
			for range branch.Rows {
				plan.tables = append(plan.tables, int32(len(plan.pages)))
			}
			plan.pages = append(plan.pages, branch.Pages...)
		}
		r.planBlocks(group, firstRow*perRow, (len(plan.tables)-firstRow)*perRow)
	}
	r.planRotations()

	plan.rotate = C.rotate_job{
		slots:     pin[C.int32_t](&r.pinner, r.Slots),
		rotations: pin[C.float](&r.pinner, plan.rotations),
	}
	plan.attend = C.attend_job{
		positions:    pin[C.int32_t](&r.pinner, r.Positions),
		tables:       pin[C.int32_t](&r.pinner, plan.tables),
		pages:        pin[C.int32_t](&r.pinner, plan.pages),
		blocks:       pin[C.query_block](&r.pinner, plan.blocks),
		block_count:  C.int(len(plan.blocks)),
		state_stride: C.size_t(r.stateStride()),
	}
}

// splits is how many tasks a block makes. With few blocks the threads share out their segments
// instead, unless the states that they leave would take too much memory.
func (r *runner) splits(window int) int {
	const tasksPerThread, maxStateBytes = 8, 128 << 20
	threads, blocks := r.backend.threads, len(r.attention.blocks)*r.Spec.KVHeads
	if threads == 1 || blocks == 0 || blocks >= tasksPerThread*threads {
		return 1
	}
	segments, perRow := 1, C.int32_t(r.Spec.Heads/r.Spec.KVHeads)
	for _, block := range r.attention.blocks {
		positions := r.Positions[block.first/perRow : (block.first+block.count-1)/perRow+1]
		first, last := firstSeen(int(slices.Min(positions)), window), int(slices.Max(positions))
		segments = max(segments, last/C.SEGMENT-first/C.SEGMENT+1)
	}
	if r.stateBytes(segments) > maxStateBytes {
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

func (r *runner) stateStride() int {
	return C.STATE_HEADER + roundUp(r.Spec.HeadSize, int(r.backend.set.lanes))
}

func (r *runner) stateBytes(splits int) int {
	return 4 * r.Rows() * r.Spec.Heads * splits * r.stateStride()
}

// planBlocks cuts a group's queries into blocks of near equal size.
func (r *runner) planBlocks(group kernels.Group, first, queries int) {
	// Branches read their shared pages from memory, so as many as can go together. A prompt's rows
	// find theirs in the L2 cache, and do better with scores that fit the L1.
	size := C.BLOCK_QUERIES
	if len(group.Branches) == 1 {
		size = 28 - 28%int(r.backend.set.tile_rows)
	}
	for blocks := ceilDiv(queries, size); blocks > 0; blocks-- {
		count := queries / blocks
		r.attention.blocks = append(r.attention.blocks, C.query_block{
			first: C.int32_t(first), count: C.int32_t(count), shared: C.int32_t(group.SharedPages * r.Spec.PageSize),
		})
		first, queries = first+count, queries-count
	}
}

func (r *runner) planRotations() {
	half := len(r.Spec.Frequencies)
	rotations := slices.Grow(r.attention.rotations[:0], 2*half*r.Rows())[:2*half*r.Rows()]
	for row, position := range r.Positions {
		for i, frequency := range r.Spec.Frequencies {
			sin, cos := math.Sincos(float64(float32(position) * frequency))
			rotations[2*half*row+i], rotations[2*half*row+half+i] = float32(cos), float32(sin)
		}
	}
	r.attention.rotations = rotations
}

func (r *runner) describeLayer(layer int) C.kv_layer {
	spec := r.Spec
	expect(layer < spec.Layers, "a layer is outside the model")
	return C.kv_layer{
		data:       start[C.char](r.pages[layer*spec.KVHeads*r.headBytes():]),
		page_bytes: C.size_t(r.pageBytes),
		_type:      C.int(r.cacheType),
		page_size:  C.int(spec.PageSize),
		heads:      C.int(spec.Heads),
		kv_heads:   C.int(spec.KVHeads),
		head_size:  C.int(spec.HeadSize),
	}
}

func (r *runner) describeQKV(qkv kernels.Buffer) C.buffer {
	return describe(qkv, r.Rows(), (r.Spec.Heads+2*r.Spec.KVHeads)*r.Spec.HeadSize)
}

func (r *runner) RotateStore(qkv kernels.Buffer, layer kernels.Attention) {
	job := r.attention.rotate
	job.qkv, job.kv = r.describeQKV(qkv), r.describeLayer(layer.Layer)
	job.query_norm = describeNorm(layer.QueryNorm, r.Spec.HeadSize)
	job.key_norm = describeNorm(layer.KeyNorm, r.Spec.HeadSize)
	keyScale, valueScale := r.CacheScales(layer)
	job.key_factor, job.value_factor = C.float(1/keyScale), C.float(1/valueScale)
	run(r.backend, r.backend.set.rotate_store, &job, ceilDiv(r.Rows(), C.STORE_ROWS)*r.Spec.KVHeads)
}

func (r *runner) Attend(out, qkv kernels.Buffer, layer kernels.Attention) {
	job := r.attention.attend
	job.out, job.qkv = describe(out, r.Rows(), r.Spec.Heads*r.Spec.HeadSize), r.describeQKV(qkv)
	job.kv, job.window = r.describeLayer(layer.Layer), C.int(min(layer.Window, math.MaxInt32))
	keyScale, valueScale := r.CacheScales(layer)
	if r.Spec.FP8Cache {
		keyScale, valueScale = keyScale*C.F8_DIVISOR, valueScale*C.F8_DIVISOR
	}
	job.scale, job.value_scale = C.float(layer.Scale*keyScale), C.float(valueScale)

	blocks, splits := r.Spec.KVHeads*int(job.block_count), r.splits(layer.Window)
	job.splits, job.sinks = C.int(splits), address(layer.Sinks, r.Spec.Heads)
	threadBytes, stateBytes := r.backend.threads*C.ATTEND_SCRATCH, 0
	if splits > 1 {
		stateBytes = r.stateBytes(splits)
	}
	scratch, ok := r.takeScratch(threadBytes + stateBytes)
	if !ok {
		return
	}
	job.scratch, job.states = start[C.char](scratch), start[C.float](scratch[threadBytes:])
	run(r.backend, r.backend.set.attend, &job, blocks*splits)
	if splits > 1 {
		run(r.backend, r.backend.set.merge, &job, blocks)
	}
}
