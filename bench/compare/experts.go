package main

import (
	"context"
	"fmt"

	"github.com/penstock-llm/penstock/bench"
	"github.com/penstock-llm/penstock/bench/internal/floor"
	"github.com/penstock-llm/penstock/internal/base/memory"
	"github.com/penstock-llm/penstock/kernels"
)

const (
	gibibyte = 1 << 30
	// expertsMemory is what gpt-oss-20b must serve in.
	expertsMemory = 16 * gibibyte
)

// timeExperts serves a mixture of experts with the default flags.
func (b *benchmark) timeExperts(ctx context.Context, _ []shape) error {
	s, err := readShape(b.ExpertsShape)
	if err != nil {
		return err
	}
	if free := memory.Read().Free; free < expertsMemory {
		fmt.Printf("\n%s is left out: it needs %d GiB of memory, and %.1f are free.\n", s.name, expertsMemory/gibibyte, float64(free)/gibibyte)
		return nil
	}
	fmt.Printf("\n%s, with its experts in MXFP4\n", s.name)
	srv, err := b.serveShape(ctx, s, kernels.AsStored)
	if err != nil {
		return err
	}
	defer srv.Stop()
	w := bench.Workload{InputTokens: 256, OutputTokens: 9, BestOf: 7}
	stream, group := ours("one stream", srv.timer(oneStream)), ours("a group", srv.timer(w))
	peak, err := b.runRoundsWithPeak(ctx, stream, group)
	if err != nil {
		return err
	}

	stepBytes, rate := floor.Model{Config: s.config}.StepBytes(), decodeSteps/stream.seconds()
	fmt.Printf("  one stream  %6.1f tokens/s  %.1f; at %.2f GB a token, %.0f%% of bandwidth\n",
		rate, rates(decodeSteps, stream.totals), stepBytes/1e9, 100*rate*stepBytes/peak.Bytes)
	var decodes []float64
	for i, total := range group.totals {
		decodes = append(decodes, total-group.prefills[i])
	}
	samples, prompt := rates(float64(w.BestOf*(w.OutputTokens-1)), decodes), rates(float64(w.InputTokens), group.prefills)
	fmt.Printf("  %d samples   %6.1f tokens/s  %.1f\n", w.BestOf, median(samples), samples)
	fmt.Printf("  prefill     %6.1f tokens/s  %.1f; of %d tokens\n", median(prompt), prompt, w.InputTokens)
	fmt.Printf("  start-up    %6.1f s\n", srv.TimeToReady.Seconds())
	return srv.printMemory()
}
