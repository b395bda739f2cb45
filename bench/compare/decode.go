package main

import (
	"context"
	"fmt"

	"github.com/penstock-llm/penstock/bench"
	"github.com/penstock-llm/penstock/bench/internal/floor"
	"github.com/penstock-llm/penstock/kernels"
)

// timeDecode times one stream in each quantized format. Its prompt is a single token, so that every step is alike.
func (b *benchmark) timeDecode(ctx context.Context, s shape) error {
	fmt.Printf("\n%s: one stream's decoding\n", s.name)
	const steps = 32
	formats, byFormat := []kernels.Format{kernels.Int8, kernels.FP8, kernels.Int4}, map[kernels.Format][]*entrant{}
	var all []*entrant
	for _, format := range formats {
		srv, err := b.serveShape(ctx, s, format)
		if err != nil {
			return err
		}
		defer srv.Stop()
		// The peers' prompt takes a step of its own, where ours also gives the first token.
		byFormat[format] = append([]*entrant{ours("penstock", srv.timer(bench.Workload{InputTokens: 1, OutputTokens: steps, BestOf: 1}))},
			b.barePeers(s, format, bench.Workload{InputTokens: 1, OutputTokens: steps - 1, BestOf: 1})...)
		all = append(all, byFormat[format]...)
	}
	peak, err := b.raceWithPeak(ctx, all...)
	if err != nil {
		return err
	}

	// A peer's share is of our bytes, which are fewer than its own.
	fmt.Printf("  %-17s %8s %13s %10s %11s\n", "", "tokens/s", "of bandwidth", "× penstock", "× our int8")
	for _, format := range formats {
		bytes := steps * floor.Model{Config: s.config, Format: format}.StepBytes()
		for _, e := range byFormat[format] {
			fmt.Printf("  %-4s %-12s %8.1f %12.0f%% %10.2f %11.2f  %.1f %s\n", format, e.name, steps/e.seconds(), 100*bytes/e.seconds()/peak.Bytes,
				byFormat[format][0].seconds()/e.seconds(), all[0].seconds()/e.seconds(), rates(steps, e.totals), e.flags())
		}
	}
	return nil
}
