package engine

import (
	"cmp"
	"errors"
	"fmt"
	"sync"

	"github.com/penstock-llm/penstock/internal/base/numa"
	"github.com/penstock-llm/penstock/internal/model"
	"github.com/penstock-llm/penstock/kernels"
	"github.com/penstock-llm/penstock/scheduler"
)

// rewardShare is the most that a reward model's pages take of the memory for pages. It holds an
// input for a few steps, and a generator for as many as a reply has tokens.
const rewardShare = 0.25

// Open loads the model in a Hugging Face folder, and any reward model, and starts serving. The
// caller closes the backend after the engine.
func Open(backend kernels.Backend, dir string, o Options) (*Engine, error) {
	o, err := o.withDefaults(backend.Device())
	if err != nil {
		return nil, err
	}
	if err := checkRoles(dir, o); err != nil {
		return nil, err
	}
	generator, err := load(backend, dir, o)
	if err != nil {
		return nil, err
	}
	var reward *loaded
	forwards := []func(kernels.Ops){generator.Forward}
	if o.Reward != nil {
		if reward, err = loadReward(backend, o.Reward.Dir, o.forReward()); err != nil {
			return nil, ofReward(err)
		}
		forwards = append(forwards, reward.Forward)
	}
	if tuner, ok := backend.(kernels.Tuner); ok {
		if err := tuner.Tune(o.MaxBatchTokens, forwards...); err != nil {
			return nil, err
		}
	}
	if o.FP8Cache {
		if err := generator.MeasureCacheScales(backend); err != nil {
			return nil, err
		}
	}

	// The pools share what all the weights have left.
	d, room := newDevice(), backend.Device()
	var local *Engine
	if reward != nil {
		if local, o.Scorer, err = reward.startScoring(d, room, o.Reward); err != nil {
			return nil, ofReward(err)
		}
		taken := int64(local.info.Pages) * local.info.PageBytes
		room.FreeMemory, room.KVBudget = room.FreeMemory-taken, room.KVBudget-taken
	}
	e, err := generator.start(d, room, generator.Config().Context)
	if err != nil {
		return nil, err
	}
	e.scorer, e.reward = o.Scorer, local
	if o.WarmUp && room.Overlap {
		if err := e.warmUp(); err != nil {
			return nil, err
		}
	}
	go func() {
		numa.Pin(o.CPUs)
		d.run()
	}()
	if o.StallTimeout > 0 {
		go d.watch(o.StallTimeout)
	}
	return e, nil
}

func ofReward(err error) error { return fmt.Errorf("the reward model: %w", err) }

// checkRoles refuses a model in the other's place before any weights load.
func checkRoles(dir string, o Options) error {
	if o.Reward == nil && o.Scorer == nil {
		return nil
	}
	config, err := model.ReadConfig(dir)
	if err != nil {
		return err
	}
	if config.Task == model.Classify {
		return fmt.Errorf("%s is a sequence classifier, so it has no replies for a reward model to rank: "+
			"serve a text generation model, or this one without a reward model", dir)
	}
	if o.Reward == nil {
		return nil
	}
	switch config, err = model.ReadConfig(o.Reward.Dir); {
	case err != nil:
		return ofReward(err)
	case config.Task == model.Generate:
		return ofReward(fmt.Errorf("%s generates text, and gives no score: use a model whose config.json names "+
			"a ...ForSequenceClassification under architectures", o.Reward.Dir))
	case o.Reward.MaxInputTokens > config.Context:
		return fmt.Errorf("reward_max_input_tokens is %d, but the reward model's context is %d tokens: lower it or leave it out",
			o.Reward.MaxInputTokens, config.Context)
	}
	_, err = o.Reward.label(config.Labels)
	return err
}

func (o *RewardOptions) label(labels model.Labels) (int, error) {
	label, err := labels.Choose(o.Label)
	if err != nil {
		return 0, fmt.Errorf("reward_label (or --reward-label) %w", err)
	}
	return label, nil
}

// loaded is a model that has its weights, but no pages yet.
type loaded struct {
	*model.Model
	backend kernels.Backend
	text    text
	options Options
}

