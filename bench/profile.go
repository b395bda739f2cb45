// Package bench measures a running server from the outside, as its clients see it.
package bench

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"sync"
	"sync/atomic"
	"time"
)

// Options describe a sweep over concurrency.
type Options struct {
	// URL is a predict URL, or the base URL of a server, whose first model is used.
	URL string
	// Concurrency lists the levels: how many clients each send a request as their last one ends.
	Concurrency []int
	Samples     int // requests at each level
	Workload    Workload
	// RequestTimeout fails a request that takes longer. Zero is no limit.
	RequestTimeout time.Duration
	// LatencyTarget is the mean latency at which the summary gives the throughput.
	LatencyTarget time.Duration
	// OnLevel, if set, sees the summary after each level. Its error ends the sweep.
	OnLevel func(Summary) error
}

// Workload is the size of each request. Prompts are fresh random token ids, every output token is
// generated, and sampling is at temperature 0.9, top-k 80 and min-p 0.05.
type Workload struct {
	InputTokens  int `json:"input_tokens"`
	OutputTokens int `json:"output_tokens"`
	BestOf       int `json:"best_of"`
}

// Chat7 is the headline workload: seven short replies to one long conversation.
func Chat7() Workload { return Workload{InputTokens: 1400, OutputTokens: 70, BestOf: 7} }

func (o Options) validate() error {
	switch {
	case len(o.Concurrency) == 0 || slices.Min(o.Concurrency) < 1:
		return errors.New("concurrency must list numbers of at least 1, such as 1,4,8")
	case o.Samples < slices.Max(o.Concurrency):
		return fmt.Errorf("%d samples cannot keep %d clients busy; raise samples or lower concurrency",
			o.Samples, slices.Max(o.Concurrency))
	case min(o.Workload.InputTokens, o.Workload.OutputTokens, o.Workload.BestOf) < 1:
		return errors.New("input tokens, output tokens and best-of must each be at least 1")
	case o.RequestTimeout < 0 || o.LatencyTarget < 0:
		return errors.New("the request timeout and the latency target must not be negative")
	}
	return nil
}

// Profile runs each level in turn and retries nothing. It stops at a level in which every request
// failed. Even with an error, the summary holds the levels that ran to their end.
func Profile(ctx context.Context, o Options) (Summary, error) {
	summary := Summary{Workload: o.Workload, LatencyTarget: o.LatencyTarget.Seconds()}
	if err := o.validate(); err != nil {
		return summary, err
	}
	transport := &http.Transport{Proxy: http.ProxyFromEnvironment, MaxIdleConnsPerHost: slices.Max(o.Concurrency)}
	defer transport.CloseIdleConnections()
	client, err := newClient(ctx, &http.Client{Transport: transport, Timeout: o.RequestTimeout}, o.URL)
	if err != nil {
		return summary, err
	}
	for _, concurrency := range o.Concurrency {
		start := time.Now()
		outcomes := runLevel(ctx, client, concurrency, o)
		if ctx.Err() != nil {
			return summary, ctx.Err()
		}
		level := summarize(concurrency, outcomes, time.Since(start))
		summary.add(level)
		if o.OnLevel != nil {
			if err := o.OnLevel(summary); err != nil {
				return summary, err
			}
		}
		if level.Errors == level.Samples {
			return summary, fmt.Errorf("every request failed at concurrency %d; the first with %s: %s",
				concurrency, outcomes[0].cause, outcomes[0].detail)
		}
	}
	return summary, nil
}

func runLevel(ctx context.Context, client *client, concurrency int, o Options) []outcome {
	outcomes := make([]outcome, o.Samples)
	var taken atomic.Int64
	var clients sync.WaitGroup
	for range concurrency {
		clients.Go(func() {
			for i := int(taken.Add(1)) - 1; i < o.Samples && ctx.Err() == nil; i = int(taken.Add(1)) - 1 {
				outcomes[i] = client.predict(ctx, o.Workload)
			}
		})
	}
	clients.Wait()
	return outcomes
}
