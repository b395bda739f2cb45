// Package bench measures a running server from the outside, as its clients see it.
package bench

import (
	"context"
	"errors"
	"fmt"
	"io"
	"math"
	"slices"
	"time"

	"github.com/penstock-llm/penstock/internal/fleet/client"
	penstockv1 "github.com/penstock-llm/penstock/proto/penstock/v1"
)

// Options describe a sweep over levels of load.
type Options struct {
	// URL is a predict URL, an OpenAI base URL that ends in /v1, its /chat/completions, or grpc://HOST:PORT
	// (grpcs:// with TLS). A bare http://HOST:PORT is the predict route if the server has one and nothing streams.
	URL    string
	Access Access
	// Label names the summary in a report.
	Label string

	// Concurrency lists the levels: how many clients each send a request as their last one ends.
	Concurrency []int
	// Rates lists the levels instead, as Poisson arrivals a second.
	Rates []float64
	// Auto goes on doubling the last level, and stops at the first whose mean latency passes the target.
	Auto bool
	// Samples is the number of requests at each level, raised to one for each client. Zero is 200, or more if there are many clients.
	Samples int
	// Warmup requests go first, one at a time, and are not measured.
	Warmup int
	// LevelTime, if set, cuts Samples down to the rounds, of a request for each client, that are likely
	// to end within it. The first round always runs. A level at a rate takes no notice.
	LevelTime time.Duration

	Workload Workload
	// Conversations, if any, are replayed turn by turn in place of the workload's random prompts.
	Conversations []*penstockv1.Instance
	// Seed, unless zero, fixes random text and the seeds of sampling, so that one client's conversations can be played again.
	Seed uint64
	// ThinkTime is a client's pause between a reply and its next request.
	ThinkTime time.Duration

	// RequestTimeout fails a request that takes longer. Zero is no limit.
	RequestTimeout time.Duration
	// LatencyTarget is the mean latency at which the summary gives the throughput.
	LatencyTarget time.Duration
	// Progress, if set, gets a bar if it is a terminal, and otherwise a line now and then.
	Progress io.Writer
	// OnStart, if set, sees the summary before its first level.
	OnStart func(Summary)
	// OnPrediction, if set, sees each successful reply, with its details. Clients call it concurrently.
	OnPrediction func(p *penstockv1.Prediction, latency time.Duration)
	// OnLevel, if set, sees the summary after each level. Its error ends the sweep.
	OnLevel func(Summary) error
}

// Access holds what a server may need beside its URL.
type Access struct {
	// Model is by default the server's first. A predict URL names its own.
	Model  string
	APIKey string
	// CAFile holds PEM certificates to trust in place of the system's.
	CAFile string
}

func (a Access) connect(ctx context.Context, url string, stream bool, timeout time.Duration) (*client.Client, error) {
	return client.New(ctx, client.Options{URL: url, Model: a.Model, APIKey: a.APIKey, CAFile: a.CAFile, Stream: stream, Timeout: timeout})
}

const (
	defaultSamples = 200
	// maxLoad is the most clients, or arrivals a second: about what one address has ports for.
	maxLoad = 16384
	minRate = 1e-4
	// maxTokens keeps a typo from filling the memory.
	maxTokens = 1 << 22
)

func (o Options) validate() error {
	w := o.Workload
	switch {
	case len(o.Rates) > 0 && len(o.Concurrency) > 0:
		return errors.New("give either concurrency or rates, not both")
	case slices.ContainsFunc(o.Rates, func(r float64) bool { return math.IsNaN(r) || r < minRate || r > maxLoad }):
		return fmt.Errorf("a rate must be from %v to %d requests a second", minRate, maxLoad)
	case len(o.Rates) == 0 && (len(o.Concurrency) == 0 || slices.Min(o.Concurrency) < 1 || slices.Max(o.Concurrency) > maxLoad):
		return fmt.Errorf("concurrency must list numbers from 1 to %d, such as 1,4,8", maxLoad)
	case min(o.Samples, o.Warmup, w.Turns) < 0 || min(o.RequestTimeout, o.LatencyTarget, o.ThinkTime, o.LevelTime) < 0:
		return errors.New("samples, warm-up, turns, think time, the level's time, the request timeout and the latency target must not be negative")
	case min(w.InputTokens, w.OutputTokens, w.BestOf) < 1 || max(w.InputTokens, w.OutputTokens, w.BestOf) > maxTokens:
		return fmt.Errorf("input tokens, output tokens and best-of must each be from 1 to %d", maxTokens)
	case w.Ranked && w.BestOf < 2:
		return errors.New("a ranked workload needs a best-of of at least 2, or there is nothing to rank")
	case w.Ongoing && (w.Turns == 0 || len(o.Conversations) > 0 || len(o.Rates) > 0):
		return errors.New("only the random conversations of turns and ranked-turns can be ongoing, and only with a concurrency")
	case o.Auto && o.LatencyTarget == 0:
		return errors.New("an automatic sweep needs a latency target to stop at")
	case o.ThinkTime > 0 && len(o.Rates) > 0 && w.Turns == 0 && len(o.Conversations) == 0:
		return errors.New("at a fixed rate only conversations have a think time; leave it out, or give concurrency instead")
	}
	return nil
}

// load is one level: a number of clients, or else a rate of arrivals.
type load struct {
	clients int
	rate    float64
}

func (l load) String() string {
	if l.rate > 0 {
		return fmt.Sprintf("rate %g", l.rate)
	}
	return fmt.Sprintf("concurrency %d", l.clients)
}

// loads lists every level that the sweep might reach.
func (o Options) loads() (loads []load) {
	for _, clients := range o.Concurrency {
		loads = append(loads, load{clients: clients})
	}
	for _, rate := range o.Rates {
		loads = append(loads, load{rate: rate})
	}
	for l := loads[len(loads)-1]; o.Auto && max(float64(l.clients), l.rate) <= maxLoad/2; {
		l = load{2 * l.clients, 2 * l.rate}
		loads = append(loads, l)
	}
	return loads
}

// samplesAt by default gives each client several requests, or a whole conversation.
func (o Options) samplesAt(l load) int {
	if o.Samples > 0 {
		return max(o.Samples, l.clients)
	}
	return max(defaultSamples, l.clients*max(4, o.Workload.Turns), int(10*l.rate))
}
