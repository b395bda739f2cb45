// Package httpserve is the HTTP transport. It makes a call of each request, bounds slow clients and
// large bodies, and hands the request to one of the routes that it was given. It knows no dialect.
package httpserve

import (
	"context"
	"crypto/tls"
	"errors"
	"log/slog"
	"net"
	"net/http"
	"strings"
	"sync/atomic"
	"time"

	"github.com/penstock-llm/penstock/internal/base/requestid"
	"github.com/penstock-llm/penstock/internal/keys"
	"github.com/penstock-llm/penstock/server/internal/call"
	"github.com/penstock-llm/penstock/server/internal/conns"
	"github.com/penstock-llm/penstock/server/internal/tracing"
)

// Options configure a [Server].
type Options struct {
	Routes []Route
	// NoRoute is the error for a path that none of them has.
	NoRoute func(*http.Request) error
	// Errors is the format for such a path, and for a route that has none of its own.
	Errors ErrorFormat
	// ModelNames may appear in paths, with whatever slashes they have.
	ModelNames func() []string
	// Draining is true once connections should not be kept alive.
	Draining func() bool

	Observer      *call.Observer
	Connections   *conns.Count
	Logger        *slog.Logger
	Keys          *keys.Ring
	Origins       origins
	TLS           *tls.Config
	ClientTimeout time.Duration
}

// Server answers on one listener.
type Server struct {
	options        Options
	routes         routes
	exposedHeaders string // those of a reply that a web page may read
	http           *http.Server
	exposed        atomic.Bool // it listens beyond loopback
}

// New returns a server that is not yet listening.
func New(o Options) *Server {
	exposedHeaders := []string{requestid.Header, call.IgnoredHeader, "Retry-After", "WWW-Authenticate"}
	for _, r := range o.Routes {
		exposedHeaders = append(exposedHeaders, r.ReplyHeaders...)
	}
	s := &Server{options: o, routes: newRoutes(o.Routes), exposedHeaders: strings.Join(exposedHeaders, ", ")}
	s.http = &http.Server{
		Handler:           s,
		MaxHeaderBytes:    call.MaxHeaderBytes,
		ReadHeaderTimeout: o.ClientTimeout,
		ConnContext:       withConnection,
		IdleTimeout:       call.IdleTimeout,
		ErrorLog:          slog.NewLogLogger(o.Logger.Handler(), slog.LevelWarn),
		// "OPTIONS *" would be answered without the key.
		DisableGeneralOptionsHandler: true,
	}
	return s
}

// Serve answers until [Server.Shutdown] or [Server.Close], and then returns nil.
func (s *Server) Serve(l net.Listener) error {
	if address, ok := l.Addr().(*net.TCPAddr); ok {
		s.exposed.Store(!address.IP.IsLoopback())
	}
	config := s.options.TLS.Clone()
	if config != nil {
		config.NextProtos = []string{"http/1.1"} // under HTTP/2, a stalled stream would not stall its connection
	}
	l = listener{s.options.Connections.Listen(l), config, s.options.Connections.Pipelined}
	if err := s.http.Serve(l); !errors.Is(err, http.ErrServerClosed) {
		return err
	}
	return nil
}

// Shutdown closes the listener, and the connections once their replies are written or ctx ends.
func (s *Server) Shutdown(ctx context.Context) {
	if s.http.Shutdown(ctx) != nil {
		_ = s.Close() // it can only fail on the listener, which is closed by now
	}
}

// Close closes the listener and the connections at once.
func (s *Server) Close() error { return s.http.Close() }

// ServeHTTP makes a call of a request.
func (s *Server) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	tidied := tidy(r.URL, s.options.ModelNames())
	route, model, found := s.routes.find(r.Method, r.URL.Path)
	preflight := s.options.Origins.share(w.Header(), r, s.exposedHeaders)
	if route.isPage {
		r = asTyped(r)
	}
	kind := route.Kind
	// But for a page, only a probe's exact path is open without the key, and a preflight is not counted.
	if kind == call.Probe && tidied && !route.isPage || kind == call.Work && preflight {
		kind = call.Routine
	}
	c := s.options.Observer.NewCall(r.Header.Get(requestid.Header), route.Name, kind)
	c.TraceParent = r.Header.Get(tracing.Header)
	w.Header().Set(requestid.Header, c.ID)
	e := &Exchange{ResponseWriter: w, Call: c, server: s, bodyRead: r.ContentLength == 0}
	var denied error
	if !preflight {
		denied = s.authorize(e, r)
	}
	ctx := e.count(r, preflight || denied != nil || c.IsKeylessProbe())
	defer e.use.Close()
	failed := c.Run(ctx, func(ctx context.Context) error {
		e.ctx = ctx
		if preflight { // which never has the key
			e.WriteHeader(http.StatusNoContent)
			return nil
		}
		if denied != nil {
			return denied
		}
		if !found {
			return s.options.NoRoute(r)
		}
		return route.serve(e, r.WithContext(ctx), model)
	})
	if failed != nil {
		format := route.Errors
		if format == nil {
			format = s.options.Errors
		}
		_ = e.writeFailure(failed, format(r, failed)) // there is nobody left to tell if this fails
	}
	if !e.bodyRead {
		e.discard(r.Body)
	}
}

// authorize identifies the caller. It checks the key or, on a server that has none, the web page that sent the request.
func (s *Server) authorize(e *Exchange, r *http.Request) error {
	if err := e.Call.Identify(s.options.Keys, r.Header.Get("Authorization"), r.RemoteAddr); err != nil {
		e.Header().Set("WWW-Authenticate", "Bearer")
		return err
	}
	if s.options.Keys == nil {
		return s.options.Origins.check(r, s.exposed.Load())
	}
	return nil
}
