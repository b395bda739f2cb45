// Package loader turns the name of a model, or a submission, into a running engine on each device.
package loader

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"slices"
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

// Model is a model that is running, with its reward models.
type Model struct {
	// Engines has a replica for each device.
	Engines []*engine.Engine
	// Blend ranks the candidates of best_of. If it is nil, their mean logprob does.
	Blend *frontend.Blend
	// Submission gives the formatter, and defaults for requests.
	Submission submission.Submission
	Source     Source
	// Variants are copies of the model with each one's Submission and Blend, by name. If there are any, only they
	// may answer, and the model's own Blend just lists the scorers of all.
	Variants []*Model
	// Variant and Share are such a copy's name, and its fraction of the users.
	Variant string
	Share   float64
	// Rewards are the local reward models, in the order of [engine.Engine.Rewards].
	Rewards []Source
	// Warnings are about settings that are probably not meant.
	Warnings []string
	// StallTimeout is how long a step, or other work on a request, may make no progress. Zero is no limit.
	StallTimeout time.Duration

	backends []kernels.Backend
	clients  map[string]*reward.Client // by the scorer's ID
}

// Source is where a model's files are.
type Source struct {
	store.Model
	// Hash covers the files' content. A reply's version is made from it.
	Hash string
	// Scorers are those that use it, if it is a reward model.
	Scorers []submission.Reward
}

// Load downloads what is not in the cache, and starts the engines. ctx ends a download, but not the
// reading of weights. The logger, unless nil, is told what a device works around.
func Load(ctx context.Context, o Options, logger *slog.Logger) (*Model, error) {
	o, err := o.settled()
	if err != nil {
		return nil, err
	}
	m := &Model{Submission: *o.settings, StallTimeout: o.forEngine().StallTimeout, clients: map[string]*reward.Client{}}
	if err := m.load(ctx, o, logger); err != nil {
		return nil, errors.Join(err, m.Close())
	}
	return m, nil
}

func (m *Model) load(ctx context.Context, o Options, logger *slog.Logger) (err error) {
	if err := m.connect(o); err != nil {
		return err
	}
	if m.backends, err = o.openDevices(logger); err != nil {
		return err
	}
	if err := m.fetchRewards(ctx, o); err != nil {
		return err
	}
	if m.Source, err = o.fetch(ctx, m.Submission.Model); err != nil {
		return err
	}
	config, err := model.ReadConfig(m.Source.Dir)
	if err != nil {
		return err
	}
	if err := m.checkRanked(config); err != nil {
		return err
	}
	options, files := o.forEngine(), []store.Model{m.Source.Model}
	for _, r := range m.Rewards {
		options.Rewards, files = append(options.Rewards, r.asReward()), append(files, r.Model)
	}
	if o.RandomWeights {
		m.Source.Hash += " with random weights"
	}
	if !o.NoGenerationConfig && config.Task == model.Generate {
		if options.UsualOutput, err = m.addFolderDefaults(); err != nil {
			return err
		}
	}
	return store.Load(ctx, func() error { return m.start(options) }, files...)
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
	defaults, err := params.ReadFolder(m.Source.Dir)
	usualOutput, defaults.MaxOutputTokens = int(params.Or(defaults.MaxOutputTokens, 0)), nil
	m.Submission.GenerationParams = m.Submission.GenerationParams.Over(defaults)
	return usualOutput, err
}

// start loads the replicas in parallel, each from a thread near its GPU.
func (m *Model) start(o engine.Options) error {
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
		key := "reward_max_input_tokens"
		if slices.ContainsFunc(m.Submission.Scorers(), submission.Reward.Listed) {
			key = "its max_input_tokens"
		}
		return fmt.Errorf("%w: lower %s, free some memory, or quantize the models", err, key)
	}
	if err == nil {
		err = m.addBlends()
	}
	return err
}

// Close waits for any step that is running, and frees the devices.
func (m *Model) Close() error {
	for _, e := range m.Engines {
		if e != nil {
			e.Close()
		}
	}
	for _, client := range m.clients {
		client.Close()
	}
	return device.CloseAll(m.backends)
}
