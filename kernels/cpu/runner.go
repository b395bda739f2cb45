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

// runner computes a step during Submit, and is that step's [kernels.Ops].
type runner struct {
	host.Step
	backend *backend

	pages      []uint16 // [page][layer][KV head], in half precision
	pageStride int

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
	// An odd number of heads, so that one head's pages spread over the cache's sets.
	stride := (spec.Layers*spec.KVHeads | 1) * 2 * spec.PageSize * spec.HeadSize
	memory, err := b.working.allocate(2 * spec.Pages * stride)
	if err != nil {
		return nil, fmt.Errorf("allocating %d KV pages: %w", spec.Pages, err)
	}
	return &runner{Step: host.Step{Spec: spec}, backend: b, pages: view[uint16](memory), pageStride: stride}, nil
}

func (r *runner) Submit(batch *kernels.Batch, forward func(kernels.Ops)) error {
	if err := r.Begin(batch); err != nil {
		return err
	}
	defer r.pinner.Unpin()
	for _, c := range batch.Copies {
		copy(r.page(c.To), r.page(c.From))
	}
	r.planAttention()
	forward(r)
	return r.err
}

func (r *runner) page(id int32) []uint16 { return r.pages[int(id)*r.pageStride:][:r.pageStride] }

// takeScratch reports false, and fails the step, if there is no memory.
func (r *runner) takeScratch(size int) ([]byte, bool) {
	memory, err := r.backend.scratch.take(size)
	if err != nil {
		r.err = err
	}
	return memory, err == nil
}
