package engine

import (
	"fmt"
	"slices"

	"github.com/penstock-llm/penstock/internal/model"
	"github.com/penstock-llm/penstock/internal/params"
	"github.com/penstock-llm/penstock/kernels"
)

// warmPrompt is the most tokens in the warm-up's prefill: a long chat's.
const warmPrompt = 2048

// warmWidths are the sizes of the warm-up's decode steps. Wider ones are rare, and slow to run.
var warmWidths = []int{1, 2, 4, 8, 16, 24, 32, 40, 48, 56, 64, 80, 96, 112, 128}

type warmStep struct {
	kernels.Batch
	samples []kernels.Sample
}

// warmUp runs made-up steps, so that a backend does its one-off work before the first request: it may
// load kernels, choose among them, and record a step that comes twice. They bypass the scheduler, to
// which the pages that they write are still free.
func (e *Engine) warmUp(rewards []RewardOptions) error {
	// The prefills come first, since a backend that needs more scratch memory forgets what it has recorded.
	loops := e.queue.device.loops
	for i, reward := range e.rewards {
		if err := loops[i].runWarmSteps(reward.warmPrefill()); err != nil {
			return rewards[i].blame(err)
		}
	}
	steps := []warmStep{e.warmPrefill()}
	if e.info.Task == model.Generate {
		steps = append(steps, e.warmDecodes()...)
	}
	return loops[len(loops)-1].runWarmSteps(steps...)
}

func (l *loop) runWarmSteps(steps ...warmStep) error {
	for _, step := range steps {
		if _, err := kernels.RunStep(l.runner, &step.Batch, l.body, step.samples, l.head); err != nil {
			return fmt.Errorf("the device failed while warming up: %w", err)
		}
	}
	return nil
}

// warmPrefill has the most samples, each with a penalty on every token of the prompt. That takes
// little time, but as much scratch memory as a busy server's steps.
func (e *Engine) warmPrefill() warmStep {
	rows, pageSize := min(warmPrompt, e.schedule.StepTokens, e.info.Context), e.schedule.PageSize
	branch := kernels.Branch{Rows: rows}
	if !e.info.Encoder {
		branch.Tables = e.sameTables(countTo((rows+pageSize-1)/pageSize, e.info.Pages)...)
	}
	b := warmStep{Batch: kernels.Batch{
		Tokens: countTo(rows, e.info.Vocabulary), Groups: []kernels.Group{{Branches: []kernels.Branch{branch}}}, Outputs: []int32{int32(rows - 1)},
	}}
	if e.info.Task == model.Generate {
		penalised := &kernels.Sampling{RepetitionPenalty: 1.1, TopP: 1}
		b.samples = slices.Repeat([]kernels.Sample{{Sampling: penalised, Prompt: b.Tokens}}, params.MaxChoices)
	}
	return b
}

// warmDecodes has each width twice, up to the widest that the limits allow. A row is a sequence in a page of its own.
func (e *Engine) warmDecodes() (steps []warmStep) {
	widest := min(e.schedule.StepSequences, e.schedule.StepTokens, e.info.Pages)
	for _, width := range warmWidths {
		width = min(width, widest)
		b := warmStep{Batch: kernels.Batch{Tokens: countTo(width, e.info.Vocabulary), Outputs: countTo(width, width)}}
		for _, row := range b.Outputs {
			b.Groups = append(b.Groups, kernels.Group{Branches: []kernels.Branch{{Rows: 1, Tables: e.sameTables(row)}}})
			b.samples = append(b.samples, kernels.Sample{Output: row})
		}
		if steps = append(steps, b, b); width == widest {
			break
		}
	}
	return steps
}

func (e *Engine) sameTables(pages ...int32) []kernels.PageTable {
	return slices.Repeat([]kernels.PageTable{pages}, e.schedule.CacheGroups)
}

// countTo gives n numbers from zero, and starts again at limit.
func countTo(n, limit int) []int32 {
	numbers := make([]int32, n)
	for i := range numbers {
		numbers[i] = int32(i % limit)
	}
	return numbers
}
