package engine

import (
	"cmp"
	"fmt"
	"math"
	"time"

	"github.com/penstock-llm/penstock/kernels"
)

// Options configures an engine. A zero number takes its default.
type Options struct {
	Format kernels.Format
	// Arithmetic holds for a reward model too, if its weights can use it.
	Arithmetic kernels.Arithmetic
	// FP8Cache keeps keys and values in 8 bits.
	FP8Cache bool
	// RandomWeights needs only the folder's config.json: bytes stand in for the tokenizer.
	RandomWeights bool
	NoPrefixCache bool
	// WarmUp has Open run some steps on a device with overlap scheduling, whose first are far slower than the rest.
	WarmUp bool

	KVPages    int // what the device can spare, up to what could be of use
	PageSize   int // 32 tokens
	MaxContext int // the smaller of the model's and what the pool holds
	// UsualOutput ends a reply that has no limit of its own, if the context does not first. Zero is no limit.
	UsualOutput int

	MaxBatchTokens int // tokens in a step: 512, or 8192 on a device with overlap scheduling
	DecodeBatch    int // sequences in a step: 256, or 1024 on a device with overlap scheduling
	PrefillBatch   int // prompts in a step: DecodeBatch
	// ReserveTokens is how much of each choice's output must have pages before a request starts: 256.
	// Longer outputs grow, and preempt younger requests if the pages run out.
	ReserveTokens int

	MaxQueue     int           // requests waiting to start, or to be ranked: 8192
	QueueTimeout time.Duration // for the first of a call's requests to start; zero is no limit
	// StallTimeout is how long one step may take before the device counts as failed. Zero is no limit.
	StallTimeout time.Duration

	// CPUs are those that the device's thread should stay on. Nil is any.
	CPUs []int

	// Rewards are classifiers to load on the same device, for a [ScoreFunc] to use.
	Rewards []RewardOptions

	maxInput int // a reward model's [RewardOptions.MaxInputTokens]
}

// RewardOptions describe a reward model that shares a generator's device and its other options.
type RewardOptions struct {
	Name   string // for errors, which need none if it is the only scorer
	Dir    string
	Format kernels.Format
	// MaxInputTokens is the model's context unless set.
	MaxInputTokens int
}

func (r RewardOptions) title() string {
	if r.Name == "" {
		return "the reward model"
	}
	return fmt.Sprintf("the reward model %q", r.Name)
}

func (r RewardOptions) blame(err error) error { return fmt.Errorf("%s: %w", r.title(), err) }

// forReward gives the options of a reward model's engine.
func (o Options) forReward(r RewardOptions) Options {
	o.Format, o.KVPages, o.MaxContext, o.maxInput = r.Format, 0, 0, r.MaxInputTokens
	o.FP8Cache = false // its pages are few, and close scores decide between replies
	// A request that was worth generating is not then refused. It holds a place in the generator's queue.
	o.MaxQueue, o.QueueTimeout = math.MaxInt32, 0
	o.Rewards = nil
	return o
}

const defaultQueue = 8192

// withDefaults checks the options, and fills in those that don't depend on the model.
func (o Options) withDefaults(device kernels.Device) (Options, error) {
	batchTokens, decodeBatch := 512, 256
	if device.Overlap {
		batchTokens, decodeBatch = 8192, 1024
	}
	for _, option := range []struct {
		name           string
		value          *int
		fallback, most int
	}{
		{"--kv-pages", &o.KVPages, 0, math.MaxInt32 - 1},
		{"--page-size", &o.PageSize, 32, 1 << 12},
		{"--max-context", &o.MaxContext, 0, math.MaxInt32},
		{"--max-batch-tokens", &o.MaxBatchTokens, batchTokens, 1 << 17},
		{"--decode-batch", &o.DecodeBatch, decodeBatch, 1 << 17},
		{"--prefill-batch", &o.PrefillBatch, 0, 1 << 17},
		{"the output to reserve", &o.ReserveTokens, 256, math.MaxInt32},
		{"--max-queue", &o.MaxQueue, defaultQueue, math.MaxInt32},
	} {
		if *option.value < 0 || *option.value > option.most {
			return o, fmt.Errorf("%s must be from 1 to %d, or 0 for the default, not %d", option.name, option.most, *option.value)
		}
		*option.value = cmp.Or(*option.value, option.fallback)
	}
	o.PrefillBatch = cmp.Or(o.PrefillBatch, o.DecodeBatch)
	return o, nil
}
