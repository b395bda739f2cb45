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

// maxScoring is how many of a call's candidates are scored at once. That fills a batch, and the input
// for each holds a copy of its context.
const maxScoring = 256

// Reward is a reward model's verdict on a candidate.
type Reward struct {
	Score   float64
	Input   string // the text that it read
	Partial bool   // the candidate was too long to read whole
}

// collectRewards waits for the reward model, whose failure is the job's.
func (j *job) collectRewards() {
	defer j.engine.queue.countScoring(j, -1)
	rewards, scoring := j.score()
	if scoring.Err != nil && j.ctx.Err() != nil {
		scoring.Err = cancelled(j.ctx)
	}
	if rivals := scoring.rivals; rivals != nil {
		j.scorer, scoring.rivals = rivals, nil
		for i, branch := range rivals.branchOf {
			j.choices[i].scored = rivals.Suffixes[branch]
		}
	}
	j.summary.Scoring, j.summary.Err = &scoring, scoring.Err
	for i := range rewards {
		j.choices[i].reward = &rewards[i]
		j.account.chargeOutput(len(rewards[i].Input))
	}
}

// score waits for a turn among the call's prompts, and then for the reward model.
func (j *job) score() ([]Reward, Summary) {
	turn := int64(min(len(j.choices), maxScoring))
	if err := j.ticket.scoring.Acquire(j.ctx, turn); err != nil {
		return nil, Summary{Err: err}
	}
	defer j.ticket.scoring.Release(turn)
	held := &account{memory: j.account.memory}
	defer func() { held.chargeWork(-held.working) }()
	candidates := make([]string, len(j.choices))
	for i := range j.choices {
		candidates[i] = string(j.choices[i].text)
	}
	return j.asked.Score(context.WithValue(j.ctx, accountKey{}, held), j.engine, candidates)
}

// rankChoices sorts the choices, and leaves in both models' prefix caches only those that return.
func (j *job) rankChoices() {
	slices.SortStableFunc(j.choices, bestFirst)
	replies, scored := make([][]int32, len(j.choices)), make([][]int32, len(j.choices))
	for i, c := range j.choices {
		scored[i] = c.scored
		for _, token := range c.tokens {
			replies[i] = append(replies[i], token.Token)
		}
	}
	j.keepFirst(j.n, replies)
	if j.scorer != nil {
		j.scorer.keepFirst(j.n, scored)
	}
}

// keepFirst prunes all but the first n continuations of the job's prompt.
func (j *job) keepFirst(n int, continuations [][]int32) {
	if len(continuations) > n {
		j.engine.queue.prune(scheduler.Ranking{Prompt: j.Prompt, Salt: j.Salt, Owner: j.Owner, Winners: continuations[:n], Losers: continuations[n:]})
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
	case !bytes.ContainsFunc(c.text, tokenizer.IsVisible):
		return 2
	case c.reward != nil && c.reward.Partial:
		return 1
	}
	return 0
}
