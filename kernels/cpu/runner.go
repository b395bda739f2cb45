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

	pages     []byte // [page][layer][KV head]
	pageBytes int
	cacheType kernels.DType

	attention attentionPlan
	sampling  samplingPlan
	pinner    runtime.Pinner // holds the step's slices still for C
	err       error          // from the step's operations
}

func (b *backend) NewRunner(spec kernels.RunnerSpec) (kernels.Runner, error) {
	if spec.HeadSize > C.MAX_HEAD_SIZE {
		return nil, fmt.Errorf("head size %d is above the %d that the CPU backend supports", spec.HeadSize, C.MAX_HEAD_SIZE)
	}
	if spec.Pages > math.MaxInt32/spec.PageSize {
		return nil, fmt.Errorf("%d pages of %d tokens are more than 2^31 tokens: ask for fewer", spec.Pages, spec.PageSize)
	}
	r := &runner{Step: host.Step{Spec: spec}, backend: b, cacheType: kernels.F16}
	if spec.FP8Cache {
		r.cacheType = kernels.F8
	}
	// An odd number of heads, so that one head's pages spread over the cache's sets.
	r.pageBytes = (spec.Layers*spec.KVHeads | 1) * r.headBytes()
	pages, err := b.working.allocate(spec.Pages * r.pageBytes)
	if err != nil {
		return nil, fmt.Errorf("allocating %d KV pages: %w", spec.Pages, err)
	}
	r.pages = pages
	return r, nil
}

// headBytes is the size of one head's keys and values in a page.
func (r *runner) headBytes() int { return 2 * r.Spec.PageSize * r.Spec.HeadSize * r.cacheType.Size() }

func (r *runner) Forward(batch *kernels.Batch, body func(kernels.Ops)) error {
	if err := r.BeginForward(batch); err != nil {
		return err
	}
	for _, c := range batch.Copies {
		copy(r.page(c.To), r.page(c.From))
	}
	r.planAttention()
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

func (r *runner) page(id int32) []byte { return r.pages[int(id)*r.pageBytes:][:r.pageBytes] }

// takeScratch reports false, and fails the step, if there is no memory.
func (r *runner) takeScratch(size int) ([]byte, bool) {
	memory, err := r.backend.scratch.take(size)
	if err != nil {
		r.err = err
	}
	return memory, err == nil
}
