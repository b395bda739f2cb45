package main

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"time"

	"github.com/penstock-llm/penstock/bench/internal/serve"
)

// serve times a real server from the outside.
func (b *bundle) serve(t trial) work {
	return func(ctx context.Context, log logPart) error {
		if t.skipReason != nil {
			return skipped{t.skipReason}
		}
		result := &serveResult{Name: t.name, setting: t.setting(), SelfTested: b.report.SelfTest != statusFailed}
		flags, err := b.serverFlags(t, result.SelfTested)
		if err != nil {
			return err
		}
		choices := keptChoices()
		server, err := serve.Start(ctx, b.program("penstock"), t.folder, log, flags...)
		if err != nil {
			return t.skipIfUnsuited(err)
		}
		defer server.Stop()
		b.report.Hardware = server.Hardware
		b.noteCuBLASLt(server.Hardware)
		b.report.notePassedSelfTest()
		result.Tuned, result.ReadySeconds, result.KVTokens = !slices.Equal(keptChoices(), choices), server.TimeToReady.Seconds(), server.Pages*server.PageSize
		b.report.Serving = append(b.report.Serving, result)
		for i, concurrency := range t.concurrency {
			due := time.Now().Add(time.Until(b.due) / time.Duration(len(t.concurrency)-i))
			if err := t.sendRounds(ctx, server.URL(), concurrency, t.warmups); err != nil { // this captures the graphs
				return err
			}
			level, err := serve.Measure(ctx, server.URL(), t.workload, concurrency, concurrency*t.rounds, max(time.Until(due), 1))
			if err != nil {
				return err
			}
			result.Levels = append(result.Levels, level)
		}
		return nil
	}
}

func (b *bundle) serverFlags(t trial, selfTest bool) ([]string, error) {
	flags := []string{device, "--random-weights", "--quantize=" + t.format.String(), "--activations=" + t.activations.String(), "--tune=" + b.Tune}
	if !selfTest {
		flags = append(flags, "--no-self-test")
	}
	if t.reward == nil {
		return flags, nil
	}
	submission := filepath.Join(b.scratch, "submission.json") // for the one setting that has no flag
	flags = append(flags, "--submission="+submission, "--reward-model="+t.reward.folder, "--reward-quantize="+t.reward.Profile)
	return flags, os.WriteFile(submission, fmt.Appendf(nil, `{"reward_max_input_tokens": %d}`, t.reward.InputTokens), 0o666)
}
