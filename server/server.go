// Package server puts an engine behind gRPC, KServe's predict route, the V2 protocol and the OpenAI routes.
//
// It is the wiring of its internal packages, whose imports point one way:
//
//	server → dialects (predict, openai, oip) → transports (httpserve, grpcserve), serving → conns → call → wire, tracing
//
// A transport makes a call of each request, and a dialect decodes it for serving and encodes the
// engine's events. No dialect imports another, and nothing below this tree knows a wire format.
package server

import (
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"net/http"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"
	"google.golang.org/grpc"

	"github.com/penstock-llm/penstock/internal/base/logqueue"
	"github.com/penstock-llm/penstock/internal/keys"
	"github.com/penstock-llm/penstock/server/internal/call"
	"github.com/penstock-llm/penstock/server/internal/conns"
	"github.com/penstock-llm/penstock/server/internal/grpcserve"
	"github.com/penstock-llm/penstock/server/internal/httpserve"
	"github.com/penstock-llm/penstock/server/internal/serving"
	"github.com/penstock-llm/penstock/server/internal/tracing"
)

const (
	defaultClientTimeout = 30 * time.Second
	// abortGrace is how long aborted calls get to write their errors.
	abortGrace = 2 * time.Second
	// farewell is how long the last replies get to reach their clients at shutdown.
	farewell = time.Second
)

// The default [Options.RequestMemory], and the least, which has room for the largest body.
const (
	DefaultRequestMemory = 1 << 30
	MinRequestMemory     = 256 << 20
)

// Options configure a [Server].
type Options struct {
	// Names are those the model answers to. The first is the main one. By default they are the
	// submission's name and aliases, or else the hub name or the folder's.
	Names []string
	// Version names the build.
	Version string
	// Logger gets a line for each request. Nil discards them. Its handler is called from a queue, without the
	// request's context, and lines that it doesn't keep up with are dropped. [Server.Shutdown] gives it a second.
	Logger *slog.Logger
	// OnScorerError, unless nil, is told of a scorer's failure that [Server.Predict] or [Server.Stream] outlived.
	OnScorerError func(error)
	// APIKey, unless empty, is a bearer token for an admin. A server with any key needs one on every
	// route and RPC, except the probes, the metrics, the playground and the OpenAPI document.
	APIKey string
	// APIKeys, unless empty, is the path of a YAML list of {name, key or key_sha256, weight, admin}, which
	// [Server.Serve] reads again when it changes. If it is broken at first, Serve, Open and Err say why.
	APIKeys string
	// CORSOrigins are those whose web pages may call the server, each as a browser spells it, or "*"
	// for any. A server without a key refuses pages from elsewhere.
	CORSOrigins []string
	// TLS, unless nil, secures both listeners.
	TLS *tls.Config
	// ClientTimeout is how long a client may take no data, or take to send its headers or the next
	// 64 KiB of a body: by default 30 seconds.
	ClientTimeout time.Duration
	// RequestMemory is the budget, in bytes, for all that clients make the server hold, garbage included.
	// It is raised to [MinRequestMemory].
	RequestMemory int64
	// Record, unless empty, is a folder or an s3://bucket/prefix that gets lines of JSON for calls and feedback, the
	// last of them at [Server.Shutdown]. If it is malformed, Serve, Open and Err say why.
	Record string
	// RecordShare is the part of the calls that is recorded, from 0 to 1. Nil is all.
	RecordShare *float64
	// Traces lets the standard OTEL_* variables turn OpenTelemetry traces on. [Server.Shutdown] gives the last spans a second.
	Traces bool

	descriptors int   // in place of the process's limit
	callMemory  int64 // in place of RequestMemory, for the calls' part of it
}

// Server answers on an HTTP and a gRPC listener. Its methods are safe for concurrent use.
type Server struct {
	models     *serving.Models
	budget     *call.Budget
	observer   *call.Observer
	tracer     *tracing.Tracer
	http       *httpserve.Server
	grpc       *grpcserve.Server
	keys       *keys.Ring
	optionsErr error
	logger     *slog.Logger
	flushLog   func()
	released   sync.Once

	onScorerError func(error)
}

// New returns a server that answers "not ready" until [Server.Open].
func New(o Options) *Server { return newServer(o, allDialects) }

