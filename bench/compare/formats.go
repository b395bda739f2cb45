package main

import (
	"context"
	"fmt"

	"github.com/penstock-llm/penstock/bench"
)

// timeFormats times one stream's decoding in each quantized format. Its prompt is a single token.
func (b benchmark) timeFormats(ctx context.Context, dir string) error {
	profiles, stream := []string{"int8", "fp8", "int4"}, bench.Workload{InputTokens: 1, OutputTokens: 64, BestOf: 1}
	var runs []timedRun
	for _, profile := range profiles {
		srv, err := b.startServer(ctx, dir, "--random-weights", "--quantize="+profile)
		if err != nil {
			return err
		}
		defer srv.Stop()
		runs = append(runs, timedRun{srv, stream})
	}
	seconds, err := b.alternate(ctx, runs...)
	if err != nil {
		return err
	}
	for i, profile := range profiles {
		fmt.Printf("  %-9s  %6.1f tokens/s for one stream; %.2f times int8's rate\n",
			profile, float64(stream.OutputTokens)/median(seconds[i]), median(seconds[0])/median(seconds[i]))
	}
	return nil
}
