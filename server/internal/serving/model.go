package serving

import (
	"cmp"
	"context"
	"fmt"
	"log/slog"
	"strings"
	"time"

	"github.com/penstock-llm/penstock/internal/engine"
	"github.com/penstock-llm/penstock/internal/frontend"
	"github.com/penstock-llm/penstock/internal/model"
	"github.com/penstock-llm/penstock/internal/params"
	"github.com/penstock-llm/penstock/internal/submission"
	"github.com/penstock-llm/penstock/internal/text/formatter"
)

// Loaded is a model as it was loaded.
type Loaded struct {
	Engine *engine.Engine
	// Replicas are further engines of the same model, on other devices.
	Replicas []*engine.Engine
	// Scorer ranks the candidates of best_of. If it is nil, their mean logprob does.
	Scorer frontend.Scorer
	// Revision identifies the weights, and may be empty.
	Revision string
	// RewardName and RewardRevision describe the engine's reward model, if it has one.
	RewardName, RewardRevision string
	// Identity and RewardIdentity are hashes of the models' files, from which the version is made.
	Identity, RewardIdentity string
	// Submission gives the formatter, and defaults for requests.
	Submission submission.Submission
}

// Model is a model and what the server derives from it once.
type Model struct {
	Loaded
	Info    engine.Info
	created int64 // Unix time
	Version string

	Encoder   frontend.Encoder
	Defaults  params.Generation
	Format    formatter.Config
	formatter *formatter.Formatter
	// Label gives a classifier's score. It is nil if there is no telling which should.
	Label *int

	replicas               *engine.Replicas
	metrics, rewardMetrics map[string]*engineMetrics // by device
	aborted                context.Context           // see [Models.Abort]
}

// Set makes the server ready, unless the submission doesn't suit the model. Call it once; the
// caller closes the engine after Shutdown.
func (s *Models) Set(m Loaded) (err error) {
	replicas := engine.NewReplicas(append([]*engine.Engine{m.Engine}, m.Replicas...)...)
	m.Engine = replicas.All[0] // whose limits hold for all
	served := &Model{
		replicas: replicas, metrics: map[string]*engineMetrics{}, rewardMetrics: map[string]*engineMetrics{},
		Loaded: m, Info: m.Engine.Info(), created: time.Now().Unix(), Encoder: frontend.NewEncoder(m.Engine), aborted: s.aborted,
		Defaults: m.Submission.GenerationParams, Format: m.Submission.Formatter.Config(),
	}
	if served.Classifies() { // it is both the submission's model and a reward model
		served.Format = m.Submission.RewardFormatter.Over(served.Format)
		served.Defaults.MaxInputTokens = cmp.Or(m.Submission.RewardMaxInputTokens, served.Defaults.MaxInputTokens)
		if label, err := frontend.ChooseLabel(served.Info.Labels, string(m.Submission.RewardLabel)); err == nil {
			served.Label = &label
		} else if m.Submission.RewardLabel != "" {
			return err
		}
	}
	if served.formatter, err = served.Encoder.NewFormatter(served.Format); err != nil {
		return err
	}
	if err := served.checkDefaults(); err != nil {
		return fmt.Errorf("in the submission's generation_params, %w", err)
	}
	if served.Version, err = served.hashVersion(); err != nil {
		return err
	}
	served.warnOfDefaults(s.logger)

	for _, e := range replicas.All {
		device := e.Info().Device
		served.metrics[device] = newEngineMetrics(s.metrics, e, s.names[0], m.Revision, s.build)
		if reward := e.Reward(); reward != nil {
			served.rewardMetrics[device] = newEngineMetrics(s.metrics, reward, strings.ToValidUTF8(m.RewardName, "\uFFFD"), m.RewardRevision, s.build)
		}
	}
	s.model.Store(served)
	return nil
}

// Classifies is true of a sequence classifier, which scores its inputs and generates nothing.
func (m *Model) Classifies() bool { return m.Info.Task == model.Classify }

// checkDefaults refuses those with which even the shortest request would fail.
func (m *Model) checkDefaults() error {
	shortest := Input{Field: "any conversation", Conversation: &formatter.Conversation{BotName: "A"}}
	if _, err := m.newReader(&Request{CutToDefault: true}, m.Encoder.Limit).read(shortest); err != nil {
		return err
	}
	return m.checkPromptOf(1)
}

// checkPromptOf tries the defaults with a prompt of a given length.
func (m *Model) checkPromptOf(tokens int64) error {
	_, err := m.Engine.Validate(engine.Request{Prompt: make([]int32, tokens), Generation: m.Defaults})
	return frontend.Explain(err, "prompt")
}

// warnOfDefaults logs those that are valid, but can't do what they were meant to.
func (m *Model) warnOfDefaults(logger *slog.Logger) {
	if limit := m.Defaults.MaxInputTokens; limit != nil {
		if err := m.checkPromptOf(min(*limit, int64(m.Info.Context)+1)); err != nil {
			logger.Warn("long inputs will be refused, not cut: lower max_input_tokens", "max_input_tokens", *limit, "error", err)
		}
	}
}

// ObserveSteps gives options with which an engine on the named device reports its steps' sizes.
func (s *Models) ObserveSteps(device string, o engine.Options) engine.Options {
	o.OnStep = func(tokens int) {
		if m := s.model.Load(); m != nil {
			m.metrics[device].stepTokens.Observe(float64(tokens))
		}
	}
	if o.Reward != nil {
		o.Reward = new(*o.Reward)
		o.Reward.OnStep = func(tokens int) {
			if m := s.model.Load(); m != nil {
				m.rewardMetrics[device].stepTokens.Observe(float64(tokens))
			}
		}
	}
	return o
}
