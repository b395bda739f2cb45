package cpu

// #include "jobs.h"
import "C"

import (
	"slices"

	"github.com/penstock-llm/penstock/kernels"
	"github.com/penstock-llm/penstock/kernels/internal/host"
)

// samplingPlan is reused between calls. Edits and candidates are laid out as C's token_value.
type samplingPlan struct {
	draws        []C.draw
	edits        []host.Edit
	alternatives []kernels.Candidate
}

func (r *runner) Sample(logits kernels.Buffer, first int) {
	from, to := r.DrawsFor(first, logits.Rows)
	plan := &r.sampling
	plan.draws, plan.edits, plan.alternatives = plan.draws[:0], plan.edits[:0], plan.alternatives[:0]
	for i := from; i < to; i++ {
		r.planDraw(&r.Batch.Draws[i], logits, first)
	}
	job := C.sample_job{
		logits:       describe(logits, logits.Rows, logits.Width),
		draws:        pin[C.draw](&r.pinner, plan.draws),
		edits:        pin[C.token_value](&r.pinner, plan.edits),
		alternatives: pin[C.token_value](&r.pinner, plan.alternatives),
	}
	scratch, ok := r.takeScratch(4 * r.backend.threads * C.SAMPLE_SCRATCH * int(job.logits.stride))
	if !ok {
		return
	}
	job.scratch = start[C.float](scratch)
	run(r.backend, r.backend.set.sample, &job, len(plan.draws))

	for i, draw := range plan.draws {
		pick := kernels.Pick{Candidate: kernels.Candidate{Token: int32(draw.picked.token), Logprob: float32(draw.picked.value)}}
		if draw.alternatives > 0 {
			pick.Alternatives = slices.Clone(plan.alternatives[draw.first_alternative:][:draw.alternatives])
		}
		r.Result.Picks[from+i] = pick
	}
}

func (r *runner) planDraw(draw *kernels.Draw, logits kernels.Buffer, first int) {
	plan, index := &r.sampling, int(draw.Output)-first
	alternatives := min(draw.Alternatives, logits.Width)
	planned := C.draw{
		row:               C.int(index),
		first_edit:        C.int(len(plan.edits)),
		first_alternative: C.int(len(plan.alternatives)),
		alternatives:      C.int(alternatives),
	}
	plan.alternatives = append(plan.alternatives, make([]kernels.Candidate, alternatives)...)
	if sampling := draw.Sampling; sampling == nil {
		expect(draw.Token >= 0 && int(draw.Token) < logits.Width, "a scored token is outside the vocabulary")
		planned.picked.token = C.int32_t(draw.Token)
	} else {
		plan.edits = r.AppendEdits(plan.edits, draw, row(logits, index))
		planned.sampled, planned.key = true, C.uint64_t(draw.Key)
		planned.edits = C.int(len(plan.edits)) - planned.first_edit
		planned.top_k = C.int(min(sampling.TopK, logits.Width))
		planned.top_p, planned.min_p = C.float(sampling.TopP), C.float(sampling.MinP)
		if sampling.Temperature >= kernels.GreedyBelow {
			planned.temperature = C.float(sampling.Temperature)
		}
	}
	plan.draws = append(plan.draws, planned)
}
