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
	clear(b.Draws) // they point into jobs that may have ended
	*b = kernels.Batch{
		Tokens: step.Tokens, Outputs: step.Outputs,
		Copies: b.Copies[:0], Carries: b.Carries[:0], Groups: b.Groups[:0], Draws: b.Draws[:0],
	}
	for _, c := range step.Copies {
		b.Copies = append(b.Copies, kernels.PageCopy(c))
	}
	for _, c := range step.Carries {
		b.Carries = append(b.Carries, kernels.Carry(c))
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
	for i := range step.Draws {
		b.Draws = append(b.Draws, l.drawFor(&step.Draws[i]))
	}
	return b
}

func (l *loop) drawFor(d *scheduler.Draw) kernels.Draw {
	j := l.jobs[d.Group]
	draw := kernels.Draw{Output: d.Output, Alternatives: j.alternatives}
	if d.Scores {
		draw.Token = d.Token
		return draw
	}
	draw.Sampling, draw.Prompt, draw.Generated = &j.sampling, j.Prompt, d.Generated
	draw.Key = kernels.DrawKey(uint64(j.seed), d.Branch, d.Index)
	if d.Index < j.minTokens {
		draw.Banned = l.endTokens.of(j)
	}
	return draw
}
