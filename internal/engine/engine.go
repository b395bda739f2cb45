// Package engine turns requests into replies on one model. Callers validate and queue requests on
// their own goroutines; one goroutine owns the device, and never waits for a caller.
package engine

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"sync"

	"github.com/penstock-llm/penstock/internal/model"
	"github.com/penstock-llm/penstock/internal/prompt"
	"github.com/penstock-llm/penstock/internal/tokenizer"
	"github.com/penstock-llm/penstock/kernels"
	"github.com/penstock-llm/penstock/scheduler"
)

// Engine serves one model. It is safe for concurrent use.
type Engine struct {
	info    Info
	limits  limits
	text    text
	queue   *queue
	stopped chan struct{}
}

// Info describes what an engine serves.
type Info struct {
	Architecture      string
	Device            string
	DeviceDescription string
	Profile           string // of quantization: "none" or "int8"
	Vocabulary        int
	Context           int // the most tokens in a prompt and one choice's output together
	Pages, PageSize   int
	WeightBytes       int64
	PageBytes         int64
}

// Stats is an engine's state and what it has done. It includes every request whose summary has been
// sent, except that a device that runs ahead may free such a request's pages one step later.
type Stats struct {
	Running int
	Waiting int // to start, or to resume after preemption

	PagesUsed     int // held by requests
	PagesCached   int // held only by the prefix cache
	PagesCapacity int

	PrefillTokens   int64 // computed, those recomputed after preemption included
	CachedTokens    int64
	GeneratedTokens int64
	Preemptions     int64
}

// Open loads the model in a Hugging Face folder and starts serving it. The caller closes the
// backend after the engine.
func Open(backend kernels.Backend, dir string, o Options) (*Engine, error) {
	o, err := o.withDefaults(backend.Device())
	if err != nil {
		return nil, err
	}
	var (
		loading sync.WaitGroup
		text    text
		textErr error
	)
	loading.Go(func() { text, textErr = loadText(dir, o.RandomWeights) })
	m, err := model.Load(backend, dir, model.Options{Format: o.Format, RandomWeights: o.RandomWeights, MaxRows: o.MaxBatchTokens})
	loading.Wait()
	if err := cmp.Or(err, textErr); err != nil {
		return nil, err
	}

	device, config, spec := backend.Device(), m.Config(), m.RunnerSpec()
	spec.PageSize = o.PageSize
	pool, err := o.sizePool(config.Context, spec.PageBytes(), device)
	if err != nil {
		return nil, err
	}
	spec.Pages = pool.pages
	runner, err := backend.NewRunner(spec)
	if err != nil {
		return nil, fmt.Errorf("allocating %d KV cache pages of %d tokens: %w", spec.Pages, spec.PageSize, err)
	}

	e := &Engine{
		info: Info{
			Architecture: config.Architecture, Device: device.Name, DeviceDescription: device.Description,
			Profile: profileName(o.Format), Vocabulary: config.Vocabulary, Context: pool.context,
			Pages: spec.Pages, PageSize: spec.PageSize, WeightBytes: m.WeightBytes(), PageBytes: spec.PageBytes(),
		},
		limits: limits{vocabulary: config.Vocabulary, pool: pool, schedule: scheduler.Config{
			Pages: spec.Pages, PageSize: spec.PageSize,
			StepTokens: o.MaxBatchTokens, StepPrompts: o.PrefillBatch, StepSequences: o.DecodeBatch,
			ReserveTokens: o.ReserveTokens, NoPrefixCache: o.NoPrefixCache,
		}},
		text:    text,
		queue:   newQueue(o.MaxQueue),
		stopped: make(chan struct{}),
	}
	l := &loop{
		queue: e.queue, scheduler: scheduler.New(e.limits.schedule), jobs: map[*scheduler.Group]*job{},
		runner: runner, forward: m.Forward, runsAhead: device.RunsAhead,
		endTokens:    text.endTokens(config.EndTokens, config.Vocabulary),
		queueTimeout: o.QueueTimeout, onStep: o.OnStep,
	}
	go func() {
		defer close(e.stopped)
		l.run()
	}()
	return e, nil
}

func profileName(format kernels.Format) string {
	if format == kernels.Int8 {
		return "int8"
	}
	return "none"
}

// Info does not change.
func (e *Engine) Info() Info { return e.info }

// Tokenizer is the model's.
func (e *Engine) Tokenizer() *tokenizer.Tokenizer { return e.text.tokenizer }

// Stats is cheap, and never waits for the device.
func (e *Engine) Stats() Stats {
	state, waiting := e.queue.snapshot()
	return Stats{
		Running: state.Running, Waiting: waiting + state.Preempted,
		PagesUsed: state.PagesUsed, PagesCached: state.PagesCached, PagesCapacity: e.info.Pages,
		PrefillTokens: state.PrefillTokens, CachedTokens: state.CachedTokens,
		GeneratedTokens: state.GeneratedTokens, Preemptions: state.Preemptions,
	}
}

// Err is nil unless the device has failed, after which the engine refuses every request.
func (e *Engine) Err() error { return e.queue.err() }

// Close ends unfinished requests with NOT_READY, and returns once the device is idle.
func (e *Engine) Close() {
	e.queue.close()
	<-e.stopped
}

// TemplateErr says why the model's chat template can't be used. It is nil if it can, and
// [prompt.ErrNoTemplate] if there is none.
func (e *Engine) TemplateErr() error { return e.text.templateErr }

// ChatPrompt renders a conversation with the model's template, and tokenizes it.
func (e *Engine) ChatPrompt(messages []prompt.Message, o prompt.RenderOptions) ([]int32, error) {
	const field Field = "messages"
	switch err := e.text.templateErr; {
	case len(messages) == 0:
		return nil, invalid(field, "must not be empty")
	case errors.Is(err, prompt.ErrNoTemplate):
		return nil, invalid(field, "need a chat template, and this model has none: send a plain prompt instead")
	case err != nil:
		return nil, invalid(field, "need a chat template, and this model's is unusable: %v", err)
	}
	rendered, err := e.text.template.Render(messages, o)
	if err != nil {
		return nil, invalid(field, "were refused by the model's chat template: %v", err)
	}
	tokens, err := e.text.tokenizer.Encode(rendered, tokenizer.EncodeOptions{})
	if err != nil {
		return nil, invalid(field, "could not be tokenized: %v", err)
	}
	return tokens, nil
}

// text is what a model's folder says about text.
type text struct {
	tokenizer *tokenizer.Tokenizer
	template  *prompt.Template
	// templateErr fails only chat requests, since the model can serve the others.
	templateErr error
}

func loadText(dir string, standIn bool) (text, error) {
	if standIn {
		return text{tokenizer: tokenizer.Bytes(), template: prompt.Plain()}, nil
	}
	t, err := tokenizer.Load(dir)
	if err != nil {
		return text{}, err
	}
	template, err := prompt.LoadTemplate(dir, t.SpecialTokens())
	return text{tokenizer: t, template: template, templateErr: err}, nil
}

// endTokens adds the tokenizer's EOS to those that the model declares.
func (t text) endTokens(declared []int32, vocabulary int) []int32 {
	tokens := slices.Clone(declared)
	if eos, ok := t.tokenizer.EOS(); ok && !slices.Contains(tokens, eos) {
		tokens = append(tokens, eos)
	}
	return slices.DeleteFunc(tokens, func(id int32) bool { return id < 0 || int(id) >= vocabulary })
}
