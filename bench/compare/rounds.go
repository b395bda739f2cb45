package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"slices"

	"github.com/penstock-llm/penstock/kernels/cpu"
)

// timing is in seconds. Prefill is part of the total, and zero where it is not known.
type timing struct {
	total, prefill float64
	promptTokens   float64 // that were computed in that time, if they were counted
}

// timer makes one run. Only a peer's takes flags.
type timer func(ctx context.Context, flags string) (timing, error)

// contender is one program or setting in a comparison.
type contender struct {
	name string
	time timer
	// flagSets are all tried in the first round, and later rounds use the fastest.
	flagSets []string
	isPeer   bool

	totals, prefills, promptTokens []float64
}

func ours(name string, time timer) *contender {
	return &contender{name: name, time: time, flagSets: []string{""}}
}

func peer(name string, flagSets []string, time timer) *contender {
	return &contender{name: name, time: time, flagSets: flagSets, isPeer: true}
}

func (e *contender) seconds() float64 { return median(e.totals) }
func (e *contender) flags() string    { return e.flagSets[0] }

// runRounds has the contenders take turns, so that a slow spell of the machine affects them all.
func (b *benchmark) runRounds(ctx context.Context, contenders ...*contender) error {
	for range b.Repeats {
		for _, e := range contenders {
			took, err := e.run(ctx)
			if err != nil {
				return fmt.Errorf("%s: %w", e.name, err)
			}
			e.totals, e.prefills = append(e.totals, took.total), append(e.prefills, took.prefill)
			e.promptTokens = append(e.promptTokens, took.promptTokens)
		}
	}
	return nil
}

// run times each set of flags, and keeps the fastest. It fails only if all of them do.
func (e *contender) run(ctx context.Context) (best timing, err error) {
	candidates, failure := e.flagSets, errors.New("it has no flags to try")
	e.flagSets = nil
	for _, flags := range candidates {
		took, err := e.time(ctx, flags)
		switch {
		case err != nil && len(candidates) > 1:
			fmt.Fprintf(os.Stderr, "  (%s failed with %s)\n", e.name, flags)
		case len(candidates) > 1:
			fmt.Fprintf(os.Stderr, "  (%s takes %.2f s with %s)\n", e.name, took.total, flags)
		}
		if err != nil {
			failure = err
		} else if e.flagSets == nil || took.total < best.total {
			best, e.flagSets = took, []string{flags}
		}
	}
	if e.flagSets == nil {
		return best, failure
	}
	return best, nil
}

// runRoundsWithPeak also measures the processor in each round, and prints and returns the medians.
func (b *benchmark) runRoundsWithPeak(ctx context.Context, contenders ...*contender) (cpu.Peak, error) {
	var bytes, int8s, floats []float64
	processor := ours("the peaks", func(context.Context, string) (timing, error) {
		p, err := cpu.MeasurePeak(cpu.Options{Threads: b.Threads})
		bytes, int8s, floats = append(bytes, p.Bytes), append(int8s, p.Int8), append(floats, p.Float)
		return timing{}, err
	})
	if err := b.runRounds(ctx, append([]*contender{processor}, contenders...)...); err != nil {
		return cpu.Peak{}, err
	}
	p := cpu.Peak{Bytes: median(bytes), Int8: median(int8s), Float: median(floats)}
	fmt.Printf("  peaks: %.1f GB/s; %.0f GOPS in int8, %.0f in float32\n", p.Bytes/1e9, p.Int8/1e9, p.Float/1e9)
	return p, nil
}

// printLead compares the first contender with the fastest of the others, if there are any.
func printLead(contenders []*contender) {
	if peers := contenders[1:]; len(peers) > 0 {
		fastest := slices.MinFunc(peers, func(a, b *contender) int { return cmp.Compare(a.seconds(), b.seconds()) })
		fmt.Printf("  %s is %.2f times as fast as the fastest peer, %s\n", contenders[0].name, fastest.seconds()/contenders[0].seconds(), fastest.name)
	}
}

func median(values []float64) float64 {
	sorted := slices.Sorted(slices.Values(values))
	return (sorted[(len(sorted)-1)/2] + sorted[len(sorted)/2]) / 2
}

// rates gives an amount over each of the times.
func rates(amount float64, seconds []float64) (rates []float64) {
	for _, s := range seconds {
		rates = append(rates, amount/s)
	}
	return rates
}
