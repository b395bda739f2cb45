package frontend

import (
	"context"
	"errors"
	"fmt"

	"github.com/penstock-llm/penstock/internal/base/work"
	"github.com/penstock-llm/penstock/internal/engine"
	"github.com/penstock-llm/penstock/internal/model"
	"github.com/penstock-llm/penstock/internal/params"
	"github.com/penstock-llm/penstock/internal/submission"
	"github.com/penstock-llm/penstock/internal/text/formatter"
	"github.com/penstock-llm/penstock/internal/text/meter"
	"github.com/penstock-llm/penstock/internal/text/tokenizer"
)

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

// RankWith has the scorer, unless it is nil, rank a request's choices. source is what they reply to; if
// it is nil, that is the text of the prompt. replyStart is the part of the reply that the prompt has.
func RankWith(scorer Scorer, r *engine.Request, source *formatter.Source, replyStart string) {
	if scorer == nil {
		return
	}
	prompt, salt := r.Prompt, params.Or(r.CacheSalt, "")
	r.Score = func(ctx context.Context, generator *engine.Engine, candidates []string) ([]engine.Reward, engine.Summary) {
		bytes := 0
		for _, candidate := range candidates {
			bytes += len(replyStart) + len(candidate)
		}
		if err := engine.Hold(ctx, bytes); err != nil {
			return nil, engine.Summary{Err: err}
		}
		whole := make([]string, len(candidates))
		err := work.Do(ctx, func(ctx context.Context) (err error) {
			if source == nil {
				source = &formatter.Source{Text: generator.Tokenizer().Decode(prompt, tokenizer.DecodeOptions{SkipSpecial: true})}
			}
			for i := 0; i < len(whole) && err == nil; i++ {
				whole[i], err = replyStart+candidates[i], work.Yield(ctx)
			}
			return err
		})
		if err != nil {
			return nil, engine.Summary{Err: err}
		}
		return scorer.Score(ctx, ScoreRequest{*source, whole, salt, generator})
	}
}

// localScorer uses a reward model that shares each generator's device.
type localScorer struct {
	formatter *formatter.Formatter
	index     int // among the generator's reward models
	label     int
	context   int       // the reward model's
	allowance allowance // nil if each prompt has its own
}

// ForCall returns a scorer whose prompts share one allowance for formatting. A reward server has its own limits.
func ForCall(scorer Scorer) Scorer {
	if local, ok := scorer.(localScorer); ok {
		local.allowance = newAllowance(local.context)
		return local
	}
	return scorer
}

// NewLocalScorer returns the scorer for the index'th of a generator's reward models, and of its replicas'.
func NewLocalScorer(generator *engine.Engine, index int, r submission.Reward) (_ Scorer, err error) {
	reward, format := generator.Rewards()[index], r.Formatter.Config()
	format.Reading = r.Input
	s := localScorer{index: index, context: reward.Info().Context}
	if s.label, err = ChooseLabel(reward.Info().Labels, string(r.Label)); err != nil {
		return nil, err
	}
	s.formatter, err = NewEncoder(reward).NewFormatter(context.Background(), format)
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
		return ForCall(s).Score(ctx, r)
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
	rewards := make([]engine.Reward, len(inputs))
	for i, logits := range events[0].Logits {
		rewards[i] = engine.Reward{Score: reward.Info().Labels.Values(logits)[s.label], Input: inputs[i].Text, Partial: inputs[i].Partial}
	}
	return rewards, summary
}

// write gives the reward model's input for each candidate.
func (s localScorer) write(ctx context.Context, r ScoreRequest) ([]formatter.Input, error) {
	inputs, err := s.formatter.Reward(ctx, r.Source, r.Candidates, s.context)
	if _, pastLimit := errors.AsType[meter.LimitError](err); pastLimit {
		return nil, blameReward(&Error{Code: CodeTooLarge, Message: err.Error() + "; send fewer or shorter inputs, or lower best_of", Cause: err})
	}
	if _, tooSmall := errors.AsType[*formatter.BudgetError](err); tooSmall {
		err = fmt.Errorf("reward_max_input_tokens is too low: %w", err)
	}
	if err != nil {
		return nil, blameReward(&Error{Code: engine.CodeInvalidRequest, Message: err.Error(), Cause: err})
	}
	return inputs, nil
}

// blameReward keeps a failure's code, and says whose it is.
func blameReward(err error) error {
	cause, _ := errors.AsType[*Error](Explain(err, "prompt"))
	return &Error{Code: cause.Code, Retryable: cause.Retryable, Cause: cause, Message: "the reward model: " + cause.Error()}
}
