package main

import (
	"context"
	"fmt"

	"github.com/penstock-llm/penstock/bench"
	"github.com/penstock-llm/penstock/bench/internal/floor"
	"github.com/penstock-llm/penstock/kernels"
)

const decodeSteps = 32

// oneStream has a prompt of a single token, so that every step is alike.
var oneStream = bench.Workload{InputTokens: 1, OutputTokens: decodeSteps, BestOf: 1}

// timeDecode times one stream in each quantized format.
func (b *benchmark) timeDecode(ctx context.Context, s shape) error {
	fmt.Printf("\n%s: one stream's decoding\n", s.name)
	formats, byFormat := []kernels.Format{kernels.Int8, kernels.FP8, kernels.Int4}, map[kernels.Format][]*contender{}
	var all []*contender
	for _, format := range formats {
		srv, err := b.serveShape(ctx, s, format)
		if err != nil {
			return err
		}
		defer srv.Stop()
		// The peers' prompt takes a step of its own, where ours also gives the first token.
		byFormat[format] = append([]*contender{ours("penstock", srv.timer(oneStream))},
			b.peerEngines(s, format, bench.Workload{InputTokens: 1, OutputTokens: decodeSteps - 1, BestOf: 1})...)
		all = append(all, byFormat[format]...)
	}
	peak, err := b.runRoundsWithPeak(ctx, all...)
	if err != nil {
		return err
	}

	// A peer's share of the bandwidth is computed from our weights' bytes, which are fewer than its own.
	fmt.Printf("  %-17s %8s %13s %10s %11s\n", "", "tokens/s", "of bandwidth", "× penstock", "× our int8")
	for _, format := range formats {
		bytes := decodeSteps * floor.Model{Config: s.config, Format: format}.StepBytes()
		for _, e := range byFormat[format] {
			fmt.Printf("  %-4s %-12s %8.1f %12.0f%% %10.2f %11.2f  %.1f %s\n", format, e.name, decodeSteps/e.seconds(), 100*bytes/e.seconds()/peak.Bytes,
				byFormat[format][0].seconds()/e.seconds(), all[0].seconds()/e.seconds(), rates(decodeSteps, e.totals), e.flags())
		}
	}
	return nil
}
