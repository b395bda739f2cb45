package engine

import (
	"fmt"
	"math"
	"math/rand/v2"

	"github.com/penstock-llm/penstock/internal/model"
	"github.com/penstock-llm/penstock/internal/params"
	"github.com/penstock-llm/penstock/kernels"
	"github.com/penstock-llm/penstock/scheduler"
)

// limits is what a request is checked against.
type limits struct {
	padToken    int32 // a classifier's, or -1
	vocabulary  int
	task        model.Task
	usualOutput int // see [Options.UsualOutput]
	pool        poolSize
	schedule    scheduler.Config
}

// Validated is a request that fits the model, with its defaults filled in.
type Validated struct {
	scheduler.Request
	n           int
	ranked      bool // more choices were asked for than return
	score       ScoreFunc
	minTokens   int
	ignoreEOS   bool
	stopWords   []string
	turnStarts  []string
	showSpecial bool
	chat        bool
	seed        int64
	sampling    kernels.Sampling
	topLogprobs int
	streams     bool
	// branchOf has, for each of a classifier's inputs, the branch that scores it.
	branchOf []int
	// parts are the groups that have yet to run, one after another. Only a classifier has several.
	parts []scheduler.Request
}

// Validate holds a request to the model's vocabulary, context and pool. An error is an [*Error].
func (e *Engine) Validate(r Request) (*Validated, error) {
	if e.limits.task == model.Classify {
		return e.limits.classification(&r)
	}
	return e.limits.generation(&r)
}

func (l limits) generation(r *Request) (*Validated, error) {
	if err := l.checkPrompt(r.Prompt); err != nil {
		return nil, err
	}
	n, sampling := max(r.N, 1), l.sampling(r)
	branches := int(params.Or(r.BestOf, int64(n)))
	ranked := branches > n
	if ranked && l.isGreedy(sampling) { // the candidates would all be equal
		branches = 1
	}
	maxTokens, err := l.outputLimit(r, branches)
	if err != nil {
		return nil, err
	}
	seed := params.Or(r.Seed, -1)
	if seed == -1 { // as llama.cpp's clients ask for a random one
		seed = rand.Int64N(1 << 53) // it must survive a JSON client that holds numbers as doubles
	}
	group := scheduler.Request{Prompt: r.Prompt, Branches: branches, MaxTokens: maxTokens, PromptLogprobs: r.PromptLogprobs, Salt: r.salt()}
	return &Validated{
		Request:     group,
		parts:       []scheduler.Request{group},
		n:           n,
		ranked:      ranked,
		score:       r.Score,
		minTokens:   int(params.Or(r.MinOutputTokens, 0)),
		ignoreEOS:   params.Or(r.IgnoreEOS, false),
		stopWords:   r.StoppingWords,
		turnStarts:  r.TurnStarts,
		showSpecial: r.ShowSpecial,
		chat:        r.Chat,
		seed:        seed,
		sampling:    sampling,
		topLogprobs: min(r.TopLogprobs, l.vocabulary),
		streams:     r.Stream && !ranked,
	}, nil
}

// checkPrompt looks at the ids too, because a tokenizer can have more tokens than its model.
func (l limits) checkPrompt(tokens []int32) error {
	if len(tokens) == 0 {
		return badPrompt("must have at least one token")
	}
	for _, id := range tokens {
		if id < 0 || int(id) >= l.vocabulary {
			return badPrompt("has the token id %d, outside the vocabulary of 0 to %d", id, l.vocabulary-1)
		}
	}
	return nil
}

func (l limits) sampling(r *Request) kernels.Sampling {
	s := r.Sampling()
	s.Bias = r.LogitBias
	if s.TopK >= l.vocabulary {
		s.TopK = 0
	}
	return s
}

// isGreedy reports whether only the best token can be sampled. It has at least an equal share of the probability.
func (l limits) isGreedy(s kernels.Sampling) bool {
	return s.Temperature < kernels.GreedyBelow || s.TopK == 1 || s.MinP == 1 || s.TopP*float32(l.vocabulary) <= 1
}

// outputLimit holds the prompt and one choice's output to the context, and the whole group to the
// pool. A request with no limit of its own needs room for one token, or for its minimum, and gets
// as many as both allow.
func (l limits) outputLimit(r *Request, branches int) (int, error) {
	output := params.Or(r.MaxOutputTokens, max(1, params.Or(r.MinOutputTokens, 0)))
	shape := scheduler.Shape{Prompt: len(r.Prompt), Branches: branches, Output: int(min(output, math.MaxInt32))}
	tooLong := shape.Prompt+shape.Output > l.pool.context
	if tooLong && !l.pool.limitsContext {
		return 0, &Error{Code: CodeContextTooLong, Context: l.pool.context, Message: fmt.Sprintf(
			"the prompt's %d tokens and %d of output exceed the context of %d: shorten the prompt, or ask for less output",
			shape.Prompt, output, l.pool.context)}
	}
	err := l.schedule.Fit(shape, l.pool.pages)
	if err == nil && tooLong {
		// It would fit only because a last token needs no page. The advertised context counts that token.
		shape.Output++
		err = l.schedule.Fit(shape, l.pool.pages)
	}
	if err != nil {
		refusal := &Error{Code: CodePagesFull, Fault: PoolTooSmall, Cause: err, Message: fmt.Sprintf(
			"%d × %d output tokens after a prompt of %d can never fit (%v): ask for less", branches, output, shape.Prompt, err)}
		if tooLong {
			refusal.Context = l.pool.context
		}
		return 0, refusal
	}
	if r.MaxOutputTokens == nil {
		shape.Output = l.pool.context - shape.Prompt
		if l.usualOutput > 0 {
			shape.Output = min(shape.Output, max(l.usualOutput, int(output)))
		}
		return l.schedule.LongestOutput(shape), nil
	}
	return shape.Output, nil
}
