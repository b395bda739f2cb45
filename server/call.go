package server

import (
	"context"
	"fmt"
	"runtime/debug"
	"time"

	"github.com/penstock-llm/penstock/internal/base/requestid"
	"github.com/penstock-llm/penstock/internal/engine"
)

// ignoredHeader names, in a reply, the request's fields that the server has never heard of.
const ignoredHeader = "X-Penstock-Ignored"

// Limits on a connection, on both transports.
const (
	maxHeaderBytes = 64 << 10
	// idleTimeout outlasts proxies' connection pools, so that they never reuse a closed connection.
	idleTimeout = 5 * time.Minute
)

// Kind says how a call is guarded and recorded.
type Kind int

const (
	// Work needs the API key, and is logged and counted.
	Work Kind = iota
	// Routine needs the key, but is logged at debug level and not counted. Listing the models is one.
	Routine
	// Probe is routine, needs no key, and is admitted however busy the server is.
	Probe
)

// call is the record of one HTTP request or RPC. It belongs to the goroutine that handles it.
type call struct {
	id     string // for the caller and the log: it keys nothing
	route  string // from a fixed set, never the caller's path
	Kind   Kind
	lease  lease
	totals totals

	observer *Observer
	onEnd    []func()
}

// Run runs the call's handler, contains its panics, and logs and counts the outcome.
// It returns the failure to send to the caller, if there is one.
func (c *call) Run(ctx context.Context, handle func(context.Context) error) *failure {
	start := time.Now()
	err := contain(context.WithValue(requestid.With(ctx, c.id), callKey{}, c), handle)
	c.lease.release()
	code := codeOK
	var failed *failure
	if err != nil {
		failed = classify(ctx, err, c.id)
		code = failed.code
	}
	c.observer.record(ctx, c, code, err, time.Since(start))
	for _, hook := range c.onEnd {
		hook()
	}
	return failed
}

// OnEnd adds a function to run once the call is logged.
func (c *call) OnEnd(hook func()) { c.onEnd = append(c.onEnd, hook) }

// Fork gives a call of its own to the message that a stream has just received, the number'th.
// The new call takes over the message's reservation, and holds it until it ends.
func (c *call) Fork(number int) *call {
	fork := &call{id: fmt.Sprintf("%s/%d", c.id, number), route: c.route, lease: c.lease, observer: c.observer}
	c.lease = lease{intake: c.lease.intake}
	return fork
}

// totals add up the engine requests of a call. Each time is the longest among them.
type totals struct {
	inputs                                   int
	promptTokens, cachedTokens, outputTokens int
	reasoningTokens                          int
	queued, firstToken, scoring              time.Duration
}

func (t *totals) add(s *engine.Summary) {
	t.inputs++
	t.promptTokens += s.PromptTokens
	t.cachedTokens += s.CachedTokens
	t.outputTokens += s.OutputTokens
	t.reasoningTokens += s.ReasoningTokens
	t.queued = max(t.queued, s.Queued)
	t.firstToken = max(t.firstToken, s.FirstToken)
	if s.Scoring != nil {
		t.scoring = max(t.scoring, s.Scoring.Total)
	}
}

type callKey struct{}

// callFrom returns the call that [Call.Run] put in ctx.
func callFrom(ctx context.Context) *call { return ctx.Value(callKey{}).(*call) }

func contain(ctx context.Context, handle func(context.Context) error) (err error) {
	defer func() {
		if p := recover(); p != nil {
			err = fmt.Errorf("panic: %v\n%s", p, debug.Stack())
		}
	}()
	return handle(ctx)
}
