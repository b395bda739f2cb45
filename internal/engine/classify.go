package engine

import (
	"crypto/sha256"
	"encoding/binary"
	"fmt"
	"slices"

	"github.com/penstock-llm/penstock/kernels"
	"github.com/penstock-llm/penstock/scheduler"
)

// classifierOutputs is how many output rows a classifier asks the scheduler for in each branch.
const classifierOutputs = 1

// validateClassification makes a classifier's distinct inputs one group, if the pool holds it.
func (e *Engine) validateClassification(r *Request) (*Validated, error) {
	inputs := r.Inputs
	if len(inputs) == 0 {
		inputs = [][]int32{r.Prompt}
	}
	v := &Validated{rivals: r.Rivals && !e.info.Encoder}
	var distinct [][]int32
	var seconds []int
	var encoded []byte
	type key struct {
		digest [sha256.Size]byte // comparing each pair would read a long context for every one
		second int
	}
	branches := map[key]int{}
	for i, input := range inputs {
		if err := e.checkInput(input); err != nil {
			return nil, err
		}
		// In transformers, padding affects no score.
		for len(input) > 1 && input[len(input)-1] == e.padToken {
			input = input[:len(input)-1]
		}
		encoded, _ = binary.Append(encoded[:0], binary.LittleEndian, input) // it fails only for other types
		k := key{digest: sha256.Sum256(encoded)}
		if r.Seconds != nil {
			k.second = r.Seconds[i]
		}
		if _, seen := branches[k]; !seen {
			branches[k], distinct, seconds = len(distinct), append(distinct, input), append(seconds, k.second)
		}
		v.branchOf = append(v.branchOf, branches[k])
	}

	v.Request = scheduler.Request{Branches: len(distinct), MaxTokens: classifierOutputs, Salt: r.salt()}
	if e.info.Encoder {
		v.Suffixes, v.Seconds = distinct, seconds
	} else if v.Prompt = sharedPrefix(distinct); len(distinct) > 1 {
		for _, input := range distinct {
			v.Suffixes = append(v.Suffixes, input[len(v.Prompt):])
		}
	}
	v.parts = e.split(v.Request)
	return v, nil
}

// checkInput holds one of a classifier's inputs to the vocabulary, the context and the pool.
func (e *Engine) checkInput(input []int32) error {
	if err := e.checkPrompt(input); err != nil {
		return err
	}
	if len(input) > e.info.Context && !e.info.PagesLimitContext {
		return &Error{Code: CodeContextTooLong, Fault: InputTooLong, Context: e.info.Context, Message: fmt.Sprintf(
			"the input's %d tokens exceed the context of %d: shorten it", len(input), e.info.Context)}
	}
	if err := e.schedule.Fit(scheduler.Shape{Prompt: len(input), Branches: 1, Output: classifierOutputs}, e.info.Pages); err != nil {
		return &Error{Code: CodePagesFull, Fault: PoolTooSmall, Cause: err, Message: fmt.Sprintf(
			"the input's %d tokens can never fit (%v): shorten it", len(input), err)}
	}
	return nil
}

// split divides a group that is too wide for the pool. Each branch fits alone.
func (e *Engine) split(whole scheduler.Request) (parts []scheduler.Request) {
	for rest := whole; ; {
		part := rest
		for part.Branches > 1 && e.schedule.Fit(part.Shape(), e.info.Pages) != nil {
			part.Branches--
			part.Suffixes = part.Suffixes[:part.Branches]
		}
		if parts = append(parts, part); part.Branches == rest.Branches {
			return parts
		}
		rest.Branches, rest.Suffixes = rest.Branches-part.Branches, rest.Suffixes[part.Branches:]
	}
}

func sharedPrefix(inputs [][]int32) []int32 {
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

// commitScores gives each sample the logits of its row. The scheduler is told of tokens that nobody
// reads: l.tokens has a zero for every row that a step can hold.
func (l *loop) commitScores(result *kernels.Result) *scheduler.Step {
	step := l.scheduler.Commit(l.tokens)
	for _, sample := range step.Samples {
		logits := result.Values[int(sample.Output)*l.labels:][:l.labels]
		switch j := l.jobs[sample.Group]; {
		case j == nil:
		case slices.ContainsFunc(logits, notFinite):
			l.end(j, errScoreNotFinite(logits))
		default:
			j.logits[j.firstBranch+sample.Branch] = slices.Clone(logits)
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
