package engine

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"

	"github.com/penstock-llm/penstock/internal/formatter"
	"github.com/penstock-llm/penstock/internal/tokenizer"
)

// Scorer is a reward model, wherever it runs. It is safe for concurrent use.
type Scorer interface {
	// Score gives a reward for each candidate reply, in order, unless the summary has an error.
	Score(ctx context.Context, source formatter.Source, candidates []string) ([]Reward, Summary)
}

// Reward is a reward model's verdict on a candidate.
type Reward struct {
	Score float64
	Input string // the text that it read
}

// judge binds the scorer to a request.
func (e *Engine) judge(ctx context.Context, source *formatter.Source, prompt []int32) func([]string) ([]Reward, Summary) {
	return func(candidates []string) ([]Reward, Summary) {
		if source == nil {
			source = &formatter.Source{Text: e.Tokenizer().Decode(prompt, tokenizer.DecodeOptions{SkipSpecial: true})}
		}
		rewards, summary := e.scorer.Score(ctx, *source, candidates)
		if summary.Err != nil && ctx.Err() != nil {
			summary.Err = cancelled(ctx)
		}
		return rewards, summary
	}
}

// collectRewards waits for the reward model, whose failure is the job's.
func (j *job) collectRewards() {
	candidates := make([]string, len(j.choices))
	for i := range j.choices {
		candidates[i] = string(j.choices[i].text)
	}
	rewards, scoring := j.judge(candidates)
	j.summary.Scoring, j.summary.Err = &scoring, scoring.Err
	for i := range rewards {
		j.choices[i].reward = &rewards[i]
	}
}

// bestFirst orders choices by reward, with empty ones last, or without rewards by mean logprob.
func bestFirst(a, b choice) int {
	if a.reward == nil {
		return cmp.Compare(b.meanLogprob(), a.meanLogprob())
	}
	spoke := func(c choice) int { return min(len(bytes.TrimSpace(c.text)), 1) }
	return cmp.Or(cmp.Compare(spoke(b), spoke(a)), cmp.Compare(b.reward.Score, a.reward.Score))
}

// localScorer is a reward model on the generator's device.
type localScorer struct {
	engine    *Engine
	formatter *formatter.Formatter
}

func (s localScorer) Score(ctx context.Context, source formatter.Source, candidates []string) ([]Reward, Summary) {
	inputs, err := s.formatter.Reward(source, candidates, s.engine.info.Context)
	if _, tooSmall := errors.AsType[*formatter.BudgetError](err); tooSmall {
		err = fmt.Errorf("reward_max_input_tokens is too low: %w", err)
	}
	if err != nil {
		return nil, Summary{Err: blameReward(&Error{Code: CodeInvalidRequest, Message: err.Error(), Cause: err})}
	}
	var request Request
	for _, input := range inputs {
		request.Inputs = append(request.Inputs, input.IDs)
	}
	replies, err := s.engine.Submit(ctx, request)
	if err != nil {
		return nil, Summary{Err: blameReward(err)}
	}
	events := replies[0].Next() // a classifier sends them all at once
	summary := *events[len(events)-1].Summary
	if summary.Err != nil {
		summary.Err = blameReward(summary.Err)
		return nil, summary
	}
	rewards := make([]Reward, len(inputs))
	for i, score := range events[0].Scores {
		rewards[i] = Reward{score.Value, inputs[i].Text}
	}
	return rewards, summary
}

// blameReward keeps a failure's code, and says whose it is.
func blameReward(err error) error {
	cause, _ := errors.AsType[*Error](err)
	return &Error{Code: cause.Code, Retryable: cause.Retryable, Cause: cause, Message: ofReward(cause).Error()}
}
