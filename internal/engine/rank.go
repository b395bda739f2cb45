package engine

import (
	"bytes"
	"cmp"
	"context"
	"slices"

	"github.com/penstock-llm/penstock/internal/text/tokenizer"
	"github.com/penstock-llm/penstock/scheduler"
)

// ScoreFunc gives a reward for each of the replies that an engine has generated, in order, unless the
// summary has an error. It runs on a goroutine of its own.
type ScoreFunc func(ctx context.Context, generator *Engine, candidates []string) ([]Reward, Summary)

// Reward is a reward model's verdict on a candidate.
type Reward struct {
	Score   float64
	Input   string // the text that it read
	Partial bool   // the candidate was too long to read whole
}

// collectRewards waits for the reward model, whose failure is the job's.
func (j *job) collectRewards() {
	candidates := make([]string, len(j.choices))
	for i := range j.choices {
		candidates[i] = string(j.choices[i].text)
	}
	rewards, scoring := j.asked.Score(j.ctx, j.engine, candidates)
	if scoring.Err != nil && j.ctx.Err() != nil {
		scoring.Err = cancelled(j.ctx)
	}
	j.summary.Scoring, j.summary.Err = &scoring, scoring.Err
	for i := range rewards {
		j.choices[i].reward = &rewards[i]
	}
}

// rankChoices sorts the choices, and leaves in the prefix cache only those that return.
func (j *job) rankChoices() {
	slices.SortStableFunc(j.choices, bestFirst)
	replies := make([][]int32, len(j.choices))
	for i, c := range j.choices {
		for _, token := range c.tokens {
			replies[i] = append(replies[i], token.Token)
		}
	}
	if len(replies) > j.n {
		j.engine.queue.prune(scheduler.Ranking{Prompt: j.Prompt, Salt: j.Salt, Winners: replies[:j.n], Losers: replies[j.n:]})
	}
}

// rankInputs leaves in the prefix cache only the best of a classifier's inputs, if they are rivals.
func (j *job) rankInputs() {
	if j.rankBy == nil || j.Suffixes == nil {
		return
	}
	scores := make([]float64, len(j.logits))
	for i, logits := range j.logits {
		scores[i] = j.engine.info.Labels.Values(logits)[*j.rankBy]
	}
	best := slices.Index(scores, slices.Max(scores))
	j.engine.queue.prune(scheduler.Ranking{
		Prompt: j.Prompt, Salt: j.Salt, Winners: j.Suffixes[best : best+1], Losers: slices.Concat(j.Suffixes[:best], j.Suffixes[best+1:]),
	})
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
	case !bytes.ContainsFunc(c.text, tokenizer.IsVisible):
		return 2
	case c.reward != nil && c.reward.Partial:
		return 1
	}
	return 0
}
