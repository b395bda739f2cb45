package engine

import (
	"github.com/penstock-llm/penstock/internal/model"
	"github.com/penstock-llm/penstock/kernels"
	"github.com/penstock-llm/penstock/scheduler"
)

// samplesFor says how to sample a step's outputs, in memory that the next call reuses. Every earlier
// step must have been collected, so that each branch's tokens are known.
func (l *loop) samplesFor(step *scheduler.Step) []kernels.Sample {
	if l.task == model.Classify { // its head exports the logits instead
		return nil
	}
	clear(l.samples) // they point into jobs that may have ended
	l.samples = l.samples[:0]
	for i := range step.Samples {
		l.samples = append(l.samples, l.sampleFor(&step.Samples[i]))
	}
	return l.samples
}

func (l *loop) sampleFor(s *scheduler.Sample) kernels.Sample {
	sample := kernels.Sample{Output: s.Output}
	j := l.jobFor(s)
	if j == nil { // it only keeps its place among the results
		return sample
	}
	sample.TopLogprobs = j.topLogprobs
	if s.PromptLogprob {
		sample.Token = s.Token
		return sample
	}
	sample.Sampling, sample.Prompt, sample.Generated = &j.sampling, j.Prompt, s.Group.Generated(s.Branch)
	sample.Key = kernels.SampleKey(uint64(j.seed), s.Branch, s.Index)
	if s.Index < j.minTokens {
		sample.Banned = l.endTokens.of(j)
	}
	return sample
}

// jobFor returns the job that wants a sample, or nil if it or its choice ended after the step was planned.
func (l *loop) jobFor(s *scheduler.Sample) *job {
	j := l.jobs[s.Group]
	if j == nil || !s.PromptLogprob && j.choices[s.Branch].finish != "" {
		return nil
	}
	return j
}
