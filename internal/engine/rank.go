package engine

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"

	"github.com/penstock-llm/penstock/internal/model"
	"github.com/penstock-llm/penstock/internal/text/formatter"
	"github.com/penstock-llm/penstock/internal/text/prompt"
	"github.com/penstock-llm/penstock/internal/text/tokenizer"
)

// Scorer is a reward model, wherever it runs. It is safe for concurrent use.
type Scorer interface {
	// Score gives a reward for each candidate reply, in order, unless the summary has an error.
	Score(ctx context.Context, r ScoreRequest) ([]Reward, Summary)
}

// ScoreRequest is the replies to one request, and what they answer.
type ScoreRequest struct {
	Source     formatter.Source
	Candidates []string
	CacheSalt  string
}

// Reward is a reward model's verdict on a candidate.
type Reward struct {
	Score   float64
	Input   string // the text that it read
	Partial bool   // the candidate was too long to read whole
}

// judge binds the scorer to a request.
func (e *Engine) judge(ctx context.Context, r *Request, prompt []int32) func([]string) ([]Reward, Summary) {
	source, start, salt := r.Source, r.ReplyStart, r.CacheSalt
	return func(candidates []string) ([]Reward, Summary) {
		if source == nil {
			source = &formatter.Source{Text: e.Tokenizer().Decode(prompt, tokenizer.DecodeOptions{SkipSpecial: true})}
		}
		for i := range candidates {
			candidates[i] = start + candidates[i]
		}
		rewards, summary := e.scorer.Score(ctx, ScoreRequest{*source, candidates, salt})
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

// bestFirst orders choices by reward, or without rewards by mean logprob. Empty ones come last, and
// before them those that the reward model could not read whole.
func bestFirst(a, b choice) int {
	if order := cmp.Compare(a.flaw(), b.flaw()); order != 0 {
		return order
	}
	if a.reward == nil {
		return cmp.Compare(b.meanLogprob(), a.meanLogprob())
	}
	return cmp.Compare(b.reward.Score, a.reward.Score)
}

func (c *choice) flaw() int {
	switch {
	case !bytes.ContainsFunc(c.text, formatter.IsVisible):
		return 2
	case c.reward != nil && c.reward.Partial:
		return 1
	}
	return 0
}

// NewFormatter binds settings to the model. A classifier reads conversations through its chat
// template, if it has one and the settings have none.
func (e *Engine) NewFormatter(c formatter.Config) (*formatter.Formatter, error) {
	switch err := e.text.templateErr; {
	case e.info.Task == model.Generate || c.Custom || errors.Is(err, prompt.ErrNoTemplate):
		return formatter.New(c, e.Tokenizer())
	case err != nil:
		return nil, fmt.Errorf("%w, or write a reward_formatter to do without it", err)
	}
	return formatter.NewForChat(c, e.Tokenizer(), e.text.template)
}

// localScorer is a reward model on the generator's device.
type localScorer struct {
	engine    *Engine
	formatter *formatter.Formatter
	label     int
}

func (s localScorer) Score(ctx context.Context, r ScoreRequest) ([]Reward, Summary) {
	inputs, err := s.formatter.Reward(r.Source, r.Candidates, s.engine.info.Context)
	if _, tooSmall := errors.AsType[*formatter.BudgetError](err); tooSmall {
		err = fmt.Errorf("reward_max_input_tokens is too low: %w", err)
	}
	if err != nil {
		return nil, Summary{Err: blameReward(&Error{Code: CodeInvalidRequest, Message: err.Error(), Cause: err})}
	}
	request := Request{CacheSalt: r.CacheSalt}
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
	for i, logits := range events[0].Logits {
		rewards[i] = Reward{s.engine.info.Labels.Values(logits)[s.label], inputs[i].Text, inputs[i].Partial}
	}
	return rewards, summary
}

// blameReward keeps a failure's code, and says whose it is.
func blameReward(err error) error {
	cause, _ := errors.AsType[*Error](err)
	return &Error{Code: cause.Code, Retryable: cause.Retryable, Cause: cause, Message: ofReward(cause).Error()}
}
