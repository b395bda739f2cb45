package server

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"runtime/debug"
	"time"

	"github.com/penstock-llm/penstock/internal/base/requestid"
	"github.com/penstock-llm/penstock/internal/engine"
)

// call is the record of one HTTP request or RPC. It belongs to the goroutine that handles it.
type call struct {
	id    string // for the caller and the log: it keys nothing
	route string // from a fixed set, never the caller's path
	// routine calls, such as probes, are logged at debug level and not counted.
	routine bool
	public  bool // it needs no key

	lease     lease
	bodyRead  bool // over HTTP, to its end
	accepted  bool // Shutdown is waiting for it
	streaming bool // an event stream's headers are sent
	// flush waits until an RPC's client has taken what was sent.
	flush func() error
	// gatewayErr carries a failure out of grpc-gateway, whose handlers return nothing.
	gatewayErr error

	totals totals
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

// callFrom returns the call that [Server.observe] put in ctx.
func callFrom(ctx context.Context) *call { return ctx.Value(callKey{}).(*call) }

// observe runs a call's handler, contains its panics, and logs and counts the outcome.
// It returns the failure to send to the caller, if there is one.
func (s *Server) observe(ctx context.Context, c *call, handle func(context.Context) error) *failure {
	start := time.Now()
	if !c.public {
		c.lease.intake = s.intake
	}
	err := contain(context.WithValue(requestid.With(ctx, c.id), callKey{}, c), handle)
	c.lease.release()
	code := codeOK
	var failed *failure
	if err != nil {
		failed = classify(ctx, err, c.id)
		code = failed.code
	}
	if code == engine.CodeInternal {
		s.health.refresh() // tells watchers, if it was the device
	}
	if !c.routine {
		s.metrics.requests.WithLabelValues(string(code)).Inc()
	}
	s.log(ctx, c, code, err, time.Since(start))
	if c.accepted {
		s.accepted.Done()
	}
	return failed
}

func contain(ctx context.Context, handle func(context.Context) error) (err error) {
	defer func() {
		if p := recover(); p != nil {
			err = fmt.Errorf("panic: %v\n%s", p, debug.Stack())
		}
	}()
	return handle(ctx)
}

// log writes a call's line. It has the message only of an internal error or a reward server's: others
// can quote the caller.
func (s *Server) log(ctx context.Context, c *call, code engine.Code, err error, took time.Duration) {
	level := slog.LevelInfo
	switch {
	case code == engine.CodeInternal:
		level = slog.LevelError
	case c.routine:
		level = slog.LevelDebug
	}
	if !s.logger.Enabled(ctx, level) {
		return
	}
	attrs := []slog.Attr{
		slog.String("id", c.id), slog.String("route", c.route), slog.String("code", string(code)),
		milliseconds("total_ms", took),
	}
	if m := s.model.Load(); m != nil {
		attrs = append(attrs, slog.String("version", m.version))
	}
	if t := c.totals; t.inputs > 0 {
		attrs = append(attrs,
			milliseconds("queue_ms", t.queued), milliseconds("first_token_ms", t.firstToken),
			slog.Int("inputs", t.inputs), slog.Int("input_tokens", t.promptTokens),
			slog.Int("cached_tokens", t.cachedTokens), slog.Int("output_tokens", t.outputTokens))
	}
	if c.totals.scoring > 0 {
		attrs = append(attrs, milliseconds("scoring_ms", c.totals.scoring))
	}
	if known, ok := errors.AsType[*engine.Error](err); code == engine.CodeInternal || ok && known.Upstream {
		attrs = append(attrs, slog.String("error", err.Error()))
	}
	s.logger.LogAttrs(ctx, level, "request", attrs...)
}

func milliseconds(key string, d time.Duration) slog.Attr {
	return slog.Float64(key, float64(d.Microseconds())/1000)
}
