package engine

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"math"
	"math/rand/v2"
	"slices"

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

// order is a valid request, with its defaults filled in and its numbers narrowed.
type order struct {
	scheduler.Request
	n            int
	ranked       bool // more choices were asked for than return
	minTokens    int
	ignoreEOS    bool
	showSpecial  bool
	chat         bool
	seed         int64
	sampling     kernels.Sampling
	alternatives int
	streams      bool
	// branchOf has, for each of a classifier's inputs, the branch that scores it.
	branchOf []int
	// parts are the groups that have yet to run, one after another. Only a classifier has several.
	parts []scheduler.Request
}

// validate is the one check that every request passes before it queues.
func (l limits) validate(r *Request) (order, *Error) {
	if l.task == model.Classify {
		return l.classification(r)
	}
	var fault *Error
	n, alternatives := number(&fault, "n", r.N), number(&fault, "top_logprobs", &r.TopLogprobs)
	bestOf := number(&fault, "best_of", cmp.Or(r.BestOf, &n))
	if fault = cmp.Or(fault, refusal(params.CheckLengths(r.MinTokens, r.MaxTokens))); fault != nil {
		return order{}, fault
	}
	if bestOf < n {
		return order{}, invalid("best_of", "must be from %d to %d, not %d", n, params.MaxChoices, bestOf)
	}
	seed := params.Or(r.Seed, -1)
	if seed == -1 { // as llama.cpp's clients ask for a random one
		seed = rand.Int64N(1 << 53) // it must survive a JSON client that holds numbers as doubles
	}
	prompt, promptErr := l.prompt(r.Prompt)
	sampling, samplingErr := l.sampling(r)
	if err := cmp.Or(promptErr, samplingErr); err != nil {
		return order{}, err
	}
	branches := int(bestOf)
	if bestOf > n && l.isGreedy(sampling) { // the candidates would all be equal
		branches = 1
	}
	maxTokens, err := l.outputLimit(r, branches)
	if err != nil {
		return order{}, err
	}
	group := scheduler.Request{Prompt: prompt, Branches: branches, MaxTokens: maxTokens, PromptLogprobs: r.PromptLogprobs, Salt: r.salt()}
	return order{
		Request:      group,
		parts:        []scheduler.Request{group},
		n:            int(n),
		ranked:       bestOf > n,
		minTokens:    int(r.MinTokens),
		ignoreEOS:    r.IgnoreEOS,
		showSpecial:  r.ShowSpecial,
		chat:         r.Chat,
		seed:         seed,
		sampling:     sampling,
		alternatives: min(int(alternatives), l.vocabulary),
		streams:      r.Stream && bestOf == n,
	}, nil
}

// number gives a parameter's value or default. If it is out of range, and the first to be, that is noted in fault.
func number[T int64 | float64](fault **Error, name string, value *T) T {
	x, err := params.Number(name, value)
	*fault = cmp.Or(*fault, refusal(err))
	return x
}

func refusal(err error) *Error {
	if fault, ok := errors.AsType[*params.Error](err); ok {
		return invalid(Field(fault.Field), "%s", fault.Message)
	}
	return nil
}

func (l limits) checkID(field Field, id int64) *Error {
	if id < 0 || id >= int64(l.vocabulary) {
		return invalid(field, "has the token id %d, outside the vocabulary of 0 to %d", id, l.vocabulary-1)
	}
	return nil
}

func (l limits) prompt(ids []int64) ([]int32, *Error) {
	if len(ids) == 0 {
		return nil, invalid(FieldPrompt, "must have at least one token")
	}
	tokens := make([]int32, len(ids))
	for i, id := range ids {
		if err := l.checkID(FieldPrompt, id); err != nil {
			return nil, err
		}
		tokens[i] = int32(id)
	}
	return tokens, nil
}

func (l limits) sampling(r *Request) (sampling kernels.Sampling, fault *Error) {
	float := func(name string, value *float64) float32 { return float32(number(&fault, name, value)) }
	sampling = kernels.Sampling{
		RepetitionPenalty: float("repetition_penalty", r.RepetitionPenalty),
		FrequencyPenalty:  float("frequency_penalty", &r.FrequencyPenalty), PresencePenalty: float("presence_penalty", &r.PresencePenalty),
		Temperature: float("temperature", r.Temperature), TopP: float("top_p", r.TopP), MinP: float("min_p", &r.MinP),
	}
	if topK := number(&fault, "top_k", &r.TopK); topK > 0 && topK < int64(l.vocabulary) {
		sampling.TopK = int(topK)
	}
	for _, id := range slices.Sorted(maps.Keys(r.LogitBias)) {
		fault = cmp.Or(fault, l.checkID("logit_bias", id))
		sampling.Bias = append(sampling.Bias, kernels.Bias{Token: int32(id), Value: float("logit_bias", new(r.LogitBias[id]))})
	}
	return sampling, fault
}

// isGreedy reports whether only the best token can be drawn. It has at least an equal share of the probability.
func (l limits) isGreedy(s kernels.Sampling) bool {
	return s.Temperature < kernels.GreedyBelow || s.TopK == 1 || s.MinP == 1 || s.TopP*float32(l.vocabulary) <= 1
}

// outputLimit holds the prompt and one choice's output to the context, and the whole group to the
// pool. A request with no limit of its own needs room for one token, or for its minimum, and gets
// as many as both allow.
func (l limits) outputLimit(r *Request, branches int) (int, *Error) {
	output := params.Or(r.MaxTokens, max(1, r.MinTokens))
	shape := scheduler.Shape{Prompt: len(r.Prompt), Branches: branches, Output: int(min(output, math.MaxInt32))}
	tooLong := shape.Prompt+shape.Output > l.pool.context
	if tooLong && !l.pool.limitsContext {
		return 0, &Error{Code: CodeContextTooLong, Message: fmt.Sprintf(
			"the prompt's %d tokens and %d of output exceed the context of %d: shorten the prompt, or ask for less output%s",
			shape.Prompt, output, l.pool.context, l.pool.contextNote())}
	}
	err := l.schedule.Fit(shape, l.pool.pages)
	if err == nil && tooLong {
		// It would fit only because a last token needs no page. The advertised context counts that token.
		shape.Output++
		err = l.schedule.Fit(shape, l.pool.pages)
	}
	if err != nil {
		message := fmt.Sprintf("%d × %d output tokens after a prompt of %d can never fit (%v): ask for less, or start the server with more --kv-pages",
			branches, output, shape.Prompt, err)
		if tooLong {
			message += l.pool.contextNote()
		}
		return 0, &Error{Code: CodePagesFull, Cause: err, Message: message}
	}
	if r.MaxTokens == nil {
		shape.Output = l.pool.context - shape.Prompt
		if l.usualOutput > 0 {
			shape.Output = min(shape.Output, max(l.usualOutput, int(output)))
		}
		return l.schedule.LongestOutput(shape), nil
	}
	return shape.Output, nil
}

// contextNote ends the refusal of an input that is too long. It is OpenAI's sentence, by which clients
// such as LiteLLM know to turn to a larger model.
func (p poolSize) contextNote() string {
	return fmt.Sprintf(". This model's maximum context length is %d tokens", p.context)
}
