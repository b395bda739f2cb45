// Package call is one HTTP request or RPC, in no protocol: its key, its share of the server's memory,
// its id, its error, its log line, its count and its span.
package call

import (
	"context"
	"fmt"
	"runtime/debug"
	"slices"
	"time"

	"github.com/penstock-llm/penstock/internal/base/requestid"
	"github.com/penstock-llm/penstock/internal/base/share"
	"github.com/penstock-llm/penstock/internal/base/work"
	"github.com/penstock-llm/penstock/internal/engine"
	"github.com/penstock-llm/penstock/internal/keys"
	"github.com/penstock-llm/penstock/server/internal/tracing"
)

// IgnoredHeader names, in a reply, the request's fields that the server has never heard of.
const IgnoredHeader = "X-Penstock-Ignored"

// Limits on a connection, on both transports.
const (
	MaxHeaderBytes = 64 << 10
	// IdleTimeout outlasts proxies' connection pools, so that they never reuse a closed connection.
	IdleTimeout = 5 * time.Minute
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

// Call is the record of one HTTP request or RPC. It belongs to the goroutine that handles it.
type Call struct {
	ID          string // for the caller and the log: it keys nothing
	route       string // from a fixed set, never the caller's path
	Kind        Kind
	Caller      share.Caller
	Key         *keys.Key // nil if the caller has none
	Reservation Reservation
	Totals      Totals
	Reply       Reply
	TraceParent string        // the caller's [tracing.Header]
	Span        *tracing.Span // nil unless the call is traced

	ring     *keys.Ring
	observer *Observer
	work     *work.Call
	onEnd    []func()
}

// Reply says what answered a call. It is zero until a model has accepted it.
type Reply struct {
	ID      string // made by the server, so that feedback can't be aimed at another's reply
	Variant string // empty if the submission has none
	Version string
}

// Run runs the call's handler, contains its panics, and logs and counts the outcome.
// It returns the failure to send to the caller, if there is one.
func (c *Call) Run(ctx context.Context, handle func(context.Context) error) *Failure {
	start := time.Now()
	if c.Kind == Work {
		ctx, c.Span = c.observer.options.Tracer.Start(ctx, c.route, c.TraceParent)
	}
	ctx = c.Reservation.begin(ctx, c)
	defer c.Reservation.cancel(nil)
	ctx, c.work = c.observer.options.Slots.Begin(ctx, &c.Caller)
	err := contain(context.WithValue(requestid.With(ctx, c.ID), callKey{}, c), handle)
	c.ReleaseSlot()
	c.Reservation.end()
	code := codeOK
	var failed *Failure
	if err != nil {
		failed = Classify(ctx, err, c.ID)
		code = failed.Code
	}
	c.observer.record(ctx, c, code, err, time.Since(start))
	for _, hook := range c.onEnd {
		hook()
	}
	return failed
}

// Route is the name that the log has for the call's route or RPC.
func (c *Call) Route() string { return c.route }

// OnEnd adds a function to run once the call is logged.
func (c *Call) OnEnd(hook func()) { c.onEnd = append(c.onEnd, hook) }

// Fork gives a call of its own to the message that a stream has just received, the number'th.
// The new call takes over the message's reservation, and holds it until it ends.
func (c *Call) Fork(number int) *Call {
	fork := &Call{ID: fmt.Sprintf("%s/%d", c.ID, number), route: c.route, Caller: c.Caller, observer: c.observer}
	fork.Key, fork.ring, fork.TraceParent = c.Key, c.ring, c.TraceParent
	fork.Reservation.budget = c.Reservation.budget
	c.Reservation.handOver(&fork.Reservation)
	return fork
}

// Totals add up the engine requests of a call. Each time is the longest among them.
type Totals struct {
	inputs                                   int
	PromptTokens, CachedTokens, OutputTokens int
	ReasoningTokens                          int
	queued, firstToken, scoring, ranking     time.Duration
	// Skipped names the optional scorers that any of them was ranked without.
	Skipped []string
	// ScorerErr is the first failure of a scorer that a request outlived.
	ScorerErr                     error
	vetoed, fallbacks, partlyRead int
}

// Add counts an engine request that has ended.
func (t *Totals) Add(s *engine.Summary) {
	t.inputs++
	t.PromptTokens += s.PromptTokens
	t.CachedTokens += s.CachedTokens
	t.OutputTokens += s.OutputTokens
	t.ReasoningTokens += s.ReasoningTokens
	t.queued = max(t.queued, s.Queued)
	t.firstToken = max(t.firstToken, s.FirstToken)
	t.ranking = max(t.ranking, s.Ranking)
	for _, name := range s.Skipped() {
		if !slices.Contains(t.Skipped, name) {
			t.Skipped = append(t.Skipped, name)
		}
	}
	t.vetoed += s.Candidates.Vetoed
	t.fallbacks += s.Candidates.Fallbacks
	t.partlyRead += s.Candidates.PartlyRead
	if s.Err == nil && t.ScorerErr == nil {
		t.ScorerErr = s.ScorerErr()
	}
	if s.Scoring != nil {
		t.scoring = max(t.scoring, s.Scoring.Total)
	}
}

type callKey struct{}

// From returns the call that [Call.Run] put in ctx.
func From(ctx context.Context) *Call { return ctx.Value(callKey{}).(*Call) }

func contain(ctx context.Context, handle func(context.Context) error) (err error) {
	defer func() {
		if p := recover(); p != nil {
			err = fmt.Errorf("panic: %v\n%s", p, debug.Stack())
		}
	}()
	return handle(ctx)
}
