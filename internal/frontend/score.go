package frontend

import (
	"context"
	"errors"
	"fmt"

	"github.com/penstock-llm/penstock/internal/engine"
	"github.com/penstock-llm/penstock/internal/model"
	"github.com/penstock-llm/penstock/internal/submission"
	"github.com/penstock-llm/penstock/internal/text/formatter"
	"github.com/penstock-llm/penstock/internal/text/meter"
)

const idBytes = 4

// Scorer is a reward model, wherever it runs. It is safe for concurrent use.
type Scorer interface {
	// Score gives a reward for each candidate reply, in order, unless the summary has an error.
	Score(ctx context.Context, r ScoreRequest) ([]engine.Reward, engine.Summary)
}

// ScoreRequest is the replies to one request, and what they answer.
type ScoreRequest struct {
	Source     formatter.Source
	Candidates []string
	CacheSalt  string
	// Generator is the replica that wrote the replies.
	Generator *engine.Engine
}

// localScorer uses a reward model that shares each generator's device.
type localScorer struct {
	formatter *formatter.Formatter
	index     int // among the generator's reward models
	label     int
	budgetKey string    // for errors
	context   int       // the reward model's
	allowance allowance // nil if each prompt has its own
}

func (s localScorer) forCall() localScorer {
	s.allowance = newAllowance(s.context)
	return s
}

// NewLocalScorer returns the scorer for the index'th of a generator's reward models, and of its replicas'.
func NewLocalScorer(generator *engine.Engine, index int, r submission.Reward) (_ Scorer, err error) {
	reward := generator.Rewards()[index]
	s := localScorer{index: index, budgetKey: r.Key("max_input_tokens"), context: reward.Info().Context}
	if s.label, err = ChooseLabel(reward.Info().Labels, string(r.Label)); err != nil {
		return nil, err
	}
	s.formatter, err = NewEncoder(reward).NewFormatter(context.Background(), r.Config())
	return s, err
}

// ChooseLabel is [model.Labels.Choose] for the label that a submission or a flag names.
func ChooseLabel(labels model.Labels, name string) (int, error) {
	label, err := labels.Choose(name)
	if err != nil {
		return 0, fmt.Errorf("reward_label (or --reward-label) %w", err)
	}
	return label, nil
}

func (s localScorer) Score(ctx context.Context, r ScoreRequest) ([]engine.Reward, engine.Summary) {
	if s.allowance == nil {
		return s.forCall().Score(ctx, r)
	}
	inputs, err := s.allowance.spend(ctx, r.Source, func(ctx context.Context) ([]formatter.Input, error) { return s.write(ctx, r) })
	if err != nil {
		return nil, engine.Summary{Err: err}
	}
	reward := r.Generator.Rewards()[s.index]
	request := engine.Request{Rivals: true, CacheSalt: &r.CacheSalt}
	for _, input := range inputs {
		request.Inputs, request.Seconds = append(request.Inputs, input.IDs), append(request.Seconds, input.Second)
		request.Rivals = request.Rivals && !input.Apart // or the losers alone might hold the context
	}
	replies, err := reward.Submit(ctx, request)
	if err != nil {
		return nil, engine.Summary{Err: blameReward(err)}
	}
	events := replies[0].Next() // a classifier sends them all at once
	summary := *events[len(events)-1].Summary
	if summary.Err != nil {
		summary.Err = blameReward(summary.Err)
		return nil, summary
	}
	rewards, kept := make([]engine.Reward, len(inputs)), 0
	for i, logits := range events[0].Logits {
		rewards[i] = engine.Reward{Score: reward.Info().Labels.Values(logits)[s.label], Input: inputs[i].Text, Partial: inputs[i].Partial}
		kept += len(inputs[i].Text) + idBytes*len(inputs[i].IDs)
	}
	summary.Err = engine.Hold(ctx, kept) // the engine's charge has ended, but the inputs wait for the slowest scorer
	return rewards, summary
}

// write gives the reward model's input for each candidate.
func (s localScorer) write(ctx context.Context, r ScoreRequest) ([]formatter.Input, error) {
	inputs, err := s.formatter.Reward(ctx, r.Source, r.Candidates, s.context)
	if _, pastLimit := errors.AsType[meter.LimitError](err); pastLimit {
		return nil, blameReward(&Error{Code: CodeTooLarge, Message: err.Error() + "; send fewer or shorter inputs, or lower best_of", Cause: err})
	}
	if _, tooSmall := errors.AsType[*formatter.BudgetError](err); tooSmall {
		return nil, blameReward(&Error{Code: engine.CodeInvalidRequest, Message: s.budgetKey + " is too low: " + err.Error(), Cause: err})
	}
	if err != nil {
		return nil, &Error{Code: engine.CodeInvalidRequest, Message: "the reward model", Quote: err.Error(), Cause: err}
	}
	return inputs, nil
}

// blameReward keeps a failure's code, and says whose it is.
func blameReward(err error) error {
	if e, ok := errors.AsType[*engine.Error](err); ok && e.Fault == engine.LogitsNotFinite { // --kv-dtype would not help
		return badScore("the reward model: %s", e.Message)
	}
	cause, _ := errors.AsType[*Error](Explain(err, "prompt"))
	return &Error{Code: cause.Code, Retryable: cause.Retryable, Cause: cause, Message: "the reward model: " + cause.Error()}
}
