package engine

import (
	"bytes"
	"cmp"
	"context"
	"slices"
	"time"
	"unsafe"

	"github.com/penstock-llm/penstock/internal/text/tokenizer"
	"github.com/penstock-llm/penstock/scheduler"
)

// ScoreFunc gives a reward for each of the replies that an engine has generated, in order, unless the
// summary has an error. It runs on a goroutine of its own.
type ScoreFunc func(ctx context.Context, generator *Engine, candidates []string) ([]Reward, Summary)

// maxScoring is how many of a call's candidates are scored at once. That fills a batch, and the input
// for each holds a copy of its context.
const maxScoring = 256

// Reward is the verdict on a candidate.
type Reward struct {
	Score float64
	// Unweighed says that there is no Score, since the scorers that have a weight gave none.
	Unweighed bool
	// Scores are those that Score was made from, and any others.
	Scores  []NamedScore
	Input   string // the text that was read
	Partial bool   // the candidate could not be read whole
	Vetoed  bool   // see [Veto]
}

// NamedScore is one scorer's.
type NamedScore struct {
	Name  string
	Score float64
}

// judged says that there are generated choices, which are compared or checked before any is sent.
func (j *job) judged() bool { return j.MaxTokens > 0 && (j.ranked || j.asked.Veto != nil) }

// collectRewards waits for the [ScoreFunc], whose failure is the job's.
func (j *job) collectRewards() {
	defer j.engine.queue.countScoring(j, -1)
	rewards, scoring := j.score()
	j.summary.Ranking = time.Since(j.summary.Submitted) - j.summary.Total
	if scoring.Err != nil && j.ctx.Err() != nil {
		scoring.Err = cancelled(j.ctx)
	}
	j.takeRivals(&scoring)
	j.summary.Scoring, j.summary.Err = &scoring, scoring.Err
	for i := range rewards {
		j.choices[i].reward = &rewards[i]
		j.account.chargeOutput(len(rewards[i].Input) + len(rewards[i].Scores)*int(unsafe.Sizeof(NamedScore{})))
	}
}

func (j *job) takeRivals(scoring *Summary) {
	if scoring.rivals != nil {
		j.scorers, scoring.rivals = append(j.scorers, scoring.rivals), nil
	}
	for i := range scoring.Scorers {
		j.takeRivals(&scoring.Scorers[i].Summary)
	}
}

// score waits for a turn among the call's prompts, and then for the reward model.
func (j *job) score() ([]Reward, Summary) {
	turn := int64(min(len(j.choices), maxScoring))
	if err := j.ticket.scoring.Acquire(j.ctx, turn); err != nil {
		return nil, Summary{Err: err}
	}
	defer j.ticket.scoring.Release(turn)
	held := &holding{memory: j.account.memory}
	ctx := context.WithValue(j.ctx, holdingKey{}, held)
	defer func() { _ = Hold(ctx, -int(held.bytes.Load())) }() // after a failure, the job ends with its context
	candidates := make([]string, len(j.choices))
	for i := range j.choices {
		candidates[i] = string(j.choices[i].text)
	}
	return j.asked.Score(ctx, j.engine, candidates)
}

// rankChoices sorts the choices, and leaves in every model's prefix cache only those that return.
func (j *job) rankChoices() {
	if j.ranked {
		slices.SortStableFunc(j.choices, bestFirst)
	}
	winners := j.n
	if j.asked.Veto != nil {
		winners = min(winners, putVetoedLast(j.choices))
	}
	replies := make([][]int32, len(j.choices))
	for i, c := range j.choices {
		for _, token := range c.tokens {
			replies[i] = append(replies[i], token.Token)
		}
	}
	j.keepFirst(winners, replies)
	for _, scorer := range j.scorers {
		inputs := make([][]int32, len(j.choices))
		for i, c := range j.choices {
			inputs[i] = scorer.Suffixes[scorer.branchOf[c.branch]]
		}
		scorer.keepFirst(winners, inputs)
	}
}

// keepFirst prunes all but the first n continuations of the job's prompt.
func (j *job) keepFirst(n int, continuations [][]int32) {
	if len(continuations) > n {
		j.engine.queue.prune(scheduler.Ranking{Prompt: j.Prompt, Salt: j.Salt, Owner: j.Owner, Winners: continuations[:n], Losers: continuations[n:]})
	}
}

// bestFirst orders choices by reward, and then by mean logprob. Empty ones come last, and before them
// those that a reward model could not read whole.
func bestFirst(a, b choice) int {
	return cmp.Or(cmp.Compare(a.flaw(), b.flaw()), cmp.Compare(b.score(), a.score()), cmp.Compare(b.meanLogprob(), a.meanLogprob()))
}

func (c *choice) score() float64 {
	if c.reward == nil {
		return 0
	}
	return c.reward.Score
}

func (c *choice) empty() bool { return !bytes.ContainsFunc(c.text, tokenizer.IsVisible) }

func (c *choice) partlyRead() bool { return c.reward != nil && c.reward.Partial }

func (c *choice) flaw() int {
	switch {
	case c.empty():
		return 2
	case c.partlyRead():
		return 1
	}
	return 0
}

// tally leaves what a veto does to [job.enforceVeto].
func tally(choices []choice) Tally {
	t := Tally{All: len(choices)}
	for i, c := range choices {
		if c.empty() {
			t.Empty++
		}
		if slices.ContainsFunc(choices[:i], func(other choice) bool { return bytes.Equal(c.text, other.text) }) {
			t.Duplicate++
		}
		if c.partlyRead() {
			t.PartlyRead++
		}
		if c.finish == FinishLength {
			t.CutOff++
		}
	}
	return t
}
