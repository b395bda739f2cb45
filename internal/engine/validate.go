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

// Validated is a request that fits the model, with its defaults filled in.
type Validated struct {
	scheduler.Request
	asked Request // as the caller made it

	n           int
	ranked      bool // more choices were asked for than return
	minTokens   int
	ignoreEOS   bool
	seed        int64
	sampling    kernels.Sampling
	topLogprobs int
	streams     bool
	// branchOf has, for each of a classifier's inputs, the branch that scores it.
	branchOf   []int
	rivals     bool
	inputBytes int // to charge for those inputs
	// parts are the groups that have yet to run, one after another. Only a classifier has several.
	parts []scheduler.Request
}

// Validate holds a request to the model's vocabulary, context and pool. An error is an [*Error].
func (e *Engine) Validate(r Request) (*Validated, error) {
	if e.info.Task == model.Classify {
		return e.validateClassification(&r)
	}
	return e.validateGeneration(&r)
}

func (e *Engine) validateGeneration(r *Request) (*Validated, error) {
	if err := e.checkPrompt(r.Prompt); err != nil {
		return nil, err
	}
	n, sampling := max(r.N, 1), r.Sampling()
	sampling.Bias = r.LogitBias
	if sampling.TopK >= e.info.Vocabulary {
		sampling.TopK = 0
	}
	branches, ranked := int(params.Or(r.BestOf, int64(n))), r.Ranks()
	if ranked && e.isGreedy(sampling) { // the candidates would all be equal
		branches = 1
	}
	maxTokens, err := e.outputLimit(r, branches)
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
		asked:       *r,
		parts:       []scheduler.Request{group},
		n:           n,
		ranked:      ranked,
		minTokens:   int(params.Or(r.MinOutputTokens, 0)),
		ignoreEOS:   params.Or(r.IgnoreEOS, false),
		seed:        seed,
		sampling:    sampling,
		topLogprobs: min(r.TopLogprobs, e.info.Vocabulary),
		streams:     r.Stream && !ranked && r.Veto == nil,
	}, nil
}

// checkPrompt looks at the ids too, because a tokenizer can have more tokens than its model.
func (e *Engine) checkPrompt(tokens []int32) error {
	if len(tokens) == 0 {
		return badPrompt("must have at least one token")
	}
	for _, id := range tokens {
		if id < 0 || int(id) >= e.info.Vocabulary {
			return badPrompt("has the token id %d, outside the vocabulary of 0 to %d", id, e.info.Vocabulary-1)
		}
	}
	return nil
}

// isGreedy reports whether only the best token can be sampled. It has at least an equal share of the probability.
func (e *Engine) isGreedy(s kernels.Sampling) bool {
	return s.Temperature < kernels.GreedyBelow || s.TopK == 1 || s.MinP == 1 || s.TopP*float32(e.info.Vocabulary) <= 1
}

// outputLimit holds the prompt and one choice's output to the context, and the whole group to the
// pool. A request with no limit of its own needs room for one token, or for its minimum, and gets
// as many as both allow.
func (e *Engine) outputLimit(r *Request, branches int) (int, error) {
	output := params.Or(r.MaxOutputTokens, max(1, params.Or(r.MinOutputTokens, 0)))
	shape := scheduler.Shape{Prompt: len(r.Prompt), Branches: branches, Output: int(min(output, math.MaxInt32))}
	tooLong := shape.Prompt+shape.Output > e.info.Context
	if tooLong && !e.info.PagesLimitContext {
		return 0, &Error{Code: CodeContextTooLong, Context: e.info.Context, Message: fmt.Sprintf(
			"the prompt's %d tokens and %d of output exceed the context of %d: shorten the prompt, or ask for less output",
			shape.Prompt, output, e.info.Context)}
	}
	err := e.schedule.Fit(shape, e.info.Pages)
	if err == nil && tooLong {
		// It would fit only because a last token needs no page. The advertised context counts that token.
		shape.Output++
		err = e.schedule.Fit(shape, e.info.Pages)
	}
	if err != nil {
		refusal := &Error{Code: CodePagesFull, Fault: PoolTooSmall, Cause: err, Message: fmt.Sprintf(
			"%d × %d output tokens after a prompt of %d can never fit (%v): ask for less", branches, output, shape.Prompt, err)}
		if tooLong {
			refusal.Context = e.info.Context
		}
		return 0, refusal
	}
	if r.MaxOutputTokens == nil {
		shape.Output = e.info.Context - shape.Prompt
		if e.info.UsualOutput > 0 {
			shape.Output = min(shape.Output, max(e.info.UsualOutput, int(output)))
		}
		return e.schedule.LongestOutput(shape), nil
	}
	return shape.Output, nil
}
