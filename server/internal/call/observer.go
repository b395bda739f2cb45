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
)

// ObserverOptions configure an [Observer].
type ObserverOptions struct {
	Logger  *slog.Logger
	Metrics prometheus.Registerer
	Budget  *Budget
	Slots   *work.Scheduler
	// Version is the served model's, for the log of calls that it did not accept. It is empty while there is none.
	Version func() string
	// OnInternalError runs when a call ends with one, which may mean that the device has failed.
	OnInternalError func()
}

// Observer starts a server's calls, and logs and counts each as it ends.
type Observer struct {
	options  ObserverOptions
	requests *prometheus.CounterVec
}

// NewObserver registers the count of requests.
func NewObserver(o ObserverOptions) *Observer {
	requests := prometheus.NewCounterVec(prometheus.CounterOpts{
		Name: "requests_total", Help: "Requests answered, by error code or OK.",
	}, []string{"code"})
	for code := range statuses { // a series that starts at zero shows its first increase
		requests.WithLabelValues(string(code))
	}
	o.Metrics.MustRegister(requests)
	return &Observer{o, requests}
}

// NewCall takes the id that the caller gave, if any.
func (o *Observer) NewCall(id, route string, kind Kind) *Call {
	c := &Call{ID: requestid.New(id), route: route, Kind: kind, observer: o}
	c.Reservation.budget = o.options.Budget
	return c
}

// record counts a call and writes its line. That has the message only of an internal error or a reward
// server's: others can quote the caller.
func (o *Observer) record(ctx context.Context, c *Call, code engine.Code, err error, took time.Duration) {
	if c.Kind == Work {
		o.requests.WithLabelValues(string(code)).Inc()
		if c.Key != nil {
			c.Key.Usage.Add(string(code), c.Totals.PromptTokens, c.Totals.OutputTokens)
		}
	}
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
