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

// Open loads the model in a Hugging Face folder, and any reward models, and starts serving. The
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
	var rewards []*loaded
	for _, r := range o.Rewards {
		reward, err := loadReward(backend, r.Dir, o.forReward(r))
		if err != nil {
			return nil, withNeighbours(r.blame(err), generator, rewards)
		}
		rewards = append(rewards, reward)
	}
	if err := generator.measure(rewards); err != nil {
		return nil, err
	}
	d := newDevice()
	e, err := generator.startBeside(rewards, d)
	if err != nil {
		return nil, err
	}
	if o.WarmUp && backend.Device().Overlap {
		if err := e.warmUp(o.Rewards); err != nil {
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
	m.Model, err = model.Load(backend, dir, model.Options{
		Format: o.Format, Arithmetic: o.Arithmetic, RandomWeights: o.RandomWeights,
		MaxRows: o.MaxBatchTokens, MaxInput: cmp.Or(o.MaxContext, o.maxInput),
	})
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

// measure chooses the kernels for all the models on the device, and the scales of an FP8 cache.
func (m *loaded) measure(rewards []*loaded) error {
	if tuner, ok := m.backend.(kernels.Tuner); ok {
		forwards := []func(kernels.Ops){m.Forward, m.Sample}
		for _, reward := range rewards {
			forwards = append(forwards, reward.Forward, reward.ExportLogits)
		}
		if err := tuner.Tune(m.options.MaxBatchTokens, forwards...); err != nil {
			return err
		}
	}
	if m.options.FP8Cache {
		return m.MeasureCacheScales(m.backend)
	}
	return nil
}

// startBeside starts the reward models and then m, whose pool takes what they leave.
func (m *loaded) startBeside(rewards []*loaded, d *device) (_ *Engine, err error) {
	paged := 0
	for _, reward := range rewards {
		if !reward.Config().Encoder {
			paged++
		}
	}
	room, engines := m.backend.Device(), make([]*Engine, len(rewards))
	budget := int64(float64(room.KVBudget) * rewardShare / float64(max(paged, 1)))
	for i, reward := range rewards {
		own := room
		own.KVBudget = budget
		if engines[i], err = reward.start(d, own); err != nil {
			return nil, withNeighbours(m.options.Rewards[i].blame(err), m, rewards)
		}
		taken := int64(engines[i].info.Pages) * engines[i].info.PageBytes
		room.FreeMemory, room.KVBudget = room.FreeMemory-taken, room.KVBudget-taken
	}
	e, err := m.start(d, room)
	switch {
	case err == nil:
		e.rewards = engines
	case len(rewards) > 0:
		err = withNeighbours(fmt.Errorf("the generator: %w", err), m, rewards)
	}
	return e, err
}

// start gives the model its pages out of room, and its turn on the device.
func (m *loaded) start(d *device, room kernels.Device) (*Engine, error) {
	o, config, spec := m.options, m.Config(), m.RunnerSpec()
	kvType, cacheGroups := "none", 0
	if !config.Encoder {
		spec.PageSize, spec.FP8Cache, cacheGroups = o.PageSize, o.FP8Cache, len(spec.CacheGroups())
		if kvType = "f16"; o.FP8Cache {
			kvType = "fp8"
		}
	}
	pool, err := o.sizePool(config, room.PageBytes(spec), room)
	if err != nil {
		return nil, err
	}
	spec.Pages = pool.pages
	runner, err := m.backend.NewRunner(spec)
	if err != nil && config.Encoder {
		return nil, fmt.Errorf("preparing the encoder for steps of %d tokens: %w", spec.MaxRows, err)
	} else if err != nil {
		return nil, fmt.Errorf("allocating %d KV cache pages of %d tokens: %w", spec.Pages, spec.PageSize, err)
	}

	e := &Engine{
		info: Info{
			Architecture: config.Architecture, Task: config.Task, Encoder: config.Encoder, Device: room.Name, DeviceDescription: room.Description,
			Profile: m.Format().String(), Activations: o.Arithmetic.String(), KVType: kvType, Reasoning: m.text.Markers.Format,
			Vocabulary: config.Vocabulary, Labels: config.Labels, Context: pool.context, PagesLimitContext: pool.limitsContext, UsualOutput: o.UsualOutput,
			Pages: spec.Pages, PageSize: spec.PageSize, WeightBytes: m.WeightBytes(), PageBytes: room.PageBytes(spec),
		},
		schedule: scheduler.Config{
			Pages: spec.Pages, PageSize: o.PageSize, CacheGroups: cacheGroups,
			StepTokens: o.MaxBatchTokens, StepPrompts: o.PrefillBatch, StepSequences: o.DecodeBatch,
			ReserveTokens: o.ReserveTokens, NoPrefixCache: o.NoPrefixCache || config.Encoder, Encoder: config.Encoder,
		},
		padToken: config.PadToken,
		text:     m.text,
		queue:    &queue{places: share.NewPool(int64(o.MaxQueue)), device: d},
	}
	d.loops = append(d.loops, m.newLoop(e, runner, room.Overlap))
	return e, nil
}

func (m *loaded) newLoop(e *Engine, runner kernels.Runner, overlap bool) *loop {
	o, config := m.options, m.Config()
	l := &loop{
		queue: e.queue, scheduler: scheduler.New(e.schedule), jobs: map[*scheduler.Group]*job{},
		runner: runner, body: m.Forward, head: m.Sample, task: config.Task, labels: len(config.Labels.Names), overlap: overlap,
		endTokens: endTokens{
			raw:  m.text.EndTokens(config.EndTokens, config.Vocabulary, false),
			chat: m.text.EndTokens(config.EndTokens, config.Vocabulary, true),
		},
		stepTokens: o.MaxBatchTokens, queueTimeout: o.QueueTimeout,
	}
	if config.Task == model.Classify {
		l.head, l.tokens = m.ExportLogits, make([]int32, o.MaxBatchTokens)
	}
	return l
}