func newServer(o Options, dialects func(*serving.Models) []dialect) *Server {
	log, flushLog := queueFor(cmp.Or(o.Logger, slog.New(slog.DiscardHandler)))
	logger := log.Logger()
	clientTimeout := cmp.Or(max(o.ClientTimeout, 0), defaultClientTimeout)
	ring, keysErr := keys.NewRing(o.APIKey, o.APIKeys)
	registry := newRegistries(ring, log)
	metrics := prefixed(registry.public)

	memory := max(cmp.Or(o.RequestMemory, DefaultRequestMemory), MinRequestMemory)
	slots := call.NewSlots(memory / 4)
	s := &Server{
		keys:     ring,
		logger:   logger,
		flushLog: flushLog,
		models:   serving.NewModels(o.Names, o.Version, slots, logger, metrics),
		budget:   call.NewBudget(cmp.Or(o.callMemory, memory), metrics),

		onScorerError: o.OnScorerError,
	}
	if s.optionsErr = keysErr; keysErr == nil {
		s.models.Recording, s.optionsErr = startRecording(o, logger, metrics)
	}
	if o.Traces {
		s.tracer = tracing.FromEnvironment(o.Version, logger)
	}
	s.observer = call.NewObserver(call.ObserverOptions{
		Logger: logger, Metrics: metrics, Budget: s.budget, Slots: slots, Tracer: s.tracer, Version: s.models.Version,
		OnInternalError: func() { s.grpc.RefreshHealth() },
	})
	routes := statusRoutes{s.models, registry}.routes()
	var services []grpcserve.Service
	for _, d := range dialects(s.models) {
		routes, services = append(routes, d.Routes()...), append(services, d.Services()...)
	}
	connections := conns.New(conns.Options{
		Descriptors: cmp.Or(o.descriptors, conns.Descriptors()), Memory: memory, WriteTimeout: clientTimeout, Logger: logger, Metrics: metrics,
	})
	s.http = httpserve.New(httpserve.Options{
		Routes: routes, NoRoute: errNoRoute, Errors: errorBody, ModelNames: s.models.Names, Draining: s.models.Draining,
		Observer: s.observer, Connections: connections, Logger: logger, Keys: ring, Origins: o.CORSOrigins, TLS: o.TLS, ClientTimeout: clientTimeout,
	})
	s.grpc = grpcserve.New(grpcserve.Options{
		Services: services, Ready: s.models.Ready,
		Observer: s.observer, Connections: connections, Keys: ring, TLS: o.TLS, ClientTimeout: clientTimeout,
	})
	return s
}

// queueFor puts a queue before a logger. One that has a queue already keeps it, and its owner flushes it.
func queueFor(logger *slog.Logger) (_ *logqueue.Queue, flush func()) {
	if log := logqueue.Of(logger); log != nil {
		return log, func() {}
	}
	log := logqueue.New(logger.Handler())
	return log, log.Flush
}

// RefuseForeignPages guards a handler that listens on loopback and takes no key, as the server guards its own routes.
func (s *Server) RefuseForeignPages(next http.Handler) http.Handler {
	return s.http.RefuseForeignPages(next)
}

// Serve answers on both listeners until [Server.Shutdown], and then returns nil.
// If one listener fails, it closes the other and returns the cause.
func (s *Server) Serve(httpListener, grpcListener net.Listener) error {
	if s.optionsErr != nil {
		return errors.Join(s.optionsErr, httpListener.Close(), grpcListener.Close())
	}
	ctx, stop := context.WithCancel(context.Background())
	defer stop()
	go s.keys.Watch(ctx, s.logger)

	var both errgroup.Group
	both.Go(func() error {
		if err := s.http.Serve(httpListener); err != nil {
			s.grpc.Stop()
			return fmt.Errorf("serving HTTP: %w", err)
		}
		return nil
	})
	both.Go(func() error {
		if err := s.grpc.Serve(grpcListener); err != nil && !errors.Is(err, grpc.ErrServerStopped) {
			return errors.Join(fmt.Errorf("serving gRPC: %w", err), s.http.Close())
		}
		return nil
	})
	return both.Wait()
}

// Shutdown fails readiness, refuses new work and waits for accepted work, then closes the listeners, flushes the record
// and releases the model. If ctx ends first, what is left fails with NOT_READY and ctx's error is returned.
func (s *Server) Shutdown(ctx context.Context) error {
	s.models.Drain()
	s.grpc.RefreshHealth()

	defer s.flushLog()
	defer s.release(ctx)
	defer s.endRecording()(ctx)
	defer s.disconnect()
	if waitFor(ctx, s.models.Wait) {
		return nil
	}
	s.models.Abort()
	grace, cancel := context.WithTimeout(context.Background(), abortGrace)
	defer cancel()
	waitFor(grace, s.models.Wait)
	return ctx.Err()
}

// disconnect closes the listeners, and the connections once their replies are written or time is up.
// Meanwhile the last spans go to their collector.
func (s *Server) disconnect() {
	ctx, cancel := context.WithTimeout(context.Background(), farewell)
	defer cancel()
	var all sync.WaitGroup
	all.Go(func() { s.tracer.Shutdown(ctx) })
	all.Go(func() { s.http.Shutdown(ctx) })
	all.Go(func() {
		if !waitFor(ctx, s.grpc.GracefulStop) {
			s.grpc.Stop()
		}
	})
	// Closing a TLS connection writes to it, which a stalled client can hold up.
	last, cancel := context.WithTimeout(context.Background(), 2*farewell)
	defer cancel()
	waitFor(last, all.Wait)
}

// waitFor runs wait, and reports whether it returned before ctx ended.
func waitFor(ctx context.Context, wait func()) bool {
	done := make(chan struct{})
	go func() {
		wait()
		close(done)
	}()
	select {
	case <-done:
		return true
	case <-ctx.Done():
		return false
	}
}
