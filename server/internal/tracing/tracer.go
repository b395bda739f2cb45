// Package tracing sends OpenTelemetry traces of calls to a collector. It sets none of the SDK's globals.
//
// A trace holds numbers, and words from fixed sets or the operator's settings: never a caller's text.
// settings.go reads the environment, tracer.go exports, and span.go describes a call.
package tracing

import (
	"context"
	"fmt"
	"log/slog"
	"time"

	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/exporters/otlp/otlptrace/otlptracegrpc"
	"go.opentelemetry.io/otel/exporters/otlp/otlptrace/otlptracehttp"
	"go.opentelemetry.io/otel/sdk/resource"
	sdk "go.opentelemetry.io/otel/sdk/trace"
	"go.opentelemetry.io/otel/trace"
	"golang.org/x/time/rate"
)

const provider = "penstock"

// Tracer makes one server's spans. A nil one makes none.
type Tracer struct {
	spans    trace.Tracer
	provider *sdk.TracerProvider
	exporter *loggedExporter
}

// FromEnvironment is nil unless the OTEL_* variables ask for traces. A wrong value is logged and leaves them
// off: clusters set these variables for every pod, and a server is of use without traces.
func FromEnvironment(build string, logger *slog.Logger) *Tracer {
	s := readSettings()
	if !s.wanted() {
		return nil
	}
	t, err := newTracer(context.Background(), s, build, logger)
	if err != nil {
		logger.Warn("traces are off", "error", err)
		return nil
	}
	logger.Info("traces are on")
	return t
}

func newTracer(ctx context.Context, s settings, build string, logger *slog.Logger) (*Tracer, error) {
	if err := s.check(); err != nil {
		return nil, err
	}
	service, err := resource.New(ctx,
		resource.WithAttributes(attribute.String("service.name", provider), attribute.String("service.version", build)),
		resource.WithTelemetrySDK(), resource.WithFromEnv())
	if err != nil {
		return nil, fmt.Errorf("OTEL_RESOURCE_ATTRIBUTES must be a list of KEY=VALUE: %w", err)
	}
	exporter := &loggedExporter{logger: logger, warnings: rate.Sometimes{Interval: time.Minute}}
	if s.protocol.is(grpcProtocol) {
		exporter.SpanExporter, err = otlptracegrpc.New(ctx)
	} else {
		exporter.SpanExporter, err = otlptracehttp.New(ctx)
	}
	if err != nil {
		return nil, err
	}
	// The batcher's queue is bounded, and drops what it has no room for.
	p := sdk.NewTracerProvider(sdk.WithBatcher(exporter), sdk.WithResource(service))
	return &Tracer{p.Tracer("github.com/penstock-llm/penstock/server"), p, exporter}, nil
}

// Shutdown sends the spans that wait, until ctx ends.
func (t *Tracer) Shutdown(ctx context.Context) {
	if t == nil {
		return
	}
	if err := t.provider.Shutdown(ctx); err != nil {
		t.exporter.warn(fmt.Errorf("the collector did not take the last ones in time: %w", err))
		_ = t.exporter.Shutdown(ctx) // which interrupts it, and can only say that ctx has ended
	}
}

// loggedExporter keeps failures from the SDK's global handler, which would print each one.
type loggedExporter struct {
	sdk.SpanExporter
	logger   *slog.Logger
	warnings rate.Sometimes
}

func (e *loggedExporter) ExportSpans(ctx context.Context, spans []sdk.ReadOnlySpan) error {
	if err := e.SpanExporter.ExportSpans(ctx, spans); err != nil {
		e.warn(err)
	}
	return nil
}

func (e *loggedExporter) warn(err error) {
	e.warnings.Do(func() { e.logger.Warn("spans were lost", "error", fmt.Sprintf("%.500s", err)) })
}
