package main

import (
	"context"
	"fmt"
	"maps"
	"os"
	"slices"
	"strconv"
	"time"

	"github.com/alecthomas/kong"

	"github.com/penstock-llm/penstock/bench"
)

type profileCommand struct {
	URL string `arg:"" help:"A predict URL, or a server's base URL such as http://127.0.0.1:8080."`

	Concurrency    []int         `default:"1,4,8" help:"Numbers of clients to try, each sending a request as its last one ends."`
	Samples        int           `default:"200" help:"Requests at each concurrency."`
	InputTokens    int           `default:"${input_tokens}" help:"Random tokens in each prompt."`
	OutputTokens   int           `default:"${output_tokens}" help:"Tokens generated for each candidate."`
	BestOf         int           `default:"${best_of}" help:"Candidates for each request."`
	LatencyTarget  time.Duration `default:"3.7s" help:"Mean latency at which to report the throughput."`
	RequestTimeout time.Duration `default:"10m" help:"A slower request counts as failed; 0 is no limit."`
	Summary        string        `placeholder:"FILE.json" help:"Write the results here too, after each concurrency."`
}

func profileDefaults() kong.Vars {
	chat7 := bench.Chat7()
	return kong.Vars{
		"input_tokens":  strconv.Itoa(chat7.InputTokens),
		"output_tokens": strconv.Itoa(chat7.OutputTokens),
		"best_of":       strconv.Itoa(chat7.BestOf),
	}
}

func (c *profileCommand) Run() error {
	save := func(bench.Summary) error { return nil }
	if c.Summary != "" {
		file, err := bench.NewSummaryFile(c.Summary)
		if err != nil {
			return err
		}
		save = file.Write
	}
	fmt.Fprintf(os.Stderr, "sending %d requests at each concurrency of %v\n", c.Samples, c.Concurrency)
	summary, err := bench.Profile(context.Background(), bench.Options{
		URL:            c.URL,
		Concurrency:    c.Concurrency,
		Samples:        c.Samples,
		Workload:       bench.Workload{InputTokens: c.InputTokens, OutputTokens: c.OutputTokens, BestOf: c.BestOf},
		RequestTimeout: c.RequestTimeout,
		LatencyTarget:  c.LatencyTarget,
		OnLevel: func(s bench.Summary) error {
			printLastLevel(s.Levels)
			return save(s)
		},
	})
	if err != nil {
		return err
	}
	if summary.ThroughputAtTarget != nil {
		fmt.Printf("throughput at a mean latency of %v: %.3f requests/s\n", c.LatencyTarget, *summary.ThroughputAtTarget)
	}
	return nil
}

func printLastLevel(levels []bench.Level) {
	if len(levels) == 1 {
		fmt.Println("concurrency  requests/s    mean s     p50 s     p90 s     p99 s  errors")
	}
	level := levels[len(levels)-1]
	fmt.Printf("%11d  %10.3f", level.Concurrency, level.Throughput)
	if l := level.Latency; l != nil {
		fmt.Printf("%10.3f%10.3f%10.3f%10.3f", l.Mean, l.P50, l.P90, l.P99)
	} else {
		fmt.Printf("%10s%10[1]s%10[1]s%10[1]s", "-")
	}
	fmt.Printf("%8d", level.Errors)
	for _, cause := range slices.Sorted(maps.Keys(level.ErrorsByCause)) {
		fmt.Printf("  %s: %d", cause, level.ErrorsByCause[cause])
	}
	fmt.Println()
}
