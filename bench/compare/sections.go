package main

import (
	"context"
	"fmt"
	"os"

	"github.com/penstock-llm/penstock/bench"
	"github.com/penstock-llm/penstock/bench/internal/floor"
	"github.com/penstock-llm/penstock/internal/base/memory"
	"github.com/penstock-llm/penstock/internal/weights/store"
	"github.com/penstock-llm/penstock/kernels"
	"github.com/penstock-llm/penstock/kernels/cpu"
)

type section func(*benchmark, context.Context, []shape) error

var sections = map[string]section{
	"chat7":        forEach(inIntegerFormats((*benchmark).timeChat7)),
	"decode":       forEach((*benchmark).timeDecode),
	"operations":   forEach(inIntegerFormats((*benchmark).timeOperations)),
	"ranked-turns": (*benchmark).timeRankedTurns,
	"scoring":      (*benchmark).timeScoring,
	"load":         forEach((*benchmark).timeLoad),
	"samples":      forEach((*benchmark).timeBestOf),
	"experts":      (*benchmark).timeExperts,
	"start-up":     (*benchmark).timeStartUp,
}

func forEach(measure func(*benchmark, context.Context, shape) error) section {
	return func(b *benchmark, ctx context.Context, shapes []shape) error {
		for _, s := range shapes {
			if err := measure(b, ctx, s); err != nil {
				return fmt.Errorf("%s: %w", s.name, err)
			}
		}
		return nil
	}
}

// inIntegerFormats measures in the formats that compare with the peers' Q8_0 and Q4_0.
func inIntegerFormats(measure func(*benchmark, context.Context, shape, kernels.Format) error) func(*benchmark, context.Context, shape) error {
	return func(b *benchmark, ctx context.Context, s shape) error {
		if err := measure(b, ctx, s, kernels.Int8); err != nil {
			return err
		}
		return measure(b, ctx, s, kernels.Int4)
	}
}

func (b *benchmark) timeChat7(ctx context.Context, s shape, format kernels.Format) error {
	fmt.Printf("\n%s, %s: one chat7 request; penstock over HTTP, the peers' bare engines\n", s.name, format)
	srv, err := b.serveShape(ctx, s, format)
	if err != nil {
		return err
	}
	defer srv.Stop()
	w, model := bench.Chat7(), floor.Model{Config: s.config, Format: format}
	contenders := append([]*contender{ours("penstock", srv.timer(w))}, b.peerEngines(s, format, w)...)
	if b.OpenVINO != "" {
		contenders = append(contenders, b.openVINO(s, format, w))
	}
	peak, err := b.runRoundsWithPeak(ctx, contenders...)
	if err != nil {
		return err
	}

	least := model.Seconds(w, peak)
	fmt.Printf("  %-12s %8s %7s %10s %10s %13s\n", "", "seconds", "× floor", "× penstock", "prefill, s", "of int8 peak")
	for _, e := range contenders {
		prefill := median(e.prefills)
		fmt.Printf("  %-12s %8.2f %7.2f %10.2f %10.2f %12.0f%%  %.2f %s\n", e.name, e.seconds(), e.seconds()/least, e.seconds()/contenders[0].seconds(),
			prefill, 100*model.PrefillMatmuls(w.InputTokens)/prefill/peak.Int8, e.totals, e.flags())
	}
	fmt.Printf("  %-12s %8.2f\n", "floor", least)
	printLead(contenders)
	if err := srv.printMemory(); err != nil {
		return err
	}
	return b.draw(panel{fmt.Sprintf("%s, %s, one request", s.name, format), contenders, least})
}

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

// describeKernels names the instruction set and the threads that a server would use.
func (b *benchmark) describeKernels() (string, error) {
	backend, err := cpu.New(cpu.Options{Threads: b.Threads})
	if err != nil {
		return "", err
	}
	description := backend.Device().Description
	return description, backend.Close()
}

// timeBestOf times chat7 with one sample, with its seven, and with a reward model to rank them.
func (b *benchmark) timeBestOf(ctx context.Context, s shape) error {
	fmt.Printf("\n%s, int8: what chat7's samples and a reward model cost\n", s.name)
	plain, err := b.serveShape(ctx, s, kernels.Int8)
	if err != nil {
		return err
	}
	defer plain.Stop()
	ranking, err := b.serveShape(ctx, s, kernels.Int8, "--submission=bench/shapes/gpt2-reward/submission.json")
	if err != nil {
		return err
	}
	defer ranking.Stop()

	single := bench.Chat7()
	single.BestOf = 1
	one, seven, ranked := ours("1 sample", plain.timer(single)), ours("7 samples", plain.timer(bench.Chat7())), ours("7, ranked", ranking.timer(bench.Chat7()))
	if err := b.runRounds(ctx, one, seven, ranked); err != nil {
		return err
	}
	fmt.Printf("  1 sample   %6.2f s  %.2f\n", one.seconds(), one.totals)
	fmt.Printf("  7 samples  %6.2f s  %.2f; %.2f times as long\n", seven.seconds(), seven.totals, seven.seconds()/one.seconds())
	fmt.Printf("  7, ranked  %6.2f s  %.2f; a reward model adds %.2f s (GPT-2's shape at 8 bits, 256 tokens an input)\n",
		ranked.seconds(), ranked.totals, ranked.seconds()-seven.seconds())
	return nil
}

// timeExperts serves a mixture of experts with the default flags.
func (b *benchmark) timeExperts(ctx context.Context, _ []shape) error {
	const expertsMemory = 16 * gibibyte // what gpt-oss-20b must serve in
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

func (b *benchmark) timeStartUp(ctx context.Context, _ []shape) error {
	model, err := store.Resolve(ctx, b.RealModel, store.Options{Progress: os.Stderr, Fallback: store.Always})
	if err != nil {
		return err
	}
	fmt.Printf("\n%s, from its folder: process start to ready\n", model.Name)
	var contenders []*contender
	for _, profile := range []string{"int8", "none"} {
		contenders = append(contenders, ours(profile, func(ctx context.Context, _ string) (timing, error) {
			srv, err := b.startServer(ctx, b.Penstock, model.Dir, "--quantize="+profile)
			if err != nil {
				return timing{}, err
			}
			srv.Stop()
			return timing{total: srv.TimeToReady.Seconds()}, nil
		}))
	}
	if err := b.runRounds(ctx, contenders...); err != nil {
		return err
	}
	for _, e := range contenders {
		fmt.Printf("  %-9s  %6.2f s  %.2f\n", e.name, e.seconds(), e.totals)
	}
	return nil
}
