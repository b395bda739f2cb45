// Package server puts an engine behind gRPC, KServe's predict route, the V2 protocol and the OpenAI routes.
//
// Nothing below it knows a wire format. Each protocol is an adapter that builds engine
// requests and writes their events. Everything between is shared: [Server.observe] gives each call
// its id, its log line and its count, and [Server.generate] is the one way to the engine.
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
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sync/errgroup"
	"google.golang.org/grpc"
)

// Limits on one request, on every protocol.
const (
	maxRequestBytes = 16 << 20
	maxHeaderBytes  = 64 << 10
	maxInputs       = 1024  // instances, or prompts
	maxMessages     = 16384 // or turns
)

const (
	defaultClientTimeout = 30 * time.Second
	defaultRequestMemory = 256 << 20
	// idleTimeout outlasts proxies' connection pools, so that they never reuse a closed connection.
	idleTimeout = 5 * time.Minute
	// abortGrace is how long aborted calls get to write their errors.
	abortGrace = 2 * time.Second
	// farewell is how long the last replies get to reach their clients at shutdown.
	farewell = time.Second
)

// Options configure a [Server].
type Options struct {
	// Names are those the model answers to. The first is the main one, by default "model".
	Names []string
	// Version names the build.
	Version string
	// Logger gets a line for each request. Nil discards them.
	Logger *slog.Logger
	// APIKey, unless empty, is the bearer token that every route and RPC needs, except the probes
	// and the metrics.
	APIKey string
	// CORSOrigins are those whose web pages may call the server, each as a browser spells it, or "*"
	// for any. A server without a key refuses pages from elsewhere.
	CORSOrigins []string
	// TLS, unless nil, secures both listeners.
	TLS *tls.Config
	// ClientTimeout is how long a client may take no data, or take to send its headers or the next
	// 64 KiB of a body: by default 30 seconds.
	ClientTimeout time.Duration
	// RequestMemory bounds the bytes of all open requests' bodies together: by default 256 MiB, and
	// never less than the 32 MiB that the largest one needs.
	RequestMemory int64
}

// Server answers on an HTTP and a gRPC listener. Its methods are safe for concurrent use.
type Server struct {
	names   []string
	version string
	logger  *slog.Logger
	metrics *metrics
	routes  routes
	health  *healthService
	http    *http.Server
	grpc    *grpc.Server

	key           *key
	origins       origins
	exposed       atomic.Bool // it listens beyond loopback
	tls           *tls.Config
	clientTimeout time.Duration
	intake        *intake
	connections   *connections

	model atomic.Pointer[servedModel]

	// mu orders accepting a call against the start of draining.
	mu       sync.RWMutex
	draining bool
	accepted sync.WaitGroup
	// aborted ends when accepted calls have had all the time that Shutdown allows.
	aborted context.Context
	abort   context.CancelFunc
}

// New returns a server that answers "not ready" until [Server.SetModel].
func New(o Options) *Server {
	s := &Server{
		version: o.Version, logger: o.Logger, metrics: newMetrics(),
		key: newKey(o.APIKey), origins: o.CORSOrigins, tls: o.TLS,
		clientTimeout: cmp.Or(max(o.ClientTimeout, 0), defaultClientTimeout),
		intake:        newIntake(max(cmp.Or(o.RequestMemory, defaultRequestMemory), 2*maxRequestBytes)),
	}
	for _, name := range o.Names {
		// A folder's name can be any bytes, and a metric's label cannot.
		if name = strings.ToValidUTF8(name, "\uFFFD"); !slices.Contains(s.names, name) {
			s.names = append(s.names, name)
		}
	}
	if len(s.names) == 0 {
		s.names = []string{"model"}
	}
	if s.logger == nil {
		s.logger = slog.New(slog.DiscardHandler)
	}
	s.connections = &connections{logger: s.logger, writeTimeout: s.clientTimeout}
	s.aborted, s.abort = context.WithCancel(context.Background())
	s.health = newHealthService(func() bool { return s.unready() == nil })
	s.grpc = s.newGRPCServer()
	s.routes = s.newRoutes()
	s.http = &http.Server{
		Handler:           http.HandlerFunc(s.serveHTTP),
		MaxHeaderBytes:    maxHeaderBytes,
		ReadHeaderTimeout: s.clientTimeout,
		ConnState:         s.connections.track,
		IdleTimeout:       idleTimeout,
		ErrorLog:          slog.NewLogLogger(s.logger.Handler(), slog.LevelWarn),
		// "OPTIONS *" would be answered without the key.
		DisableGeneralOptionsHandler: true,
	}
	return s
}

