package main

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/penstock-llm/penstock/bench"
	"github.com/penstock-llm/penstock/bench/internal/floor"
	"github.com/penstock-llm/penstock/internal/engine"
	"github.com/penstock-llm/penstock/kernels"
	"github.com/penstock-llm/penstock/kernels/cpu"
)

// timeOperations shows where one chat7 request's time goes, on an engine in this process.
func (b *benchmark) timeOperations(ctx context.Context, s shape) error {
	for _, format := range integerFormats {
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
				arithmetic = peak.Float
			case "experts":
				arithmetic = floor.MatmulPeak(kernels.MXFP4, peak)
			case fmt.Sprintf("linear %d×%d", s.config.Hidden, s.config.Vocabulary): // the head
				arithmetic = peak.Int8
			}
			printOperation(op, total, peak.Bytes, arithmetic)
			rest -= op.Time
		}
		fmt.Printf("  %-27s %8.1f %5.1f%%\n", "outside the kernels", 1e3*rest.Seconds(), 100*rest.Seconds()/total.Seconds())
	}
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
func (b *benchmark) recordOperations(ctx context.Context, s shape, format kernels.Format) (sums []cpu.Operation, total time.Duration, err error) {
	var t tally
	backend, err := cpu.New(cpu.Options{Threads: b.Threads, OnOperation: t.add})
	if err != nil {
		return nil, 0, err
	}
	defer backend.Close()
	e, err := engine.Open(backend, s.dir, engine.Options{RandomWeights: true, Format: format, NoPrefixCache: true})
	if err != nil {
		return nil, 0, err
	}
	defer e.Close()
	if _, err := generate(ctx, e, warmUp); err != nil {
		return nil, 0, err
	}
	t.take()
	total, err = generate(ctx, e, bench.Chat7())
	sums = t.take()
	slices.SortFunc(sums, func(a, b cpu.Operation) int { return cmp.Compare(b.Time, a.Time) })
	decodes := slices.DeleteFunc(slices.Clone(sums), func(op cpu.Operation) bool { return !op.Decode })
	return append(slices.DeleteFunc(sums, func(op cpu.Operation) bool { return op.Decode }), decodes...), total, err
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

// tally sums the operations of each name and phase.
type tally struct {
	mutex sync.Mutex
	sums  []cpu.Operation
}

func (t *tally) add(op cpu.Operation) {
	t.mutex.Lock()
	defer t.mutex.Unlock()
	i := slices.IndexFunc(t.sums, func(sum cpu.Operation) bool { return sum.Decode == op.Decode && sum.Name == op.Name })
	if i < 0 {
		t.sums = append(t.sums, op)
		return
	}
	sum := &t.sums[i]
	sum.Time, sum.Bytes, sum.Operations = sum.Time+op.Time, sum.Bytes+op.Bytes, sum.Operations+op.Operations
}

// take gives the sums, and starts them afresh.
func (t *tally) take() (sums []cpu.Operation) {
	t.mutex.Lock()
	defer t.mutex.Unlock()
	sums, t.sums = t.sums, nil
	return sums
}
