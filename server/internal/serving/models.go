// Package serving holds the served models, and is the one way from a dialect to their engines.
package serving

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"log/slog"
	"slices"
	"strings"
	"sync"
	"sync/atomic"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/penstock-llm/penstock/internal/base/work"
	"github.com/penstock-llm/penstock/internal/loader"
	"github.com/penstock-llm/penstock/server/internal/call"
)

const defaultName = "model"

// Models are what a server serves, and the calls that it has accepted for them. So far there is one
// model, under one or more names. The methods are safe for concurrent use.
type Models struct {
	// Recording is set before any call or model.
	Recording Recording

	names   []string // nil to take the model's own
	build   string
	slots   *work.Scheduler
	logger  *slog.Logger
	metrics prometheus.Registerer

	model atomic.Pointer[Model]

	// mu orders accepting a call, and setting the model, against the start of draining.
	mu       sync.RWMutex
	accepted sync.WaitGroup
	// serving ends when a shutdown begins, and aborted when accepted calls have had all the time that it allows.
	serving, aborted context.Context
	drain, abort     context.CancelFunc
}

// NewModels returns models that are not ready until [Models.Set]. The build names the server's release.
func NewModels(names []string, build string, slots *work.Scheduler, logger *slog.Logger, metrics prometheus.Registerer) *Models {
	s := &Models{names: cleanNames(names), build: build, slots: slots, logger: logger, metrics: metrics}
	s.serving, s.drain = context.WithCancel(context.Background())
	s.aborted, s.abort = context.WithCancel(context.Background())
	return s
}

func cleanNames(given []string) (names []string) {
	for _, name := range given {
		// A folder's name can be any bytes, and a metric's label cannot.
		if name = strings.ToValidUTF8(name, "\uFFFD"); !slices.Contains(names, name) {
			names = append(names, name)
		}
	}
	return names
}

// Names are those that the model answers to. The first is the main one.
func (s *Models) Names() []string {
	if m := s.model.Load(); m != nil {
		return m.names
	}
	if s.names == nil {
		return []string{defaultName}
	}
	return s.names
}

// ErrShutDown refuses a model after [Models.Drain].
var ErrShutDown = errors.New("the server has been shut down")

// CanSet is nil unless [Models.Set] would refuse any model.
func (s *Models) CanSet() error {
	switch {
	case s.Draining():
		return ErrShutDown
	case s.model.Load() != nil:
		return errors.New("the server has a model already: make another server for a second")
	}
	return nil
}

// Set makes the server ready, unless the submission doesn't suit the model.
func (s *Models) Set(loaded *loader.Model) error {
	m, err := newModel(loaded)
	if err != nil {
		return err
	}
	m.warnOfDefaults(s.logger)
	m.recording = s.Recording
	if m.aborted, m.names = s.aborted, s.names; m.names == nil {
		m.names = cleanNames(append([]string{cmp.Or(m.Submission.Name, m.Source.Name, defaultName)}, m.Submission.Aliases...))
	}

	s.mu.Lock()
	defer s.mu.Unlock()
	if err := s.CanSet(); err != nil {
		return err
	}
	for _, e := range m.Engines {
		m.metrics[e.Info().Device] = m.newDeviceMetrics(s.metrics, e, s.build)
	}
	m.ranking = newRankingMetrics(s.metrics, m.Blend)
	for _, a := range m.arms { // a series that starts at zero shows its first increase
		m.ranking.rewards.WithLabelValues(a.Variant)
	}
	s.model.Store(m)
	return nil
}

// Loaded is nil until [Models.Set].
func (s *Models) Loaded() *loader.Model {
	if m := s.model.Load(); m != nil {
		return m.Model
	}
	return nil
}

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
	s.drain()
}

// Wait returns once every accepted call has ended.
func (s *Models) Wait() { s.accepted.Wait() }

// Abort fails the accepted calls' requests with NOT_READY.
func (s *Models) Abort() { s.abort() }

// Draining is true after [Models.Drain].
func (s *Models) Draining() bool { return s.serving.Err() != nil }

// OnDrain runs f once [Models.Drain] is called, unless stop is called first.
func (s *Models) OnDrain(f func()) (stop func() bool) { return context.AfterFunc(s.serving, f) }

// Accept returns the named model, or the main one for no name. [Models.Wait] then waits for the call.
func (s *Models) Accept(c *call.Call, name string) (*Model, error) {
	named := s.names != nil || s.model.Load() != nil // until then, any name may prove right
	if name != "" && named && !slices.Contains(s.Names(), name) {
		return nil, call.Errorf(call.CodeModelNotFound, "there is no model %.200q here; this server has %q", name, s.Names())
	}
	s.mu.RLock()
	defer s.mu.RUnlock()
	if err := s.refusal(); err != nil {
		return nil, err
	}
	s.accepted.Add(1)
	c.OnEnd(s.accepted.Done)
	m := s.model.Load()
	c.Reply = call.Reply{ID: rand.Text(), Version: m.Version}
	return m, nil
}