func load(backend kernels.Backend, dir string, o Options) (*loaded, error) {
	m := &loaded{backend: backend, options: o}
	var loading sync.WaitGroup
	var err, textErr error
	loading.Go(func() { m.text, textErr = loadText(dir, o.RandomWeights) })
	m.Model, err = model.Load(backend, dir, model.Options{Format: o.Format, Arithmetic: o.Arithmetic, RandomWeights: o.RandomWeights, MaxRows: o.MaxBatchTokens})
	loading.Wait()
	return m, cmp.Or(err, textErr)
}

// loadReward lets a reward model have a profile that can't use the generator's arithmetic.
func loadReward(backend kernels.Backend, dir string, o Options) (*loaded, error) {
	m, err := load(backend, dir, o)
	if errors.Is(err, model.ErrArithmetic) {
		o.Arithmetic = kernels.Auto
		return load(backend, dir, o)
	}
	return m, err
}

// start gives the model its pages out of room, and its turn on the device.
func (m *loaded) start(d *device, room kernels.Device, context int) (*Engine, error) {
	o, config, spec := m.options, m.Config(), m.RunnerSpec()
	spec.PageSize, spec.FP8Cache = o.PageSize, o.FP8Cache
	pool, err := o.sizePool(context, spec.PageBytes(), room)
	if err != nil {
		return nil, err
	}
	spec.Pages = pool.pages
	runner, err := m.backend.NewRunner(spec)
	if err != nil {
		return nil, fmt.Errorf("allocating %d KV cache pages of %d tokens: %w", spec.Pages, spec.PageSize, err)
	}

	e := &Engine{
		info: Info{
			Architecture: config.Architecture, Task: config.Task, Device: room.Name, DeviceDescription: room.Description,
			Profile: m.Format().String(), Activations: o.Arithmetic.String(), KVType: kvType(spec), Reasoning: m.text.markers.Format,
			Vocabulary: config.Vocabulary, Labels: config.Labels, Context: pool.context, UsualOutput: o.UsualOutput,
			Pages: spec.Pages, PageSize: spec.PageSize, WeightBytes: m.WeightBytes(), PageBytes: spec.PageBytes(),
		},
		limits: limits{usualOutput: o.UsualOutput, vocabulary: config.Vocabulary, padToken: config.PadToken, task: config.Task, pool: pool, schedule: scheduler.Config{
			Pages: spec.Pages, PageSize: spec.PageSize,
			StepTokens: o.MaxBatchTokens, StepPrompts: o.PrefillBatch, StepSequences: o.DecodeBatch,
			ReserveTokens: o.ReserveTokens, NoPrefixCache: o.NoPrefixCache,
		}},
		text:  m.text,
		queue: &queue{places: o.MaxQueue, device: d},
	}
	l := &loop{
		queue: e.queue, scheduler: scheduler.New(e.limits.schedule), jobs: map[*scheduler.Group]*job{},
		runner: runner, forward: m.Forward, task: config.Task, labels: len(config.Labels.Names), overlap: room.Overlap,
		endTokens:    m.text.endTokens(config.EndTokens, config.Vocabulary),
		queueTimeout: o.QueueTimeout, onStep: o.OnStep,
	}
	if config.Task == model.Classify {
		l.forward, l.picked = m.ForwardLogits, make([]int32, o.MaxBatchTokens)
	}
	d.loops = append(d.loops, l)
	return e, nil
}

// startScoring is start for a reward model beside a generator.
func (m *loaded) startScoring(d *device, room kernels.Device, o *RewardOptions) (*Engine, Scorer, error) {
	room.KVBudget = int64(float64(room.KVBudget) * rewardShare)
	e, err := m.start(d, room, cmp.Or(o.MaxInputTokens, m.Config().Context))
	if err != nil {
		return nil, nil, err
	}
	if e.info.Context < o.MaxInputTokens {
		return nil, nil, errors.New("its share of the memory holds fewer tokens than reward_max_input_tokens: " +
			"lower that, free some memory, or quantize the models")
	}
	label, err := o.label(e.info.Labels)
	if err != nil {
		return nil, nil, err
	}
	f, err := e.NewFormatter(o.Formatter)
	return e, localScorer{e, f, label}, err
}

func kvType(spec kernels.RunnerSpec) string {
	if spec.FP8Cache {
		return "fp8"
	}
	return "f16"
}
