package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"

	"golang.org/x/sync/errgroup"

	"github.com/penstock-llm/penstock/internal/base/numa"
	"github.com/penstock-llm/penstock/internal/cli"
	"github.com/penstock-llm/penstock/internal/engine"
	"github.com/penstock-llm/penstock/internal/fleet/preflight"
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
	"github.com/penstock-llm/penstock/server"
)

// settle returns the submission, if there is one, as the model and the flags override it. The
// fallback is the model if nothing else names one.
func settle(f cli.ModelFlags, model, fallback string) (s *submission.Submission, err error) {
	s = &submission.Submission{}
	if f.Submission != "" {
		if s, err = preflight.Read(f.Submission); err != nil {
			return nil, err
		}
	}
	if s.Model = cmp.Or(model, s.Model, fallback); s.Model == "" {
		return nil, fmt.Errorf("%s names no model: add the key model, or give MODEL on the command line", f.Submission)
	}
	if f.RewardModel != "" || f.RewardURL != "" {
		s.RewardModel, s.RewardURL = f.RewardModel, f.RewardURL
	}
	if f.RewardQuantize != "" && s.RewardModel == "" {
		return nil, errors.New("--reward-quantize needs --reward-model")
	}
	s.RewardLabel = cmp.Or(f.RewardLabel, s.RewardLabel)
	s.Quantize, s.RewardQuantize = cmp.Or(f.Quantize, s.Quantize), cmp.Or(f.RewardQuantize, s.RewardQuantize)
	return s, nil
}

// loadedModel is an engine on each backend.
type loadedModel struct {
	server.Model
	backends []kernels.Backend
	engines  []*engine.Engine
}

// load fetches the models if need be, and starts an engine for them on each device. It adds to the
// options what the submission says, and the server's metrics.
func load(ctx context.Context, f cli.ModelFlags, s *submission.Submission, o engine.Options, gpu cuda.Options, srv *server.Server, fetch store.Options) (_ *loadedModel, err error) {
	m := &loadedModel{Model: server.Model{Submission: *s}}
	if s.RewardURL != "" {
		remote := reward.Options{
			URL: s.RewardURL, APIKey: string(f.RewardAPIKey), Timeout: f.RewardTimeout,
			Formatter: s.RewardFormatter, MaxInputTokens: s.RewardMaxInputTokens, Label: string(s.RewardLabel),
		}
		if m.Scorer, err = reward.New(remote); err != nil {
			return nil, err
		}
	}
	defer func() {
		if err != nil {
			err = errors.Join(err, m.close())
		}
	}()
	if f.Tune == "auto" {
		gpu.Tuning = &cuda.Tuning{Folder: store.OwnFolder(), Progress: fetch.Progress}
	}
	if m.backends, err = f.Device.OpenAll(device.Options{CPU: cpu.Options{Threads: int(f.Threads)}, GPU: gpu, Notes: fetch.Progress}); err != nil {
		return nil, err
	}
	fetch.ConfigOnly, fetch.Overlap = o.RandomWeights, true
	var reward store.Model
	if s.RewardModel != "" {
		reward, err = resolve(ctx, s.RewardModel, fetch)
		if err == nil {
			m.RewardIdentity, err = reward.Identity()
		}
		if err != nil {
			return nil, fmt.Errorf("the reward model: %w", err)
		}
		m.RewardName, m.RewardRevision = reward.Name, reward.Revision
		o.Reward = &engine.RewardOptions{
			Dir: reward.Dir, Format: s.RewardQuantize.Format(),
			MaxInputTokens: int(*cmp.Or(s.RewardMaxInputTokens, new(int64))),
		}
	}
	source, err := resolve(ctx, s.Model, fetch)
	if err == nil {
		m.Identity, err = source.Identity()
	}
	if err != nil {
		return nil, err
	}
	if o.RandomWeights {
		m.Identity += " with random weights"
	}
	m.Revision, o.Format = source.Revision, s.Quantize.Format()
	o.FP8Cache, o.Arithmetic = f.KVDType == "fp8", f.Activations
	if f.GenerationConfig != "none" {
		if err := m.addFolderDefaults(source.Dir, &o); err != nil {
			return nil, err
		}
	}
	return m, store.Load(ctx, func() error {
		if err := frontend.CheckRoles(source.Dir, reward.Dir, s); err != nil {
			return err
		}
		return m.open(source.Dir, o, srv)
	}, source, reward)
}

// addFolderDefaults puts a generator's own settings below the submission's.
func (m *loadedModel) addFolderDefaults(dir string, o *engine.Options) error {
	if config, err := model.ReadConfig(dir); err != nil || config.Task == model.Classify {
		return err
	}
	defaults, err := params.ReadFolder(dir)
	// Unlike a submission's limit, this one must not refuse a prompt that leaves less room.
	o.UsualOutput, defaults.MaxOutputTokens = int(params.Or(defaults.MaxOutputTokens, 0)), nil
	m.Submission.GenerationParams = m.Submission.GenerationParams.Over(defaults)
	return err
}

// open loads the replicas in parallel, each from a thread near its GPU.
func (m *loadedModel) open(dir string, o engine.Options, srv *server.Server) error {
	m.engines = make([]*engine.Engine, len(m.backends))
	var loading errgroup.Group
	for i, backend := range m.backends {
		loading.Go(func() (err error) {
			own := srv.ObserveSteps(backend.Device().Name, o)
			own.CPUs = numa.CPUs(os.DirFS("/sys"), backend.Device().PCIAddress)
			numa.Pin(own.CPUs)
			m.engines[i], err = engine.Open(backend, dir, own)
			return err
		})
	}
	err := loading.Wait()
	m.Engine, m.Replicas = m.engines[0], m.engines[1:]
	if err == nil && o.Reward != nil {
		m.Scorer, err = frontend.NewLocalScorer(m.Engine, m.Submission.RewardFormatter.Config(), string(m.Submission.RewardLabel))
	}
	return err
}

func (m *loadedModel) close() (err error) {
	for _, e := range m.engines {
		if e != nil {
			e.Close()
		}
	}
	for _, backend := range m.backends {
		if backend != nil {
			err = errors.Join(err, backend.Close())
		}
	}
	return err
}
