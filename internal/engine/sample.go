package engine

import (
	"slices"

	"github.com/penstock-llm/penstock/internal/model"
	"github.com/penstock-llm/penstock/kernels"
	"github.com/penstock-llm/penstock/scheduler"
)

// batchFor puts a step in the backend's terms, in memory that the next call reuses.
func (l *loop) batchFor(step *scheduler.Step) *kernels.Batch {
	b := &l.batch
	clear(b.Samples) // they point into jobs that may have ended
	*b = kernels.Batch{
		Tokens: step.Tokens, Outputs: step.Outputs,
		Copies: b.Copies[:0], Placeholders: b.Placeholders[:0], Groups: b.Groups[:0], Samples: b.Samples[:0],
	}
	for _, c := range step.Copies {
		b.Copies = append(b.Copies, kernels.PageCopy(c))
	}
	for _, c := range step.Placeholders {
		b.Placeholders = append(b.Placeholders, kernels.Placeholder(c))
	}

	l.branches = slices.Grow(l.branches[:0], len(step.Runs))
	first := 0
	for i, run := range step.Runs {
		l.branches = append(l.branches, kernels.Branch{Position: run.Position, Rows: run.Rows, Pages: run.Pages})
		if i+1 == len(step.Runs) || step.Runs[i+1].Group != run.Group {
			b.Groups = append(b.Groups, kernels.Group{SharedPages: run.SharedPages, Branches: l.branches[first:]})
			first = i + 1
		}
	}

	if l.task == model.Classify { // its outputs' logits are exported instead
		return b
	}
	for i := range step.Samples {
		b.Samples = append(b.Samples, l.sampleFor(&step.Samples[i]))
	}
	return b
}

func (l *loop) sampleFor(d *scheduler.Sample) kernels.Sample {
	j := l.jobs[d.Group]
	sample := kernels.Sample{Output: d.Output, TopLogprobs: j.topLogprobs}
	if d.PromptLogprob {
		sample.Token = d.Token
		return sample
	}
	sample.Sampling, sample.Prompt, sample.Generated = &j.sampling, j.Prompt, d.Generated
	sample.Key = kernels.SampleKey(uint64(j.seed), d.Branch, d.Index)
	if d.Index < j.minTokens {
		sample.Banned = l.endTokens.of(j)
	}
	return sample
}
