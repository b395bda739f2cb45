// Package loader turns the name of a model, or a submission, into a running engine on each device.
package loader

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/penstock-llm/penstock/internal/base/numa"
	"github.com/penstock-llm/penstock/internal/engine"
	"github.com/penstock-llm/penstock/internal/fleet/reward"
	"github.com/penstock-llm/penstock/internal/frontend"
	"github.com/penstock-llm/penstock/internal/loader/device"
	"github.com/penstock-llm/penstock/internal/model"
	"github.com/penstock-llm/penstock/internal/params"
	"github.com/penstock-llm/penstock/internal/submission"
	"github.com/penstock-llm/penstock/internal/weights/store"
	"github.com/penstock-llm/penstock/kernels"
	"github.com/penstock-llm/penstock/kernels/cpu"
	"github.com/penstock-llm/penstock/kernels/cuda"
)

// Model is a model that is running, with its reward model if it has one.
type Model struct {
	// Engines has a replica for each device.
	Engines []*engine.Engine
	// Blend ranks the candidates of best_of. If it is nil, their mean logprob does.
	Blend *frontend.Blend
	// Submission gives the formatter, and defaults for requests.
	Submission submission.Submission
	Source     Source
	// Rewards are the local reward models, in the order of [engine.Engine.Rewards].
	Rewards []Source
	// StallTimeout is how long a step, or other work on a request, may make no progress. Zero is no limit.
	StallTimeout time.Duration

	backends []kernels.Backend
}

// Source is where a model's files are.
type Source struct {
	store.Model
	// Hash covers the files' content. A reply's version is made from it.
	Hash string
}

// Load downloads what is not in the cache, and starts the engines. ctx ends a download, but not the
// reading of weights. The logger, unless nil, is told what a device works around.
func Load(ctx context.Context, o Options, logger *slog.Logger) (*Model, error) {
	o, err := o.settled()
	if err != nil {
		return nil, err
	}
	m := &Model{Submission: *o.settings, StallTimeout: o.forEngine().StallTimeout}
	if err := m.load(ctx, o, logger); err != nil {
		return nil, errors.Join(err, m.Close())
	}
	return m, nil
}

func (m *Model) load(ctx context.Context, o Options, logger *slog.Logger) (err error) {
	s, options := o.settings, o.forEngine()
	if s.RewardURL != "" {
		remote, err := reward.New(reward.Options{
			URL: s.RewardURL, APIKey: o.RewardAPIKey, Timeout: limit(o.RewardTimeout, time.Minute),
			Formatter: s.RewardFormatter, MaxInputTokens: s.RewardMaxInputTokens, Label: string(s.RewardLabel),
		})
		if err != nil {
			return err
		}
		m.Blend = frontend.NewBlend([]frontend.Part{{Reward: s.Scorers()[0], Scorer: remote}}, s.FallbackReply)
	}
	if m.backends, err = o.openDevices(logger); err != nil {
		return err
	}
	var judge Source
	if s.RewardModel != "" {
		if judge, err = o.fetch(ctx, s.RewardModel); err != nil {
			return fmt.Errorf("the reward model: %w", err)
		}
		m.Rewards = []Source{judge}
		options.Rewards = []engine.RewardOptions{{
			Dir: judge.Dir, Format: s.RewardQuantize.Format(), MaxInputTokens: int(params.Or(s.RewardMaxInputTokens, 0)),
		}}
	}
	if m.Source, err = o.fetch(ctx, s.Model); err != nil {
		return err
	}
	if o.RandomWeights {
		m.Source.Hash += " with random weights"
	}
	if !o.NoGenerationConfig {
		if options.UsualOutput, err = m.addFolderDefaults(); err != nil {
			return err
		}
	}
	return store.Load(ctx, func() error { return m.start(options) }, m.Source.Model, judge.Model)
}

func (o Options) openDevices(logger *slog.Logger) ([]kernels.Backend, error) {
	var name device.Name
	if err := name.UnmarshalText([]byte(cmp.Or(o.Device, "auto"))); err != nil {
		return nil, err
	}
	gpu := cuda.Options{SkipSelfTest: o.NoSelfTest, Logger: logger}
	if !o.NoTune {
		gpu.Tuning = &cuda.Tuning{Folder: store.OwnFolder(), Progress: o.Progress}
	}
	return name.OpenAll(device.Options{CPU: cpu.Options{Threads: o.Threads, Logger: logger}, GPU: gpu, Notes: o.Progress})
}

// fetch leaves the weights' checksums to [store.Load], which checks them while they load.
func (o Options) fetch(ctx context.Context, name string) (s Source, err error) {
	s.Model, err = Resolve(ctx, name, store.Options{Progress: o.Progress, Fallback: o.fallback, ConfigOnly: o.RandomWeights, Overlap: true})
	if err == nil {
		s.Hash, err = s.Identity()
	}
	return s, err
}

// Resolve is [store.Resolve], but refuses an unsupported architecture before it downloads the weights.
func Resolve(ctx context.Context, name string, o store.Options) (store.Model, error) {
	o.Check = func(dir string) error {
		_, err := model.ReadConfig(dir)
		return err
	}
	return store.Resolve(ctx, name, o)
}

// addFolderDefaults puts a generator's generation_config.json below the submission's defaults. Its output
// limit is returned apart: unlike a submission's, it must not refuse a prompt that leaves less room.
func (m *Model) addFolderDefaults() (usualOutput int, err error) {
	if config, err := model.ReadConfig(m.Source.Dir); err != nil || config.Task == model.Classify {
		return 0, err
	}
	defaults, err := params.ReadFolder(m.Source.Dir)
	usualOutput, defaults.MaxOutputTokens = int(params.Or(defaults.MaxOutputTokens, 0)), nil
	m.Submission.GenerationParams = m.Submission.GenerationParams.Over(defaults)
	return usualOutput, err
}

// start loads the replicas in parallel, each from a thread near its GPU.
func (m *Model) start(o engine.Options) error {
	var rewardDir string
	if o.Rewards != nil {
		rewardDir = o.Rewards[0].Dir
	}
	if err := frontend.CheckRoles(m.Source.Dir, rewardDir, &m.Submission); err != nil {
		return err
	}
	m.Engines = make([]*engine.Engine, len(m.backends))
	var loading errgroup.Group
	for i, backend := range m.backends {
		loading.Go(func() (err error) {
			own := o
			own.CPUs = numa.CPUs(os.DirFS("/sys"), backend.Device().PCIAddress)
			numa.Pin(own.CPUs)
			m.Engines[i], err = engine.Open(backend, m.Source.Dir, own)
			return err
		})
	}
	err := loading.Wait()
	if errors.Is(err, engine.ErrRewardShare) {
		return fmt.Errorf("%w: lower reward_max_input_tokens, free some memory, or quantize the models", err)
	}
	if err != nil || o.Rewards == nil {
		return err
	}
	part := frontend.Part{Reward: m.Submission.Scorers()[0]}
	if part.Scorer, err = frontend.NewLocalScorer(m.Engines[0], 0, part.Reward); err != nil {
		return fmt.Errorf("the reward model: %w", err)
	}
	m.Blend = frontend.NewBlend([]frontend.Part{part}, m.Submission.FallbackReply)
	return nil
}

// Close waits for any step that is running, and frees the devices.
func (m *Model) Close() error {
	for _, e := range m.Engines {
		if e != nil {
			e.Close()
		}
	}
	if remote, ok := m.Blend.First().(*reward.Client); ok {
		remote.Close()
	}
	return device.CloseAll(m.backends)
}
