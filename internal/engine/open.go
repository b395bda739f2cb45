package engine

import (
	"cmp"
	"errors"
	"fmt"
	"sync"

	"github.com/penstock-llm/penstock/internal/base/numa"
	"github.com/penstock-llm/penstock/internal/base/share"
	"github.com/penstock-llm/penstock/internal/model"
	"github.com/penstock-llm/penstock/internal/text/processor"
	"github.com/penstock-llm/penstock/kernels"
	"github.com/penstock-llm/penstock/scheduler"
)

// rewardShare is the most that a reward model's pages take of the memory for pages. It holds an
// input for a few steps, and a generator for as many as a reply has tokens.
const rewardShare = 0.25

// ErrRewardShare says that a reward model's pages can't hold [RewardOptions.MaxInputTokens].
var ErrRewardShare = errors.New("its share of the memory holds fewer tokens than its longest input")

// Open loads the model in a Hugging Face folder, and any reward model, and starts serving. The
// caller closes the backend after the engine.
func Open(backend kernels.Backend, dir string, o Options) (*Engine, error) {
	o, err := o.withDefaults(backend.Device())
	if err != nil {
		return nil, err
	}
	generator, err := load(backend, dir, o)
	if err != nil {
		return nil, err
	}
	rewards, forwards := make([]*loaded, len(o.Rewards)), []func(kernels.Ops){generator.Forward, generator.Sample}
	for i, r := range o.Rewards {
		if rewards[i], err = loadReward(backend, r.Dir, o.forReward(r)); err != nil {
			return nil, ofReward(err)
		}
		forwards = append(forwards, rewards[i].Forward, rewards[i].ExportLogits)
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
	local := make([]*Engine, len(rewards))
	for i, reward := range rewards {
		if local[i], err = reward.startScoring(d, room, &o.Rewards[i]); err != nil {
			return nil, ofReward(err)
		}
		taken := int64(local[i].info.Pages) * local[i].info.PageBytes
		room.FreeMemory, room.KVBudget = room.FreeMemory-taken, room.KVBudget-taken
	}
	e, err := generator.start(d, room, generator.Config().Context)
	if err != nil {
		return nil, err
	}
	e.rewards = local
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

// loaded is a model that has its weights, but no pages yet.
type loaded struct {
	*model.Model
	backend kernels.Backend
	text    *processor.Processor
	options Options
}

func load(backend kernels.Backend, dir string, o Options) (*loaded, error) {
	m := &loaded{backend: backend, options: o}
	var loading sync.WaitGroup
	var err, textErr error
	if o.RandomWeights {
		m.text = processor.Bytes()
	} else {
		loading.Go(func() { m.text, textErr = processor.Load(dir) })
	}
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
	pool, err := o.sizePool(context, room.PageBytes(spec), room)
	if err != nil {
		return nil, err
	}
	spec.Pages = pool.pages
	runner, err := m.backend.NewRunner(spec)
	if err != nil {
		return nil, fmt.Errorf("allocating %d KV cache pages of %d tokens: %w", spec.Pages, spec.PageSize, err)
	}

	kvType := "f16"
	if o.FP8Cache {
		kvType = "fp8"
	}
	e := &Engine{
		info: Info{
			Architecture: config.Architecture, Task: config.Task, Encoder: config.Encoder, Device: room.Name, DeviceDescription: room.Description,
			Profile: m.Format().String(), Activations: o.Arithmetic.String(), KVType: kvType, Reasoning: m.text.Markers.Format,
			Vocabulary: config.Vocabulary, Labels: config.Labels, Context: pool.context, PagesLimitContext: pool.limitsContext, UsualOutput: o.UsualOutput,
			Pages: spec.Pages, PageSize: spec.PageSize, WeightBytes: m.WeightBytes(), PageBytes: room.PageBytes(spec),
		},
		schedule: scheduler.Config{
			Pages: spec.Pages, PageSize: spec.PageSize, CacheGroups: len(spec.CacheGroups()),
			StepTokens: o.MaxBatchTokens, StepPrompts: o.PrefillBatch, StepSequences: o.DecodeBatch,
			ReserveTokens: o.ReserveTokens, NoPrefixCache: o.NoPrefixCache,
		},
		padToken: config.PadToken,
		text:     m.text,
		queue:    &queue{places: share.NewPool(int64(o.MaxQueue)), device: d},
	}
	l := &loop{
		queue: e.queue, scheduler: scheduler.New(e.schedule), jobs: map[*scheduler.Group]*job{},
		runner: runner, body: m.Forward, head: m.Sample, task: config.Task, labels: len(config.Labels.Names), overlap: room.Overlap,
		endTokens: endTokens{
			raw:  m.text.EndTokens(config.EndTokens, config.Vocabulary, false),
			chat: m.text.EndTokens(config.EndTokens, config.Vocabulary, true),
		},
		queueTimeout: o.QueueTimeout,
	}
	if config.Task == model.Classify {
		l.head, l.tokens = m.ExportLogits, make([]int32, o.MaxBatchTokens)
	}
	d.loops = append(d.loops, l)
	return e, nil
}

// startScoring is start for a reward model beside a generator.
func (m *loaded) startScoring(d *device, room kernels.Device, o *RewardOptions) (*Engine, error) {
	room.KVBudget = int64(float64(room.KVBudget) * rewardShare)
	e, err := m.start(d, room, cmp.Or(o.MaxInputTokens, m.Config().Context))
	if err != nil {
		return nil, err
	}
	if e.info.Context < o.MaxInputTokens {
		return nil, ErrRewardShare
	}
	return e, nil
}
