package engine

import (
	"fmt"
	"slices"

	"github.com/penstock-llm/penstock/kernels"
	"github.com/penstock-llm/penstock/scheduler"
)

// classification is validate for a classifier. It makes the inputs one group, if the pool holds it.
func (l limits) classification(r *Request) (order, *Error) {
	prompts := [][]int64{r.Prompt}
	if len(r.Inputs) > 0 {
		prompts = nil
		for _, input := range r.Inputs {
			prompts = append(prompts, IDs(input))
		}
	}
	var o order
	var distinct [][]int32
	for _, ids := range prompts {
		input, err := l.prompt(ids)
		if err != nil {
			return order{}, err
		}
		if len(input) > l.pool.context && !l.pool.limitsContext {
			return order{}, &Error{Code: CodeContextTooLong, Message: fmt.Sprintf(
				"the input's %d tokens exceed the context of %d: shorten it, or set max_input_tokens%s", len(input), l.pool.context, l.pool.contextNote())}
		}
		if err := l.schedule.Fit(scheduler.Shape{Prompt: len(input), Branches: 1, Output: 1}, l.pool.pages); err != nil {
			return order{}, &Error{Code: CodePagesFull, Cause: err, Message: fmt.Sprintf(
				"the input's %d tokens can never fit (%v): shorten it, or start the server with more --kv-pages", len(input), err)}
		}
		// transformers scores the last token that isn't padding, which those after it can't affect.
		for len(input) > 1 && input[len(input)-1] == l.padToken {
			input = input[:len(input)-1]
		}
		branch := slices.IndexFunc(distinct, func(other []int32) bool { return slices.Equal(other, input) })
		if branch < 0 {
			branch, distinct = len(distinct), append(distinct, input)
		}
		o.branchOf = append(o.branchOf, branch)
	}

	o.Request = scheduler.Request{Prompt: commonPrefix(distinct), Branches: len(distinct), MaxTokens: 1, Salt: r.salt()}
	if len(distinct) > 1 {
		for _, input := range distinct {
			o.Suffixes = append(o.Suffixes, input[len(o.Prompt):])
		}
	}
	o.parts = l.split(o.Request)
	return o, nil
}

// split divides a group that is too wide for the pool. Each branch fits alone.
func (l limits) split(whole scheduler.Request) (parts []scheduler.Request) {
	for rest := whole; ; {
		part := rest
		for part.Branches > 1 && l.schedule.Fit(part.Shape(), l.pool.pages) != nil {
			part.Branches--
			part.Suffixes = part.Suffixes[:part.Branches]
		}
		if parts = append(parts, part); part.Branches == rest.Branches {
			return parts
		}
		rest.Branches, rest.Suffixes = rest.Branches-part.Branches, rest.Suffixes[part.Branches:]
	}
}

func commonPrefix(inputs [][]int32) []int32 {
	prefix := inputs[0]
	for _, input := range inputs[1:] {
		same := 0
		for same < min(len(prefix), len(input)) && prefix[same] == input[same] {
			same++
		}
		prefix = prefix[:same]
	}
	return prefix
}

// commitScores gives each draw the logits of its row. The scheduler is told of tokens that nobody
// reads: picked has a zero for every row that a step can hold.
func (l *loop) commitScores(result *kernels.Result) *scheduler.Step {
	step := l.scheduler.Commit(l.picked)
	for _, draw := range step.Samples {
		logits := result.Values[int(draw.Output)*l.labels:][:l.labels]
		switch j := l.jobs[draw.Group]; {
		case j == nil:
		case slices.ContainsFunc(logits, notFinite):
			l.end(j, errNotFinite())
		default:
			j.logits[j.firstBranch+draw.Branch] = slices.Clone(logits)
		}
	}
	return step
}

func (j *job) classified() [][]float32 {
	logits := make([][]float32, len(j.branchOf))
	for i, branch := range j.branchOf {
		logits[i] = j.logits[branch]
	}
	return logits
}
