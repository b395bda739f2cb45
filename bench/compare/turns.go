package main

import (
	"cmp"
	"context"
	"fmt"
	"os"
	"path/filepath"
	"time"

	"github.com/penstock-llm/penstock/bench"
	"github.com/penstock-llm/penstock/bench/internal/serve"
	"github.com/penstock-llm/penstock/internal/weights/store"
	penstockv1 "github.com/penstock-llm/penstock/proto/penstock/v1"
)

// The first turns of a conversation are short, and warm the servers up.
const untimedTurns, timedTurns = 4, 20

// timeRankedTurns uses the real model, since the replies of random weights are not text, and so could not be scored
// or join the history. The peer is sent the tokens that penstock's models read in the same round.
func (b *benchmark) timeRankedTurns(ctx context.Context, _ []shape) error {
	model, err := store.Resolve(ctx, b.RealModel, store.Options{Progress: os.Stderr, Fallback: store.Always})
	if err != nil {
		return err
	}
	reward, err := os.MkdirTemp("", "reward")
	if err != nil {
		return err
	}
	defer os.RemoveAll(reward)
	if err := writeRewardModel(reward, model.Dir); err != nil {
		return err
	}

	fmt.Printf("\n%s, int8, ranked by itself with a random head: the mean of turns %d to %d\n", model.Name, untimedTurns+1, untimedTurns+timedTurns)
	var conversation []*penstockv1.Prediction
	var round uint64 // seeds both builds' conversations
	contenders := []*contender{ours("penstock", func(ctx context.Context, _ string) (took timing, err error) {
		round++
		conversation, took, err = b.converse(ctx, b.Penstock, model.Dir, reward, round)
		return took, err
	})}
	if b.Baseline != "" {
		contenders = append(contenders, ours("baseline", func(ctx context.Context, _ string) (took timing, err error) {
			_, took, err = b.converse(ctx, b.Baseline, model.Dir, reward, round)
			return took, err
		}))
	}
	if b.hasLlamaServer() {
		contenders = append(contenders, peer("llama-server", b.TurnsFlags, func(ctx context.Context, flags string) (timing, error) {
			return b.replayOnLlamaServers(ctx, model.Dir, conversation, flags)
		}))
	}
	if err := b.runRounds(ctx, contenders...); err != nil {
		return err
	}
	fmt.Printf("  %-12s %8s %10s %23s\n", "", "seconds", "× penstock", "prompt tokens computed")
	for _, e := range contenders {
		fmt.Printf("  %-12s %8.2f %10.2f %23.0f  %.2f %s\n", e.name, e.seconds(), e.seconds()/contenders[0].seconds(), median(e.promptTokens), e.totals, e.flags())
	}
	return nil
}

// converse plays one conversation on a fresh server, and returns each turn's prediction, with its details.
func (b *benchmark) converse(ctx context.Context, program, model, reward string, seed uint64) (conversation []*penstockv1.Prediction, _ timing, _ error) {
	srv, err := b.startServer(ctx, program, model, "--quantize=int8", "--submission="+filepath.Join(reward, submissionFile))
	if err != nil {
		return nil, timing{}, err
	}
	defer srv.Stop()

	var turns []timing
	var computedBefore float64
	var metricErr error
	o := bench.Options{URL: srv.URL(), Workload: rankedTurns(), Concurrency: []int{1}, Samples: untimedTurns + timedTurns, Seed: seed}
	o.OnPrediction = func(p *penstockv1.Prediction, latency time.Duration) {
		computed, err := srv.metric("penstock_prefill_tokens_total")
		conversation, turns = append(conversation, p), append(turns, timing{total: latency.Seconds(), promptTokens: computed - computedBefore})
		computedBefore, metricErr = computed, cmp.Or(metricErr, err)
	}
	_, err = serve.MeasureLevel(ctx, o)
	if err := cmp.Or(err, metricErr); err != nil {
		return nil, timing{}, err
	}
	return conversation, meanTurn(turns), nil
}

func rankedTurns() bench.Workload {
	w, _, _ := bench.NamedWorkload("ranked-turns") // it fails only for an unknown name
	return w
}

func meanTurn(turns []timing) (mean timing) {
	timed := turns[untimedTurns:]
	for _, t := range timed {
		mean.total += t.total / float64(len(timed))
		mean.promptTokens += t.promptTokens / float64(len(timed))
	}
	return mean
}
