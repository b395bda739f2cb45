package main

import (
	"context"
	"fmt"
	"os"

	"github.com/penstock-llm/penstock/bench"
	"github.com/penstock-llm/penstock/bench/internal/serve"
	"github.com/penstock-llm/penstock/kernels"
)

var formats = []kernels.Format{kernels.AsStored, kernels.Int8, kernels.FP8, kernels.Int4}

// nameOf is a format's name in the report. Random weights are stored in BF16.
func nameOf(format kernels.Format) string {
	if format == kernels.AsStored {
		return "bf16"
	}
	return format.String()
}

// serve times a real server from the outside.
func (b *bundle) serve(format kernels.Format) func(context.Context, *os.File) error {
	return func(ctx context.Context, log *os.File) error {
		server, err := serve.Start(ctx, b.program("penstock"), b.shapeFolder(), log, device, "--random-weights", "--quantize="+format.String())
		if err != nil {
			return err
		}
		defer server.Stop()
		b.noteLibrary(server.Hardware)
		result := &serveResult{Weights: nameOf(format), ReadySeconds: server.TimeToReady.Seconds()}
		b.report.Serving = append(b.report.Serving, result)
		for _, concurrency := range b.Concurrency {
			if _, err := b.sendRounds(ctx, server.URL(), concurrency, 1); err != nil { // this captures the graphs
				return err
			}
			level, err := b.sendRounds(ctx, server.URL(), concurrency, b.Rounds)
			if err != nil {
				return err
			}
			result.Levels = append(result.Levels, level)
		}
		return nil
	}
}

// sendRounds fails if any request does.
func (b *bundle) sendRounds(ctx context.Context, url string, concurrency, rounds int) (bench.Level, error) {
	summary, err := bench.Profile(ctx, bench.Options{URL: url, Concurrency: []int{concurrency}, Samples: concurrency * rounds, Workload: b.workload()})
	if err != nil {
		return bench.Level{}, err
	}
	level := summary.Levels[0]
	if level.Errors > 0 {
		return level, fmt.Errorf("%d of %d requests failed at concurrency %d: %v", level.Errors, level.Samples, concurrency, level.ErrorsByCause)
	}
	return level, nil
}
