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
	samples     []C.sample
	edits       []host.Edit
	topLogprobs []kernels.Candidate
}

func (r *runner) SampleLogits(logits kernels.Buffer, first int) {
	from, to := r.SamplesFor(first, logits.Rows)
	plan := &r.sampling
	plan.samples, plan.edits, plan.topLogprobs = plan.samples[:0], plan.edits[:0], plan.topLogprobs[:0]
	for i := from; i < to; i++ {
		r.planSample(&r.Samples[i], logits, first)
	}
	job := C.sample_job{
		logits:       describe(logits, logits.Rows, logits.Width),
		samples:      pin[C.sample](&r.pinner, plan.samples),
		edits:        pin[C.token_value](&r.pinner, plan.edits),
		top_logprobs: pin[C.token_value](&r.pinner, plan.topLogprobs),
	}
	scratch, ok := r.takeScratch(4 * r.backend.threads * C.SAMPLE_SCRATCH * int(job.logits.stride))
	if !ok {
		return
	}
	job.scratch = start[C.float](scratch)
	run(r.backend, r.backend.set.sample, &job, len(plan.samples))

	for i, sample := range plan.samples {
		token := kernels.SampledToken{Candidate: kernels.Candidate{Token: int32(sample.result.token), Logprob: float32(sample.result.value)}}
		if sample.top_logprobs > 0 {
			token.TopLogprobs = slices.Clone(plan.topLogprobs[sample.first_top_logprob:][:sample.top_logprobs])
		}
		r.Result.Tokens[from+i] = token
	}
}

func (r *runner) planSample(sample *kernels.Sample, logits kernels.Buffer, first int) {
	plan, index := &r.sampling, int(sample.Output)-first
	topLogprobs := min(sample.TopLogprobs, logits.Width)
	planned := C.sample{
		row:               C.int(index),
		first_edit:        C.int(len(plan.edits)),
		first_top_logprob: C.int(len(plan.topLogprobs)),
		top_logprobs:      C.int(topLogprobs),
	}
	plan.topLogprobs = append(plan.topLogprobs, make([]kernels.Candidate, topLogprobs)...)
	if sampling := sample.Sampling; sampling == nil {
		expect(sample.Token >= 0 && int(sample.Token) < logits.Width, "a scored token is outside the vocabulary")
		planned.result.token = C.int32_t(sample.Token)
	} else {
		plan.edits = r.AppendEdits(plan.edits, sample, Row(logits, index))
		planned.sampled, planned.key = true, C.uint64_t(sample.Key)
		planned.edits = C.int(len(plan.edits)) - planned.first_edit
		planned.top_k = C.int(min(sampling.TopK, logits.Width))
		planned.top_p, planned.min_p = C.float(sampling.TopP), C.float(sampling.MinP)
		if sampling.Temperature >= kernels.GreedyBelow {
			planned.temperature = C.float(sampling.Temperature)
		}
	}
	plan.samples = append(plan.samples, planned)
}
