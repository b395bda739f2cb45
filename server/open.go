package server

import (
	"cmp"
	"context"
	"errors"
	"time"

	"github.com/penstock-llm/penstock/internal/engine"
	"github.com/penstock-llm/penstock/internal/fleet/client"
	"github.com/penstock-llm/penstock/internal/frontend"
	"github.com/penstock-llm/penstock/internal/loader"
	"github.com/penstock-llm/penstock/internal/params"
	"github.com/penstock-llm/penstock/internal/submission"
	"github.com/penstock-llm/penstock/internal/text/prompt"
	"github.com/penstock-llm/penstock/server/internal/serving"
)

// OpenOptions name a model and say how to run it. Model or Submission is required:
//
//	OpenOptions{Model: "org/name", Device: "auto", Quantize: "int8"}
//	OpenOptions{Submission: "chat.yaml"}
//
// The other fields are the flags of `penstock serve` in camel case, such as KVPages, MaxContext and
// RewardModel, and a zero value takes the flag's default. [loader.Options] lists them.
type OpenOptions loader.Options

// Open downloads a model if need be, loads it, and makes the server ready. [Server.Serve] may already
// be running, and then answers probes meanwhile. [Server.Shutdown] releases the model.
//
// A server has one model. After an error Open may be called again. It returns as soon as ctx ends or
// Shutdown is called; weights that are being read then are released in the background.
func (s *Server) Open(ctx context.Context, o OpenOptions) error {
	if err := cmp.Or(s.optionsErr, s.models.CanSet()); err != nil {
		return err
	}
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	defer s.models.OnDrain(func() { cancel(serving.ErrShutDown) })()

	start := time.Now()
	m, err := s.load(ctx, o)
	if err != nil {
		return err
	}
	if err := s.SetModel(m); err != nil {
		return errors.Join(err, m.Close())
	}
	s.logReady(m, time.Since(start))
	return nil
}

// load does not wait past the end of ctx, though reading weights can't be interrupted.
func (s *Server) load(ctx context.Context, o OpenOptions) (*loader.Model, error) {
	var m *loader.Model
	var err error
	loaded := make(chan struct{})
	go func() {
		m, err = loader.Load(ctx, loader.Options(o), s.logger)
		select {
		case loaded <- struct{}{}:
		case <-ctx.Done():
			if err == nil {
				_ = m.Close() // nobody is left to tell
			}
		}
	}()
	select {
	case <-loaded:
		return m, err
	case <-ctx.Done():
		return nil, context.Cause(ctx)
	}
}

// SetModel is the second half of [Server.Open], for penstock's own commands, which load models themselves.
func (s *Server) SetModel(m *loader.Model) error {
	defer s.grpc.RefreshHealth()
	if err := s.models.Set(m); err != nil {
		return err
	}
	go s.models.Watch(s.grpc.RefreshHealth)
	return nil
}

// Model is what the server serves, or nil. Like [Server.SetModel], it is for penstock's own commands.
func (s *Server) Model() *loader.Model { return s.models.Loaded() }

// Err is nil unless one of the [Options] was refused, a device has failed or work is stuck, after which
// the server refuses every request.
func (s *Server) Err() error { return cmp.Or(s.optionsErr, frontend.Explain(s.models.Err(), "")) }

func (s *Server) logReady(m *loader.Model, elapsed time.Duration) {
	name, first := s.models.Names()[0], m.Engines[0]
	for i, reward := range first.Rewards() {
		s.logger.Info("reward model", describe(m.Rewards[i].Name, reward.Info())...)
	}
	for _, v := range s.models.Variants() {
		s.logger.Info("variant", "name", v.Name, "share", v.Share, "version", v.Version)
	}
	for _, arm := range m.Arms() {
		for _, r := range arm.Submission.Scorers() {
			s.logger.Info("scorer", describeScorer(r, arm.Variant)...)
		}
	}
	for _, warning := range m.Warnings {
		s.logger.Warn(warning)
	}
	for _, replica := range m.Engines[1:] {
		s.logger.Info("replica", describe(name, replica.Info())...)
	}
	s.logger.Info("ready", append(describe(name, first.Info()), "seconds", elapsed.Round(time.Millisecond).Seconds())...)
	if err := first.Processor().TemplateErr; err != nil && !errors.Is(err, prompt.ErrNoTemplate) {
		s.logger.Warn("chat requests will be refused", "error", err)
	}
}

func describe(name string, info engine.Info) []any {
	fields := []any{"model", name, "architecture", info.Architecture, "profile", info.Profile}
	if info.Device != "cpu" {
		fields = append(fields, "activations", info.Activations)
	}
	fields = append(fields, "device", info.Device, "hardware", info.DeviceDescription, "weight_bytes", info.WeightBytes)
	if !info.Encoder {
		fields = append(fields, "kv_pages", info.Pages, "page_size", info.PageSize, "page_bytes", info.PageBytes, "kv_dtype", info.KVType)
	}
	return append(fields, "context", info.Context)
}

// describeScorer lets an operator see which vetoes are in force.
func describeScorer(r submission.Reward, variant string) []any {
	fields := []any{"name", r.Name, "weight", params.Or(r.Weight, 1)}
	if variant != "" {
		fields = append(fields, "variant", variant)
	}
	if r.URL != "" {
		fields = append(fields, "url", client.Public(r.URL))
	}
	if r.Min != nil {
		fields = append(fields, "min", *r.Min)
	}
	if r.Max != nil {
		fields = append(fields, "max", *r.Max)
	}
	return fields
}

// release closes the model. That waits for any step that is running, which may be long or stuck, so it
// goes on in the background once ctx has ended or the device has failed.
func (s *Server) release(ctx context.Context) {
	m := s.models.Loaded()
	if m == nil {
		return
	}
	closeOnce := func() {
		s.released.Do(func() {
			if err := m.Close(); err != nil {
				s.logger.Warn("the model was not released cleanly", "error", err)
			}
		})
	}
	if s.Err() != nil {
		go closeOnce()
		return
	}
	waitFor(ctx, closeOnce)
}
