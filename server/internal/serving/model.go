package serving

import (
	"cmp"
	"context"
	"fmt"
	"log/slog"
	"time"

	"github.com/penstock-llm/penstock/internal/engine"
	"github.com/penstock-llm/penstock/internal/frontend"
	"github.com/penstock-llm/penstock/internal/loader"
	"github.com/penstock-llm/penstock/internal/model"
	"github.com/penstock-llm/penstock/internal/params"
	"github.com/penstock-llm/penstock/internal/text/formatter"
)

// Model is a model and what the server derives from it once.
type Model struct {
	// If it has variants, this has only the whole service's version and files until [Model.Choose].
	arm
	arms []arm // the variants, or else the one above

	// Engine is the replica with the fewest pages, whose limits hold for all.
	Engine  *engine.Engine
	names   []string
	Info    engine.Info
	created int64 // Unix time
	Encoder frontend.Encoder

	replicas  *engine.Replicas
	metrics   map[string]*engineMetrics // by device
	ranking   *rankingMetrics
	recording Recording
	aborted   context.Context // see [Models.Abort]
}

// arm is what differs between variants.
type arm struct {
	*loader.Model
	Version string

	Defaults  params.Generation
	Format    formatter.Config
	formatter *formatter.Formatter
	// Label gives a classifier's score. It is nil if there is no telling which should.
	Label *int
}

func newModel(loaded *loader.Model) (*Model, error) {
	replicas := engine.NewReplicas(loaded.Engines...)
	e := replicas.All[0]
	m := &Model{
		Engine: e, Info: e.Info(), created: time.Now().Unix(), Encoder: frontend.NewEncoder(e),
		replicas: replicas, metrics: map[string]*engineMetrics{},
	}
	for _, own := range loaded.Arms() {
		if err := m.setArm(own); err != nil {
			if own.Variant != "" {
				err = fmt.Errorf("the variant %s: %w", own.Variant, err)
			}
			return nil, err
		}
		m.arms = append(m.arms, m.arm)
	}
	if len(loaded.Variants) > 0 {
		m.arm = arm{Model: loaded, Version: hashArms(m.arms), Label: m.Label}
	}
	return m, nil
}

// setArm gives the model an arm's settings, and checks them.
func (m *Model) setArm(loaded *loader.Model) (err error) {
	settings := loaded.Submission
	m.arm = arm{Model: loaded, Defaults: settings.GenerationParams, Format: settings.Formatter.Config()}
	if m.Classifies() { // it is both the submission's model and a reward model
		m.Format = settings.RewardFormatter.Over(m.Format)
		m.Format.Reading = settings.RewardInput
		m.Defaults.MaxInputTokens = cmp.Or(settings.RewardMaxInputTokens, m.Defaults.MaxInputTokens)
		if label, err := frontend.ChooseLabel(m.Info.Labels, string(settings.RewardLabel)); err == nil {
			m.Label = &label
		} else if settings.RewardLabel != "" {
			return err
		}
	}
	if m.formatter, err = m.Encoder.NewFormatter(context.Background(), m.Format); err != nil {
		return err
	}
	if err := m.checkDefaults(); err != nil {
		return fmt.Errorf("in the submission's generation_params, %w", err)
	}
	m.Version, err = m.hashVersion()
	return err
}

// Classifies is true of a sequence classifier, which scores its inputs and generates nothing.
func (m *Model) Classifies() bool { return m.Info.Task == model.Classify }

// checkDefaults refuses those with which even the shortest request would fail.
func (m *Model) checkDefaults() error {
	shortest := Input{Field: "any conversation", Conversation: &formatter.Conversation{BotName: "A"}}
	if _, err := m.newReader(&Request{CutToDefault: true}, m.Encoder.Limit).read(context.Background(), shortest); err != nil {
		return err
	}
	return m.checkPromptOf(1, m.Defaults)
}

// checkPromptOf tries the defaults with a prompt of a given length.
func (m *Model) checkPromptOf(tokens int64, defaults params.Generation) error {
	_, err := m.Engine.Validate(engine.Request{Prompt: make([]int32, tokens), Generation: defaults})
	return frontend.Explain(err, "prompt")
}

// warnOfDefaults logs those that are valid, but can't do what they were meant to.
func (m *Model) warnOfDefaults(logger *slog.Logger) {
	for _, a := range m.arms {
		limit := params.Or(a.Defaults.MaxInputTokens, 1)
		if err := m.checkPromptOf(min(limit, int64(m.Info.Context)+1), a.Defaults); err != nil {
			fields := []any{"max_input_tokens", limit, "error", err}
			if a.Variant != "" {
				fields = append(fields, "variant", a.Variant)
			}
			logger.Warn("long inputs will be refused, not cut: lower max_input_tokens", fields...)
		}
	}
}
