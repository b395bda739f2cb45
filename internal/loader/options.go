package loader

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"time"

	"github.com/penstock-llm/penstock/internal/engine"
	"github.com/penstock-llm/penstock/internal/submission"
	"github.com/penstock-llm/penstock/internal/weights/store"
	"github.com/penstock-llm/penstock/kernels"
)

// Options say what to load, and how. Each is the flag of `penstock serve` that has the same name,
// by which errors call it, and a zero value takes that flag's default.
type Options struct {
	// Model is a folder, a hub name or an s3:// address.
	Model string
	// Submission is the path of a YAML or JSON file, which the other options override.
	Submission string

	Device      string // auto, cpu, cuda, cuda:N, cuda:N,M or cuda:all
	Threads     int
	Quantize    string // none, int8, fp8 or int4
	Activations kernels.Arithmetic
	FP8Cache    bool // --kv-dtype fp8

	RewardModel, RewardQuantize, RewardLabel string
	RewardURL, RewardAPIKey                  string

	KVPages, PageSize, MaxContext                       int
	MaxBatchTokens, PrefillBatch, DecodeBatch, MaxQueue int
	// A negative timeout is no limit.
	QueueTimeout, StallTimeout, RewardTimeout time.Duration

	NoGenerationConfig bool // --generation-config none
	NoTune             bool // --tune off
	NoPrefixCache      bool
	// NoWarmUp leaves a GPU's slow first steps to the first requests.
	NoWarmUp bool
	// RandomWeights is for benchmarks, and only then may NoSelfTest be set.
	RandomWeights, NoSelfTest bool

	// Progress is told of downloads, tuning and the choice of device. Nil is silence.
	Progress io.Writer

	settings *submission.Submission // see [Settle]
	fallback store.Fallback
}

// Settle overrides s with the options, and returns options with which [Load] uses s and reads no file.
// It lets a command see a submission before loading, though a pipe can be read only once.
func Settle(o Options, s *submission.Submission, fallback store.Fallback) (Options, error) {
	s.Model = cmp.Or(o.Model, s.Model)
	if err := o.replaceScorers(s); err != nil {
		return o, err
	}
	s.RewardLabel = cmp.Or(submission.Literal(o.RewardLabel), s.RewardLabel)
	s.Quantize = cmp.Or(submission.Profile(o.Quantize), s.Quantize)
	s.RewardQuantize = cmp.Or(submission.Profile(o.RewardQuantize), s.RewardQuantize)
	o.settings, o.fallback = s, fallback

	switch {
	case s.Model == "" && o.Submission == "":
		return o, errors.New("no model is named: give a model or a submission")
	case s.Model == "":
		return o, fmt.Errorf("%s names no model: add the key model, or give MODEL on the command line", o.Submission)
	case s.Quantize.Validate() != nil:
		return o, fmt.Errorf("--quantize %w", s.Quantize.Validate())
	case s.RewardQuantize.Validate() != nil:
		return o, fmt.Errorf("--reward-quantize %w", s.RewardQuantize.Validate())
	case o.RewardModel != "" && o.RewardURL != "":
		return o, errors.New("--reward-model and --reward-url can't be used together")
	case o.RewardQuantize != "" && s.RewardModel == "":
		return o, errors.New("--reward-quantize needs --reward-model")
	case o.NoSelfTest && !o.RandomWeights:
		return o, errors.New("--no-self-test: only with --random-weights, since a wrong kernel would spoil real replies")
	}
	return o, nil
}

// replaceScorers puts --reward-model or --reward-url in place of the submission's, unless that would drop a veto.
func (o Options) replaceScorers(s *submission.Submission) error {
	if o.RewardModel == "" && o.RewardURL == "" {
		if len(s.Rewards) > 0 && (o.RewardLabel != "" || o.RewardQuantize != "") {
			return fmt.Errorf("--reward-label and --reward-quantize can't go with the rewards in %s: write label or quantize in the list's entry", o.Submission)
		}
		return nil
	}
	for _, r := range s.SharedScorers() {
		if r.Vetoes() {
			return fmt.Errorf("--reward-model or --reward-url (or its variable) would replace the rewards in %s, and drop the veto of %s: "+
				"remove the flag, and add its scorer to the list", o.Submission, r.Name)
		}
	}
	s.RewardModel, s.RewardURL, s.Rewards = o.RewardModel, o.RewardURL, nil
	return nil
}

// settled reads the submission, unless a command has.
func (o Options) settled() (_ Options, err error) {
	if o.settings != nil {
		return o, nil
	}
	s := &submission.Submission{}
	if o.Submission != "" {
		if s, err = submission.Read(o.Submission); err != nil {
			return o, err
		}
	}
	return Settle(o, s, store.Always)
}

func (o Options) forEngine() engine.Options {
	return engine.Options{
		Format: o.settings.Quantize.Format(), Arithmetic: o.Activations, FP8Cache: o.FP8Cache,
		RandomWeights: o.RandomWeights, NoPrefixCache: o.NoPrefixCache, WarmUp: !o.NoWarmUp,
		KVPages: o.KVPages, PageSize: o.PageSize, MaxContext: o.MaxContext,
		MaxBatchTokens: o.MaxBatchTokens, PrefillBatch: o.PrefillBatch, DecodeBatch: o.DecodeBatch, MaxQueue: o.MaxQueue,
		QueueTimeout: limit(o.QueueTimeout, 2*time.Minute), StallTimeout: limit(o.StallTimeout, 2*time.Minute),
	}
}

// limit converts a timeout to the engine's form, in which zero is no limit.
func limit(timeout, byDefault time.Duration) time.Duration { return max(cmp.Or(timeout, byDefault), 0) }
