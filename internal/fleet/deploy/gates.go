package deploy

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/penstock-llm/penstock/bench"
	"github.com/penstock-llm/penstock/internal/fleet/score"
	"github.com/penstock-llm/penstock/internal/params"
	"github.com/penstock-llm/penstock/internal/text/conversations"
)

const (
	checkRequests, checkTokens   = 5, 16
	gatedSamples, ungatedSamples = 64, 10
	defaultLatencyTarget         = 3700 * time.Millisecond
	replyTimeout                 = 10 * time.Minute
)

// passGates runs the stages check, profile and score.
func (r *run) passGates(ctx context.Context, t target, classifier bool) error {
	access, workload := bench.Access{APIKey: r.APIKey, CAFile: r.CAFile}, r.workload(t.Context, classifier)
	r.begin("check")
	locked := ""
	if !r.submission.Deploy.NoAuth {
		if err := r.checkKeyRequired(ctx, t); err != nil {
			return err
		}
		locked = ", and one without the key got 401"
	}
	requests, err := r.check(ctx, bench.CheckOptions{
		URL: t.url, Access: access, RequestTimeout: replyTimeout, Requests: checkRequests, OutputTokens: min(checkTokens, workload.OutputTokens),
	})
	if err != nil {
		return err
	}
	r.end(fmt.Sprintf("%d requests succeeded%s", requests, locked))
	if err := r.profile(ctx, bench.Options{URL: t.url, Access: access, Workload: workload}); err != nil || r.submission.Gates.Judge == "" {
		return err
	}
	return r.score(ctx, t)
}

// check tries each variant, since a few requests that name none may miss the one that is broken.
func (r *run) check(ctx context.Context, o bench.CheckOptions) (requests int, _ error) {
	if len(r.submission.Variants) == 0 {
		level, err := bench.Check(ctx, o)
		return level.Samples, err
	}
	for _, o.Variant = range r.submission.VariantNames() {
		level, err := bench.Check(ctx, o)
		if err != nil {
			return 0, fmt.Errorf("the variant %s: %w", o.Variant, err)
		}
		requests += level.Samples
	}
	return requests, nil
}

// workload is the heaviest request that the submission allows, which with variants is that of the one with the most tokens.
func (r *run) workload(contextTokens int, classifier bool) bench.Workload {
	if len(r.submission.Variants) == 0 {
		return workloadOf(r.submission.GenerationParams, contextTokens, classifier)
	}
	var all []bench.Workload
	for _, name := range r.submission.VariantNames() {
		all = append(all, workloadOf(r.submission.As(name).GenerationParams, contextTokens, classifier))
	}
	tokens := func(w bench.Workload) int { return w.InputTokens + w.BestOf*w.OutputTokens }
	return slices.MaxFunc(all, func(a, b bench.Workload) int { return tokens(a) - tokens(b) })
}

// workloadOf takes the sizes that are not set from chat7, cut to fit the context.
func workloadOf(p params.Generation, contextTokens int, classifier bool) bench.Workload {
	usual := bench.Chat7()
	or := func(given *int64, otherwise int) int { return int(params.Or(given, int64(otherwise))) }
	w := bench.Workload{OutputTokens: or(p.MaxOutputTokens, min(usual.OutputTokens, contextTokens/2)), BestOf: or(p.BestOf, 1)}
	if classifier {
		w.OutputTokens, w.BestOf = 1, 1
	}
	w.InputTokens = or(p.MaxInputTokens, max(1, min(usual.InputTokens, contextTokens-w.OutputTokens)))
	return w
}

// profile doubles the clients until the gates are met, or the latency passes its target.
func (r *run) profile(ctx context.Context, o bench.Options) error {
	r.begin("profile")
	gates := r.submission.Gates
	minThroughput := params.Or(gates.MinThroughput, 0)
	o.Concurrency, o.Auto, o.Warmup, o.RequestTimeout, o.Progress = []int{1}, true, 1, replyTimeout, r.Progress
	o.Samples, o.LatencyTarget = gatedSamples, params.Or(gates.LatencyTarget, defaultLatencyTarget)
	if gates.MinThroughput == nil && gates.LatencyTarget == nil {
		o.Samples, o.LatencyTarget = ungatedSamples, replyTimeout
	}
	o.Samples = params.Or(gates.Samples, o.Samples)
	errDone := errors.New("more load would change nothing")
	o.OnLevel = func(s bench.Summary) error {
		last := s.Levels[len(s.Levels)-1]
		if s.Meets(minThroughput) == nil || last.Errors > 0 && last.Errors < last.Samples {
			return errDone
		}
		return nil
	}
	summary, err := bench.Profile(ctx, o)
	if err != nil && !errors.Is(err, errDone) {
		return err
	}
	last := summary.Levels[len(summary.Levels)-1]
	figures := fmt.Sprintf("%.4g requests/s and a mean latency of %.3g s at concurrency %d (%d tokens in, %d out, best of %d)",
		last.Throughput, last.Mean, last.Concurrency, o.Workload.InputTokens, o.Workload.OutputTokens, o.Workload.BestOf)
	if err := summary.Meets(minThroughput); err != nil {
		return fmt.Errorf("the candidate missed gates.min_throughput or gates.latency_target: %w; it ended with %s", err, figures)
	}
	r.end(figures)
	return nil
}

func (r *run) scoring(modelURL string) score.Options {
	gates := r.submission.Gates
	return score.Options{
		Model:         score.Server{URL: modelURL, APIKey: r.APIKey, CAFile: r.CAFile},
		Judge:         score.Server{URL: gates.Judge, APIKey: r.JudgeAPIKey, CAFile: r.CAFile},
		Conversations: gates.Conversations, JudgeLabel: string(gates.JudgeLabel), Threshold: gates.JudgeThreshold,
		LowerIsBetter: params.Or(gates.JudgeLowerIsBetter, false), JudgeInput: gates.JudgeInput,
		Retries: score.DefaultRetries, RequestTimeout: replyTimeout, Progress: r.Progress,
	}
}

// checkScoring tries the conversations and the judge, so that a mistake in either is found before the slow stages.
func (r *run) checkScoring(ctx context.Context) error {
	gates := r.submission.Gates
	if gates.Judge == "" {
		return nil
	}
	if _, err := conversations.Read(gates.Conversations); err != nil {
		return fmt.Errorf("gates.conversations: %w", err)
	}
	if err := score.CheckJudge(ctx, r.scoring("")); err != nil {
		return fmt.Errorf("gates.judge can't score: %w", err)
	}
	return nil
}

func (r *run) score(ctx context.Context, t target) error {
	r.begin("score")
	report, err := score.Run(ctx, r.scoring(t.url))
	if err != nil {
		return err
	}
	fmt.Fprintln(r.Progress, strings.TrimSpace(report.String()))
	figures := fmt.Sprintf("%.3f ± %.3f of %d replies pass (model-labelled)", report.Pass.Share, report.Pass.StandardError, report.Scored)
	if least := *r.submission.Gates.MinPassRate; report.Pass.Share < least {
		return fmt.Errorf("the candidate missed gates.min_pass_rate of %v: %s", least, figures)
	}
	r.end(figures)
	return nil
}
