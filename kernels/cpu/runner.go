package cpu

// #include "jobs.h"
import "C"

import (
	"fmt"
	"math"
	"runtime"

	"github.com/penstock-llm/penstock/kernels"
	"github.com/penstock-llm/penstock/kernels/internal/host"
)

// runner computes a step during Forward and Sample, and is that step's [kernels.Ops].
type runner struct {
	host.Step
	backend *backend

	caches    []cacheGroup
	cacheType kernels.DType
	blocks    []C.encoder_block // of an encoder, which has no caches

	latest    *matrix         // that was multiplied
	rotations []rotationTable // for each RoPE
	sampling  samplingPlan
	pinner    runtime.Pinner // holds the step's slices still for C
	err       error          // from the step's operations
}

// cacheGroup is one group's pool of pages, and its plan for the step.
type cacheGroup struct {
	kernels.CacheGroup
	pages     []byte // [page][layer][KV head]
	pageBytes int
	headBytes int // of one head's keys and values in a page
	methods   C.cache_kernels
	plan      attentionPlan
}

func (c *cacheGroup) page(id int32) []byte { return c.pages[int(id)*c.pageBytes:][:c.pageBytes] }

func (b *backend) NewRunner(spec kernels.RunnerSpec) (_ kernels.Runner, err error) {
	if !spec.Encoder && spec.Pages > math.MaxInt32/spec.PageSize {
		return nil, fmt.Errorf("%d pages of %d tokens are more than 2^31 tokens: ask for fewer", spec.Pages, spec.PageSize)
	}
	r := &runner{Step: host.NewStep(spec), backend: b, cacheType: kernels.F16}
	r.rotations = make([]rotationTable, len(r.RoPEs))
	if spec.FP8Cache {
		r.cacheType = kernels.F8
	}
	for _, group := range r.Caches {
		if group.HeadSize > C.MAX_HEAD_SIZE {
			return nil, fmt.Errorf("head size %d is above the %d that the CPU backend supports", group.HeadSize, C.MAX_HEAD_SIZE)
		}
		if spec.Encoder {
			continue
		}
		c := cacheGroup{CacheGroup: group, methods: b.cacheKernels(spec, group.HeadSize)}
		c.headBytes = spec.PageSize * (2*group.HeadSize*r.cacheType.Size() + int(c.methods.unit_bytes))
		// An odd number of heads, so that one head's pages spread over the processor's cache sets.
		c.pageBytes = (len(group.Layers)*group.KVHeads | 1) * c.headBytes
		if c.pages, err = b.working.allocate(spec.Pages * c.pageBytes); err != nil {
			return nil, fmt.Errorf("allocating %d KV pages: %w", spec.Pages, err)
		}
		r.caches = append(r.caches, c)
	}
	return r, nil
}

// cacheKernels gives the fastest that the set has, the spec allows and the sizes suit.
func (b *backend) cacheKernels(spec kernels.RunnerSpec, headSize int) C.cache_kernels {
	suits := func(k C.cache_kernels) bool {
		return k.attend != nil && !spec.FP8Cache && spec.PageSize%int(k.multiple) == 0 && headSize%int(k.multiple) == 0
	}
	switch {
	case spec.BF16 && suits(b.set.bf16):
		return b.set.bf16
	case suits(b.set.words):
		return b.set.words
	}
	return b.set.floats
}

func (r *runner) Forward(batch *kernels.Batch, body func(kernels.Ops)) error {
	if err := r.BeginForward(batch); err != nil {
		return err
	}
	for _, c := range batch.Copies {
		cache := &r.caches[c.Cache]
		copy(cache.page(c.To), cache.page(c.From))
	}
	for cache := range r.caches {
		r.planAttention(cache)
	}
	for rope := range r.RoPEs {
		r.planRotations(rope)
	}
	return r.compute(body)
}

func (r *runner) Sample(samples []kernels.Sample, head func(kernels.Ops)) error {
	if err := r.BeginSample(samples); err != nil {
		return err
	}
	return r.compute(head)
}

func (r *runner) compute(operations func(kernels.Ops)) error {
	defer r.pinner.Unpin()
	if r.backend.onOperation != nil {
		operations(timedOps{r})
	} else {
		operations(r)
	}
	return r.err
}

// takeScratch reports false, and fails the step, if there is no memory.
func (r *runner) takeScratch(size int) ([]byte, bool) {
	memory, err := r.backend.scratch.take(size)
	if err != nil {
		r.err = err
	}
	return memory, err == nil
}
