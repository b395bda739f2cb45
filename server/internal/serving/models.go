// Package serving holds the served models, and is the one way from a dialect to their engines.
package serving

import (
	"context"
	"log/slog"
	"slices"
	"strings"
	"sync"
	"sync/atomic"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/penstock-llm/penstock/server/internal/call"
)

// Models are what a server serves, and the calls that it has accepted for them. So far there is one
// model, under one or more names. The methods are safe for concurrent use.
type Models struct {
	names   []string
	build   string
	logger  *slog.Logger
	metrics prometheus.Registerer

	model atomic.Pointer[Model]

	// mu orders accepting a call against the start of draining.
	mu       sync.RWMutex
	draining bool
	accepted sync.WaitGroup
	// aborted ends when accepted calls have had all the time that a shutdown allows.
	aborted context.Context
	abort   context.CancelFunc
}

// NewModels returns models that are not ready until [Models.Set]. The build names the server's release.
func NewModels(names []string, build string, logger *slog.Logger, metrics prometheus.Registerer) *Models {
	s := &Models{build: build, logger: logger, metrics: metrics}
	for _, name := range names {
		// A folder's name can be any bytes, and a metric's label cannot.
		if name = strings.ToValidUTF8(name, "\uFFFD"); !slices.Contains(s.names, name) {
			s.names = append(s.names, name)
		}
	}
	if len(s.names) == 0 {
		s.names = []string{"model"}
	}
	s.aborted, s.abort = context.WithCancel(context.Background())
	return s
}

// Names are those that the model answers to. The first is the main one.
func (s *Models) Names() []string { return s.names }

// Build names the server's release.
func (s *Models) Build() string { return s.build }

// Version is the model's, or empty until it is set.
func (s *Models) Version() string {
	if m := s.model.Load(); m != nil {
		return m.Version
	}
	return ""
}

// Drain refuses new work from now on.
func (s *Models) Drain() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.draining = true
}

// Wait returns once every accepted call has ended.
func (s *Models) Wait() { s.accepted.Wait() }

// Abort fails the accepted calls' requests with NOT_READY.
func (s *Models) Abort() { s.abort() }

// Draining is true after [Models.Drain].
func (s *Models) Draining() bool {
	s.mu.RLock()
	defer s.mu.RUnlock()
	return s.draining
}

// Alive is false once a device has failed or a step is stuck, which only a restart mends.
func (s *Models) Alive() bool {
	m := s.model.Load()
	return m == nil || m.replicas.Err() == nil
}

// Unready says why new work is refused, or is nil.
func (s *Models) Unready() error {
	s.mu.RLock()
	defer s.mu.RUnlock()
	return s.unreadyLocked()
}

func (s *Models) unreadyLocked() error {
	switch {
	case s.draining:
		return call.NotReady("the server is shutting down; send the request to another replica")
	case s.model.Load() == nil:
		return call.NotReady("the model is still loading; retry when /health answers 200")
	case !s.Alive():
		return call.NotReady("the device has failed; the server must be restarted")
	}
	return nil
}

// Accept returns the named model, or the main one for no name. [Models.Wait] then waits for the call.
func (s *Models) Accept(c *call.Call, name string) (*Model, error) {
	if name != "" && !slices.Contains(s.names, name) {
		return nil, call.Errorf(call.CodeModelNotFound, "there is no model %.200q here; this server has %q", name, s.names)
	}
	s.mu.RLock()
	defer s.mu.RUnlock()
	if err := s.unreadyLocked(); err != nil {
		return nil, err
	}
	s.accepted.Add(1)
	c.OnEnd(s.accepted.Done)
	return s.model.Load(), nil
}
