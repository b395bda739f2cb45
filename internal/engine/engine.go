// Package engine turns requests into a model's replies or scores. Callers validate and queue requests on
// their own goroutines; one goroutine owns the device, and never waits for a caller.
package engine

import (
	"github.com/penstock-llm/penstock/internal/model"
	"github.com/penstock-llm/penstock/internal/text/processor"
	"github.com/penstock-llm/penstock/internal/text/reasoning"
	"github.com/penstock-llm/penstock/internal/text/tokenizer"
	"github.com/penstock-llm/penstock/scheduler"
)

// Engine serves one model. It is safe for concurrent use.
type Engine struct {
	info     Info
	schedule scheduler.Config
	padToken int32 // a classifier's, or -1
	text     *processor.Processor
	queue    *queue
	rewards  []*Engine
}

// Info describes what an engine serves.
type Info struct {
	Architecture      string
	Task              model.Task
	Encoder           bool // it reads each input whole, and has no pages
	Device            string
	DeviceDescription string
	Profile           string // of quantization: "none", "int8", "fp8", "int4" or "mxfp4"
	Activations       string // the products' arithmetic: "auto", "bf16", "int8" or "fp8"
	KVType            string // "f16", "fp8", or an encoder's "none"
	Reasoning         reasoning.Format
	Vocabulary        int
	Labels            model.Labels // empty unless the task is Classify
	Context           int          // the most tokens in a prompt and one choice's output together
	PagesLimitContext bool         // more pages would allow a longer context
	UsualOutput       int          // see [Options.UsualOutput]
	Pages, PageSize   int
	WeightBytes       int64
	PageBytes         int64
}

// Info does not change.
func (e *Engine) Info() Info { return e.info }

// Processor has the model's tokenizer and chat template, which load beside its weights.
func (e *Engine) Processor() *processor.Processor { return e.text }

// Tokenizer is the model's.
func (e *Engine) Tokenizer() *tokenizer.Tokenizer { return e.text.Tokenizer }

// Rewards are the engines of the reward models that share the device, in the order of [Options.Rewards].
func (e *Engine) Rewards() []*Engine { return e.rewards }

// Stats are the scheduler's, except that Waiting includes the preempted, and Running those that are Scoring.
type Stats struct {
	scheduler.Stats
	Scoring int // requests whose replies wait for their rewards
}

// Stats is cheap, and never waits for the device. It covers every request whose
// summary has been sent, except that its losers' pages, or with overlap scheduling any of its pages, may be freed a step later.
func (e *Engine) Stats() Stats {
	state := e.queue.stats()
	if e.info.Task == model.Classify { // its samples only mark rows
		state.GeneratedTokens = 0
	}
	return state
}

// OnStep has observe told the size of each later step, once it has run. observe must not block.
func (e *Engine) OnStep(observe func(tokens int)) { e.queue.onStep.Store(&observe) }

// Err is nil unless the device has failed, after which the engine refuses every request.
func (e *Engine) Err() error { return e.queue.err() }

// Close ends unfinished requests with NOT_READY, the reward model's too, and returns
// once the device is idle.
func (e *Engine) Close() {
	e.queue.close()
	<-e.queue.device.stopped
}