// Serve answers on both listeners until [Server.Shutdown], and then returns nil.
// If one listener fails, it closes the other and returns the cause.
func (s *Server) Serve(httpListener, grpcListener net.Listener) error {
	if address, ok := httpListener.Addr().(*net.TCPAddr); ok {
		s.exposed.Store(!address.IP.IsLoopback())
	}
	httpListener, grpcListener = impatientListener{listener{httpListener, s.connections}}, listener{grpcListener, s.connections}
	if s.tls != nil {
		config := s.tls.Clone()
		config.NextProtos = []string{"http/1.1"} // under HTTP/2, a stalled stream would not stall its connection
		httpListener = tls.NewListener(httpListener, config)
	}
	var both errgroup.Group
	both.Go(func() error {
		if err := s.http.Serve(httpListener); !errors.Is(err, http.ErrServerClosed) {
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

// Shutdown fails readiness, refuses new work and waits for accepted work, then closes the
// listeners. If ctx ends first, what is left fails with NOT_READY and ctx's error is returned.
func (s *Server) Shutdown(ctx context.Context) error {
	s.mu.Lock()
	s.draining = true
	s.mu.Unlock()
	s.health.refresh()

	defer s.disconnect()
	if waitFor(ctx, s.accepted.Wait) {
		return nil
	}
	s.abort()
	grace, cancel := context.WithTimeout(context.Background(), abortGrace)
	defer cancel()
	waitFor(grace, s.accepted.Wait)
	return ctx.Err()
}

// disconnect closes the listeners, and the connections once their replies are written or time is up.
func (s *Server) disconnect() {
	ctx, cancel := context.WithTimeout(context.Background(), farewell)
	defer cancel()
	var both sync.WaitGroup
	both.Go(func() {
		if s.http.Shutdown(ctx) != nil {
			_ = s.http.Close() // it can only fail on the listener, which is closed by now
		}
	})
	both.Go(func() {
		if !waitFor(ctx, s.grpc.GracefulStop) {
			s.grpc.Stop()
		}
	})
	// Closing a TLS connection writes to it, which a stalled client can hold up.
	last, cancel := context.WithTimeout(context.Background(), 2*farewell)
	defer cancel()
	waitFor(last, both.Wait)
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

func (s *Server) isDraining() bool {
	s.mu.RLock()
	defer s.mu.RUnlock()
	return s.draining
}

// alive is false once a device has failed or a step is stuck, which only a restart mends.
func (s *Server) alive() bool {
	m := s.model.Load()
	return m == nil || m.replicas.Err() == nil
}

// unready says why new work is refused, or is nil.
func (s *Server) unready() error {
	s.mu.RLock()
	defer s.mu.RUnlock()
	return s.unreadyLocked()
}

func (s *Server) unreadyLocked() error {
	switch {
	case s.draining:
		return notReady("the server is shutting down; send the request to another replica")
	case s.model.Load() == nil:
		return notReady("the model is still loading; retry when /health answers 200")
	case !s.alive():
		return notReady("the device has failed; the server must be restarted")
	}
	return nil
}

// accept returns the named model, or the main one for no name. Shutdown then waits for the call.
func (s *Server) accept(c *call, name string) (*servedModel, error) {
	if name != "" && !slices.Contains(s.names, name) {
		return nil, newError(codeModelNotFound, "there is no model %.200q here; this server has %q", name, s.names)
	}
	s.mu.RLock()
	defer s.mu.RUnlock()
	if err := s.unreadyLocked(); err != nil {
		return nil, err
	}
	s.accepted.Add(1)
	c.accepted = true
	return s.model.Load(), nil
}
