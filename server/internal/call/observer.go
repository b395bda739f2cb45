package call

import (
	"cmp"
	"context"
	"errors"
	"log/slog"
	"time"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/penstock-llm/penstock/internal/base/requestid"
	"github.com/penstock-llm/penstock/internal/base/work"
	"github.com/penstock-llm/penstock/internal/engine"
	"github.com/penstock-llm/penstock/internal/frontend"
	"github.com/penstock-llm/penstock/server/internal/tracing"
)

// ObserverOptions configure an [Observer].
type ObserverOptions struct {
	Logger  *slog.Logger
	Metrics prometheus.Registerer
	Budget  *Budget
	Slots   *work.Scheduler
	Tracer  *tracing.Tracer // nil for no traces
	// Version is the served model's, for the log of calls that it did not accept. It is empty while there is none.
	Version func() string
	// OnInternalError runs when a call ends with one, which may mean that the device has failed.
	OnInternalError func()
}

// Observer starts a server's calls, and logs, counts and traces each as it ends.
type Observer struct {
	options  ObserverOptions
	requests *prometheus.CounterVec
	whole    *prometheus.HistogramVec
	ranking  prometheus.Histogram
}

// SecondsBuckets are those of every histogram of times.
func SecondsBuckets() []float64 {
	return []float64{.001, .0025, .005, .01, .02, .035, .05, .075, .1, .25, .5, 1, 2, 3.5, 5, 10, 30, 60, 120, 300}
}

// NewObserver registers the count and the times of calls.
func NewObserver(o ObserverOptions) *Observer {
	requests := prometheus.NewCounterVec(prometheus.CounterOpts{
		Name: "requests_total", Help: "Requests answered, by error code or OK.",
	}, []string{"code"})
	for code := range statuses { // a series that starts at zero shows its first increase
		requests.WithLabelValues(string(code))
	}
	whole := prometheus.NewHistogramVec(prometheus.HistogramOpts{
		Name: "call_seconds", Help: "Time from a call's headers to its end, whatever the outcome.", Buckets: SecondsBuckets(),
	}, []string{"route"})
	ranking := prometheus.NewHistogram(prometheus.HistogramOpts{
		Name: "scoring_seconds", Help: "Time that a call's candidates waited for their scores.", Buckets: SecondsBuckets(),
	})
	o.Metrics.MustRegister(requests, whole, ranking)
	return &Observer{o, requests, whole, ranking}
}

// NewCall takes the id that the caller gave, if any.
func (o *Observer) NewCall(id, route string, kind Kind) *Call {
	c := &Call{ID: requestid.New(id), route: route, Kind: kind, observer: o}
	c.Reservation.budget = o.options.Budget
	return c
}

func (o *Observer) record(ctx context.Context, c *Call, code engine.Code, err error, took time.Duration) {
	if c.Span != nil {
		c.Span.End(c.outcome(code))
	}
	if c.Kind == Work {
		o.count(c, code, took)
	}
	o.log(ctx, c, code, err, took)
}

func (c *Call) outcome(code engine.Code) tracing.Outcome {
	o := tracing.Outcome{
		ReplyID: c.Reply.ID, Variant: c.Reply.Variant, Version: c.Reply.Version,
		InputTokens: c.Totals.PromptTokens, CachedTokens: c.Totals.CachedTokens, OutputTokens: c.Totals.OutputTokens,
	}
	if code != codeOK {
		o.Failure = code
	}
	return o
}

func (o *Observer) count(c *Call, code engine.Code, took time.Duration) {
	if code != codeUnauthenticated { // strangers add no series, and don't sway the quantiles
		o.whole.WithLabelValues(c.route).Observe(took.Seconds())
	}
	if c.Totals.ranking > 0 {
		o.ranking.Observe(c.Totals.ranking.Seconds())
	}
	o.requests.WithLabelValues(string(code)).Inc()
	if c.Key != nil {
		c.Key.Usage.Add(string(code), c.Totals.PromptTokens, c.Totals.OutputTokens)
	}
}

// log writes a call's line. That has the message only of an internal error or a reward server's: others
// can quote the caller.
func (o *Observer) log(ctx context.Context, c *Call, code engine.Code, err error, took time.Duration) {
	level := slog.LevelInfo
	switch {
	case code == engine.CodeInternal:
		level = slog.LevelError
		o.options.OnInternalError()
	case c.Totals.ScorerErr != nil:
		level = slog.LevelWarn
	case c.Kind != Work:
		level = slog.LevelDebug
	}
	if !o.options.Logger.Enabled(ctx, level) {
		return
	}
	attrs := []slog.Attr{
		slog.String("id", c.ID), slog.String("route", c.route), slog.String("code", string(code)),
		milliseconds("total_ms", took),
	}
	if c.Caller.Name != "" {
		attrs = append(attrs, slog.String("caller", c.Caller.Name))
	}
	if version := cmp.Or(c.Reply.Version, o.options.Version()); version != "" {
		attrs = append(attrs, slog.String("version", version))
	}
	if c.Reply.Variant != "" {
		attrs = append(attrs, slog.String("variant", c.Reply.Variant))
	}
	if c.Reply.ID != "" && c.Kind == Work {
		attrs = append(attrs, slog.String("reply_id", c.Reply.ID))
	}
	if c.Span != nil {
		attrs = append(attrs, slog.String("trace_id", c.Span.TraceID()))
	}
	attrs = c.Totals.appendAttrs(attrs)
	if known, ok := errors.AsType[*frontend.Error](err); code == engine.CodeInternal || ok && known.Upstream {
		attrs = append(attrs, slog.String("error", err.Error()))
	}
	o.options.Logger.LogAttrs(ctx, level, "request", attrs...)
}

func (t *Totals) appendAttrs(attrs []slog.Attr) []slog.Attr {
	if t.inputs > 0 {
		attrs = append(attrs,
			milliseconds("queue_ms", t.queued), milliseconds("first_token_ms", t.firstToken),
			slog.Int("inputs", t.inputs), slog.Int("input_tokens", t.PromptTokens),
			slog.Int("cached_tokens", t.CachedTokens), slog.Int("output_tokens", t.OutputTokens))
	}
	if t.scoring > 0 {
		attrs = append(attrs, milliseconds("scoring_ms", t.scoring))
	}
	if t.vetoed > 0 {
		attrs = append(attrs, slog.Int("vetoed", t.vetoed), slog.Int("fallbacks", t.fallbacks))
	}
	if t.partlyRead > 0 {
		attrs = append(attrs, slog.Int("partly_read", t.partlyRead))
	}
	if t.ScorerErr != nil {
		attrs = append(attrs, slog.String("scorer_error", t.ScorerErr.Error()))
	}
	return attrs
}

func milliseconds(key string, d time.Duration) slog.Attr {
	return slog.Float64(key, float64(d.Microseconds())/1000)
}
