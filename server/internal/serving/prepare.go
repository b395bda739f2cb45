package serving

import (
	"context"
	"errors"
	"maps"
	"slices"

	"github.com/penstock-llm/penstock/internal/engine"
	"github.com/penstock-llm/penstock/internal/frontend"
	"github.com/penstock-llm/penstock/internal/params"
	"github.com/penstock-llm/penstock/kernels"
	"github.com/penstock-llm/penstock/server/internal/call"
	"github.com/penstock-llm/penstock/server/internal/wire"
)

// prepare checks the parameters once, and reads the inputs. It leaves the call without a slot.
func (m *Model) prepare(ctx context.Context, r *Request) (prompts []Prompt, validated []*engine.Validated, _ error) {
	if len(m.Variants) > 0 {
		return nil, nil, errors.New("no variant was chosen for the request")
	}
	common, err := m.settle(r)
	if err != nil {
		return nil, nil, err
	}
	common.CacheSalt = call.From(ctx).Salt(common.CacheSalt)
	err = call.From(ctx).Do(ctx, func(ctx context.Context) (err error) {
		prompts, validated, err = m.readAll(ctx, r, common)
		return err
	})
	return prompts, validated, err
}

// readAll validates each input as soon as it is read. Templates can multiply a body's size, so nothing
// is read after an input that can't fit.
func (m *Model) readAll(ctx context.Context, r *Request, common engine.Request) (_ []Prompt, _ []*engine.Validated, err error) {
	reader, judge := m.newReader(r, m.Encoder.Limit), m.Blend.ForCall(frontend.View{Details: r.ShowsScores, Admin: call.From(ctx).IsAdmin()})
	prompts, validated := make([]Prompt, len(r.Inputs)), make([]*engine.Validated, len(r.Inputs))
	for i, in := range r.Inputs {
		if prompts[i], err = reader.read(ctx, in); err != nil {
			return nil, nil, err
		}
		if validated[i], err = m.Engine.Validate(m.withPrompt(common, judge, in, prompts[i])); err != nil {
			return nil, nil, explainRefusal(err, in.Field, len(r.Inputs) > 1)
		}
	}
	return prompts, validated, nil
}

// settle checks the parameters, and gives what they ask of the engine for every input.
func (m *Model) settle(r *Request) (engine.Request, error) {
	if m.Classifies() {
		g, err := r.ForClassifier().Settle(m.Defaults)
		return engine.Request{Generation: g}, err
	}
	g, err := r.Settle(m.Defaults)
	if err != nil {
		return engine.Request{}, err
	}
	bias, err := m.logitBias(r)
	return engine.Request{
		Generation: g, N: r.ChoicesPerPrompt(), LogitBias: bias,
		TopLogprobs: r.topLogprobs(), PromptLogprobs: r.PromptLogprobs,
		Stream: wire.IsTrue(r.Stream), ShowSpecial: !params.Or(r.SkipSpecialTokens, true),
	}, err
}

func (m *Model) logitBias(r *Request) (list []kernels.Bias, _ error) {
	for _, id := range slices.Sorted(maps.Keys(r.LogitBias)) {
		if id < 0 || id >= int64(m.Info.Vocabulary) {
			return nil, wire.Invalid(r.FieldName("logit_bias"), "has the token id %d, outside the vocabulary of 0 to %d", id, m.Info.Vocabulary-1)
		}
		list = append(list, kernels.Bias{Token: int32(id), Value: float32(r.LogitBias[id])})
	}
	return list, nil
}

// withPrompt adds one input to what all of a request's have in common.
func (m *Model) withPrompt(r engine.Request, judge *frontend.Judge, in Input, p Prompt) engine.Request {
	r.Prompt = p.IDs
	if p.Second > 0 {
		r.Prompt, r.Inputs, r.Seconds = nil, [][]int32{p.IDs}, []int{p.Second}
	}
	for _, candidate := range p.Candidates {
		r.Inputs, r.Seconds = append(r.Inputs, candidate.IDs), append(r.Seconds, candidate.Second)
	}
	switch {
	case m.Classifies():
		return r
	case in.Chat != nil:
		r.Chat, r.TurnStarts = true, m.Encoder.Template.TurnStarts()
	case in.Conversation != nil:
		r.TurnStarts = m.formatter.TurnStarts(*in.Conversation)
	}
	source, replyStart := in.source()
	judge.Attach(&r, source, replyStart)
	return r
}

// explainRefusal words the engine's refusal of an input. Among several, it says which one does not fit.
func explainRefusal(err error, field string, several bool) error {
	err = frontend.Explain(err, field)
	if e, ok := errors.AsType[*frontend.Error](err); ok && several && e.Field == "" {
		e.Field, e.Message = field, "does not fit: "+e.Message
	}
	return err
}
