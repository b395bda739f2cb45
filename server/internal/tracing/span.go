package tracing

import (
	"context"
	"time"

	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/codes"
	"go.opentelemetry.io/otel/propagation"
	"go.opentelemetry.io/otel/trace"

	"github.com/penstock-llm/penstock/internal/engine"
	"github.com/penstock-llm/penstock/internal/params"
)

// Header names a call's parent span, over HTTP and gRPC. tracestate and baggage are free text, and are not read.
const Header = "Traceparent"

// maxInputs is how many of a call's inputs get spans of their own.
const maxInputs = 8

// Span is a call's, and belongs to the goroutine that handles it.
type Span struct {
	tracer   trace.Tracer
	own      trace.Span
	inputs   int
	finishes []string
}

// Start gives a nil span unless the call is sampled. Either way, the context names the trace to reward servers.
func (t *Tracer) Start(ctx context.Context, route, parent string) (context.Context, *Span) {
	if t == nil {
		return ctx, nil
	}
	ctx = propagation.TraceContext{}.Extract(ctx, propagation.MapCarrier{"traceparent": parent})
	ctx, span := t.spans.Start(ctx, route, trace.WithSpanKind(trace.SpanKindServer), trace.WithAttributes(attribute.String("penstock.route", route)))
	if !span.IsRecording() {
		return ctx, nil
	}
	return ctx, &Span{tracer: t.spans, own: span}
}

// TraceID lets a log line lead to its trace.
func (s *Span) TraceID() string { return s.own.SpanContext().TraceID().String() }

// Request is what a call asks of a model. A nil field is unset.
type Request struct {
	Operation             string
	Model                 string // the server's name for it
	MaxTokens, TopK, Seed *int64
	Temperature, TopP     *float64
	Choices               int
	Stream                bool
}

// Describe names the span, as the conventions for generative AI do.
func (s *Span) Describe(r Request) {
	s.own.SetName(r.Operation + " " + r.Model)
	s.own.SetAttributes(
		attribute.String("gen_ai.operation.name", r.Operation), attribute.String("gen_ai.provider.name", provider),
		attribute.String("gen_ai.request.model", r.Model), attribute.String("gen_ai.response.model", r.Model),
		attribute.Int("gen_ai.request.choice.count", r.Choices), attribute.Bool("gen_ai.request.stream", r.Stream))
	setGiven(s.own, attribute.Int64, "gen_ai.request.max_tokens", r.MaxTokens)
	setGiven(s.own, attribute.Int64, "gen_ai.request.top_k", r.TopK)
	setGiven(s.own, attribute.Int64, "gen_ai.request.seed", r.Seed)
	setGiven(s.own, attribute.Float64, "gen_ai.request.temperature", r.Temperature)
	setGiven(s.own, attribute.Float64, "gen_ai.request.top_p", r.TopP)
}

func setGiven[T any](span trace.Span, attr func(string, T) attribute.KeyValue, key string, value *T) {
	if value != nil {
		span.SetAttributes(attr(key, *value))
	}
}

// Observe takes the events of the call's index'th input.
func (s *Span) Observe(ctx context.Context, index int, events []engine.Event) {
	for _, e := range events {
		switch d := e.Delta; {
		case d != nil && d.Finish != "" && !d.Rejected && len(s.finishes) < params.MaxChoices:
			s.finishes = append(s.finishes, string(d.Finish))
		case e.Summary != nil:
			if s.inputs++; index < maxInputs {
				s.addPhases(ctx, index, e.Summary)
			}
		}
	}
}

// phase is a part of an engine request. Its start is counted from the request's submission.
type phase struct {
	name  string
	start time.Duration
	attrs []attribute.KeyValue
}

// phasesOf gives those that a request reached. Each ends as the next starts.
func phasesOf(s *engine.Summary) []phase {
	phases := []phase{{name: "queue"}}
	if s.Queued > 0 {
		phases = append(phases, phase{"prefill", s.Queued, []attribute.KeyValue{
			attribute.Int("penstock.input_tokens", s.PromptTokens), attribute.Int("penstock.cached_tokens", s.CachedTokens),
		}})
	}
	if s.FirstToken > 0 {
		phases = append(phases, phase{"decode", s.FirstToken, []attribute.KeyValue{attribute.Int("penstock.output_tokens", s.OutputTokens)}})
	}
	if s.Scoring != nil {
		phases = append(phases, phase{"ranking", s.Total, []attribute.KeyValue{
			attribute.Int("penstock.candidates", s.Candidates.All), attribute.Int("penstock.vetoed", s.Candidates.Vetoed),
		}})
	}
	return phases
}

// addPhases works from a request's summary, so the device does nothing for a trace.
func (s *Span) addPhases(ctx context.Context, index int, summary *engine.Summary) {
	if summary.Submitted.IsZero() { // it was abandoned, and the device has not said how far it got
		return
	}
	phases := phasesOf(summary)
	for i, p := range phases {
		_, child := s.tracer.Start(ctx, p.name, trace.WithTimestamp(summary.Submitted.Add(p.start)),
			trace.WithAttributes(append(p.attrs, attribute.Int("penstock.input", index))...))
		end := summary.Total + summary.Ranking
		if i+1 < len(phases) {
			end = phases[i+1].start
		} else if summary.Err != nil {
			child.SetStatus(codes.Error, "")
		}
		child.End(trace.WithTimestamp(summary.Submitted.Add(end)))
	}
}

// Outcome is how a call ended. It has no error's message, which may quote the caller.
type Outcome struct {
	Failure                                 engine.Code // empty for success
	ReplyID, Variant, Version               string
	InputTokens, CachedTokens, OutputTokens int
}

// End queues the span for the collector, without waiting.
func (s *Span) End(o Outcome) {
	for key, value := range map[string]string{
		"error.type": string(o.Failure), "gen_ai.response.id": o.ReplyID, "penstock.variant": o.Variant, "penstock.version": o.Version,
	} {
		if value != "" {
			s.own.SetAttributes(attribute.String(key, value))
		}
	}
	if s.inputs > 0 {
		s.own.SetAttributes(
			attribute.Int("penstock.inputs", s.inputs), attribute.Int("gen_ai.usage.input_tokens", o.InputTokens),
			attribute.Int("gen_ai.usage.cache_read.input_tokens", o.CachedTokens), attribute.Int("gen_ai.usage.output_tokens", o.OutputTokens))
	}
	if s.finishes != nil {
		s.own.SetAttributes(attribute.StringSlice("gen_ai.response.finish_reasons", s.finishes))
	}
	if o.Failure != "" {
		s.own.SetStatus(codes.Error, string(o.Failure))
	}
	s.own.End()
}
