package main

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"sync/atomic"
	"time"

	"github.com/penstock-llm/penstock/bench"
	"github.com/penstock-llm/penstock/bench/internal/floor"
	"github.com/penstock-llm/penstock/internal/engine"
	"github.com/penstock-llm/penstock/kernels"
	"github.com/penstock-llm/penstock/kernels/cpu"
)

// timeOperations shows where one chat7 request's time goes, on an engine in this process.
func (b *benchmark) timeOperations(ctx context.Context, s shape, format kernels.Format) error {
	fmt.Printf("\n%s, %s: time per operation in one chat7 request\n", s.name, format)
	peak, err := b.runRoundsWithPeak(ctx)
	if err != nil {
		return err
	}
	operations, total, err := b.recordOperations(ctx, s, format)
	if err != nil {
		return err
	}
	fmt.Printf("  %-27s %8s %6s %7s %7s %s\n", "", "ms", "share", "GB/s", "GOPS", "of the nearer peak")
	rest := total
	for _, op := range operations {
		arithmetic := floor.MatmulPeak(format, peak)
		switch op.Name {
		case "attend":
			arithmetic = floor.AttentionPeak(peak)
		case "experts":
			arithmetic = floor.MatmulPeak(kernels.MXFP4, peak)
		case fmt.Sprintf("linear %d×%d", s.config.Hidden, s.config.Vocabulary): // the head
			arithmetic = peak.Int8
		}
		printOperation(op, total, peak.Bytes, arithmetic)
		rest -= op.Time
	}
	fmt.Printf("  %-27s %8.1f %5.1f%%\n", "outside the kernels", 1e3*rest.Seconds(), 100*rest.Seconds()/total.Seconds())
	return nil
}

func printOperation(op cpu.Operation, total time.Duration, bandwidth, arithmetic float64) {
	phase, seconds := "prefill", op.Time.Seconds()
	if op.Decode {
		phase = "decode"
	}
	fmt.Printf("  %-7s %-19s %8.1f %5.1f%%", phase, op.Name, 1e3*seconds, 100*seconds/total.Seconds())
	if op.Operations > 0 {
		least, limit := op.Bytes/bandwidth, "bandwidth"
		if computing := op.Operations / arithmetic; computing > least {
			least, limit = computing, "arithmetic"
		}
		fmt.Printf(" %7.1f %7.0f %3.0f%% of %s", op.Bytes/seconds/1e9, op.Operations/seconds/1e9, 100*least/seconds, limit)
	}
	fmt.Println()
}

// recordOperations gives the sums for prefill and then for decode, the costliest first, and the request's time.
func (b *benchmark) recordOperations(ctx context.Context, s shape, format kernels.Format) (_ []cpu.Operation, total time.Duration, err error) {
	var warm atomic.Bool
	var prefill, decode []cpu.Operation // the device's goroutine owns these until the engine is closed
	backend, err := cpu.New(cpu.Options{Threads: b.Threads, OnOperation: func(op cpu.Operation) {
		switch {
		case !warm.Load():
		case op.Decode:
			decode = addOperation(decode, op)
		default:
			prefill = addOperation(prefill, op)
		}
	}})
	if err != nil {
		return nil, 0, err
	}
	defer backend.Close()
	e, err := engine.Open(backend, s.dir, engine.Options{RandomWeights: true, Format: format, NoPrefixCache: true})
	if err != nil {
		return nil, 0, err
	}
	if _, err = generate(ctx, e, warmUp); err == nil {
		warm.Store(true)
		total, err = generate(ctx, e, bench.Chat7())
	}
	e.Close()
	costliestFirst := func(a, b cpu.Operation) int { return cmp.Compare(b.Time, a.Time) }
	slices.SortFunc(prefill, costliestFirst)
	slices.SortFunc(decode, costliestFirst)
	return append(prefill, decode...), total, err
}

// addOperation adds to the sum of the same name.
func addOperation(sums []cpu.Operation, op cpu.Operation) []cpu.Operation {
	i := slices.IndexFunc(sums, func(sum cpu.Operation) bool { return sum.Name == op.Name })
	if i < 0 {
		return append(sums, op)
	}
	sum := &sums[i]
	sum.Time, sum.Bytes, sum.Operations = sum.Time+op.Time, sum.Bytes+op.Bytes, sum.Operations+op.Operations
	return sums
}

func generate(ctx context.Context, e *engine.Engine, w bench.Workload) (time.Duration, error) {
	prompt := make([]int32, w.InputTokens)
	for i := range prompt {
		prompt[i] = int32(i % 256)
	}
	replies, err := e.Submit(ctx, engine.Request{
		Prompt: prompt, BestOf: new(int64(w.BestOf)), MaxOutputTokens: new(int64(w.OutputTokens)), IgnoreEOS: new(true),
		Temperature: new(0.9), TopK: new(int64(80)), MinP: new(0.05),
	})
	if err != nil {
		return 0, err
	}
	for {
		for _, event := range replies[0].Next() {
			if event.Summary != nil {
				return event.Summary.Total, event.Summary.Err
			}
		}
	}
}
