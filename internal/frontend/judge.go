package frontend

import (
	"context"
	"errors"
	"fmt"
	"math"
	"runtime/debug"
	"slices"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/penstock-llm/penstock/internal/engine"
)

// silentWait is all the time that an optional server gets while it is known not to answer.
const silentWait = 100 * time.Millisecond

// opinion is what one part made of the candidates.
type opinion struct {
	Part
	rewards []engine.Reward // nil if it failed; only a veto's may have scores that are not finite
	summary engine.ScorerSummary
}

// score asks the parts that matter, side by side. ranks says that their scores choose among the candidates.
func (j *Judge) score(ctx context.Context, r ScoreRequest, ranks bool) ([]engine.Reward, engine.Summary) {
	var opinions []*opinion
	complete := true
	asking, askingCtx := errgroup.WithContext(ctx)
	for _, part := range j.Parts {
		if !part.Decides(ranks) && !j.view.Details {
			complete = complete && part.weight() == 0
			continue
		}
		o := &opinion{Part: part}
		opinions = append(opinions, o)
		asking.Go(func() error { return j.consult(askingCtx, o, r) })
	}
	err := asking.Wait()
	summary := sumUp(opinions)
	if summary.Err = err; err != nil {
		return nil, summary
	}
	rewards := make([]engine.Reward, len(r.Candidates))
	for i := range rewards {
		if rewards[i], summary.Err = verdict(opinions, i, complete); summary.Err != nil {
			return nil, summary
		}
	}
	return rewards, summary
}

// consult fills in an opinion, and returns a failure only if the request can't go on.
func (j *Judge) consult(ctx context.Context, o *opinion, r ScoreRequest) error {
	o.summary.Name, o.summary.ID = o.Name, o.ID()
	if local, ok := o.Scorer.(localScorer); ok {
		o.summary.Model = r.Generator.Rewards()[local.index]
	}
	o.rewards, o.summary.Summary = o.ask(ctx, r)
	switch {
	case o.summary.Err != nil:
		o.rewards, o.summary.Err = nil, j.blame(o.Part, o.summary.Err)
	case len(o.rewards) != len(r.Candidates):
		o.rewards, o.summary.Err = nil, badScore("the scorer %q gave %d scores for %d candidates", o.Name, len(o.rewards), len(r.Candidates))
	default:
		i := slices.IndexFunc(o.rewards, func(r engine.Reward) bool { return !finite(r.Score) })
		if i < 0 {
			return nil
		}
		o.summary.Err = badScore("the scorer %q gave candidate %d the score %v, which is not finite", o.Name, i, o.rewards[i].Score)
	}
	switch {
	case ctx.Err() != nil || !o.Vetoes() && !o.Optional:
		return o.summary.Err
	case !o.Vetoes():
		o.rewards, o.summary.Skipped = nil, true
	}
	return nil
}

// ask contains a panic, which on this goroutine would end the process.
func (p Part) ask(ctx context.Context, r ScoreRequest) (_ []engine.Reward, summary engine.Summary) {
	defer func() {
		if cause := recover(); cause != nil {
			summary.Err = fmt.Errorf("panic: %v\n%s", cause, debug.Stack())
		}
	}()
	if server, ok := p.Scorer.(interface{ Answering() bool }); ok && p.Optional && !server.Answering() {
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeoutCause(ctx, silentWait, fmt.Errorf("it has been silent, and took more than %v", silentWait))
		defer cancel()
	}
	return p.Scorer.Score(ctx, r)
}

// blame says which part failed. Under a veto, nothing that may repeat a candidate reaches the caller or the log.
func (j *Judge) blame(p Part, err error) error {
	whose := ""
	if p.Listed() || len(j.Parts) > 1 {
		whose = fmt.Sprintf("the scorer %q: ", p.Name)
	}
	known, ok := errors.AsType[*Error](err)
	if !ok {
		return fmt.Errorf("%s%w", whose, err)
	}
	told := *known
	if told.Message = whose + told.Message; told.Quote != "" && j.Vetoes() {
		told.Quote, told.Cause = "the cause is withheld, since it may quote a vetoed reply", nil
	}
	return &told
}

func badScore(format string, args ...any) error {
	return &Error{Code: engine.CodeInternal, Upstream: true, Message: fmt.Sprintf(format, args...)}
}

func finite(score float64) bool { return !math.IsNaN(score) && !math.IsInf(score, 0) }

// sumUp adds the parts' tokens, and takes the longest of their times.
func sumUp(opinions []*opinion) (s engine.Summary) {
	for _, o := range opinions {
		s.PromptTokens += o.summary.PromptTokens
		s.CachedTokens += o.summary.CachedTokens
		s.Queued, s.Total = max(s.Queued, o.summary.Queued), max(s.Total, o.summary.Total)
		s.Scorers = append(s.Scorers, o.summary)
	}
	return s
}

// verdict blends the opinions of the i'th candidate. complete says that every part with a weight was asked.
func verdict(opinions []*opinion, i int, complete bool) (v engine.Reward, _ error) {
	for _, o := range opinions {
		if o.rewards == nil || !finite(o.rewards[i].Score) {
			v.Vetoed = v.Vetoed || o.Vetoes()
			complete = complete && (o.summary.Skipped || o.weight() == 0)
			continue
		}
		own := o.rewards[i]
		if len(v.Scores) == 0 {
			v.Input = own.Input
		}
		v.Scores = append(v.Scores, engine.NamedScore{Name: o.Name, Score: own.Score})
		v.Partial = v.Partial || own.Partial && (o.Vetoes() || o.weight() != 0)
		v.Vetoed = v.Vetoed || o.Vetoes() && (own.Partial || !o.Allows(own.Score))
		if v.Score += float64(o.weight() * own.Score); !finite(v.Score) { // the conversion keeps out a fused multiply-add
			return v, badScore("the scorer %q, with the score %v and the weight %v, takes candidate %d's reward to %v, which is not finite",
				o.Name, own.Score, o.weight(), i, v.Score)
		}
	}
	v.Unweighed = !complete || len(v.Scores) == 0
	return v, nil
}
