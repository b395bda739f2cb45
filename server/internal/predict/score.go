package predict

import (
	"context"

	"github.com/penstock-llm/penstock/internal/engine"
	"github.com/penstock-llm/penstock/internal/model"
	"github.com/penstock-llm/penstock/internal/params"
	"github.com/penstock-llm/penstock/internal/text/formatter"
	penstockv1 "github.com/penstock-llm/penstock/proto/penstock/v1"
	"github.com/penstock-llm/penstock/server/internal/call"
	"github.com/penstock-llm/penstock/server/internal/serving"
	"github.com/penstock-llm/penstock/server/internal/wire"
)

// scoreSink is the [serving.Sink] for a sequence classifier.
type scoreSink struct {
	*reply
	labels model.Labels
	label  *int // nil if the predictions have no score
}

// newScoreSink reads the fields that are only for a classifier.
func newScoreSink(ctx context.Context, r *reply, m *serving.Model, message *penstockv1.PredictRequest) (_ serving.Sink, err error) {
	if format := message.GetRewardFormatter(); format != nil {
		if r.request.Formatter, err = newFormatter(ctx, m, format); err != nil {
			return nil, err
		}
	}
	r.request.Reading = formatter.Reading(message.GetRewardInput())
	if err := r.request.Reading.Check(); err != nil {
		return nil, wire.Invalid("reward_input", "%v", err)
	}
	candidates, err := countCandidates(r.request.Inputs)
	if err != nil {
		return nil, err
	}
	p := scoreSink{r, m.Info.Labels, m.Label}
	if name := message.GetRewardLabel(); name != "" || p.label == nil && candidates > 0 {
		label, err := p.labels.Choose(name)
		if err != nil {
			return nil, wire.Invalid("reward_label", "%v", err)
		}
		p.label = &label
	}
	return p, nil
}

// newFormatter works in a slot, since long templates take long to search for the tokenizer's added tokens.
func newFormatter(ctx context.Context, m *serving.Model, format *penstockv1.Formatter) (f *formatter.Formatter, err error) {
	err = call.From(ctx).Do(ctx, func(ctx context.Context) (err error) {
		if f, err = m.Encoder.NewFormatter(ctx, formatterOf(format).Over(m.Format)); err != nil {
			return wire.Invalid("reward_formatter", "is not valid: %.500v", err)
		}
		return nil
	})
	return f, err
}

// countCandidates refuses too many, and those that have no text to reply to.
func countCandidates(inputs []serving.Input) (count int, _ error) {
	for i, in := range inputs {
		switch {
		case len(in.Candidates) > params.MaxChoices:
			return 0, wire.Invalid(instanceField(i)+".candidates", "%s", wire.TooMany(params.MaxChoices))
		case len(in.Candidates) > 0 && len(in.IDs) > 0:
			return 0, wire.Invalid(instanceField(i)+".candidates", "must reply to text or a conversation, not to input_ids")
		}
		count += len(in.Candidates)
	}
	if count > wire.MaxInputs {
		return 0, wire.Invalid("instances", "have more than %d candidates in all; send fewer at a time", wire.MaxInputs)
	}
	return count, nil
}

// Deliver gets a request's scores and its summary together.
func (p scoreSink) Deliver(index int, events []engine.Event) error {
	prediction, logits := p.predictions[index], events[0].Logits
	prediction.InputTokens = int32(events[1].Summary.PromptTokens)
	for i, candidate := range prediction.GetCandidates() {
		candidate.Reward = &p.labels.Values(logits[i])[*p.label]
	}
	if len(prediction.GetCandidates()) == 0 {
		p.describe(prediction, logits[0])
	}
	if p.send == nil {
		return nil
	}
	return p.stream(index, "", prediction)
}

func (p scoreSink) describe(prediction *penstockv1.Prediction, logits []float32) {
	values := p.labels.Values(logits)
	if p.label != nil {
		prediction.Score = &values[*p.label]
	} else {
		prediction.Shorthand = false // there is no one number to answer with
	}
	for _, logit := range logits {
		prediction.Logits = append(prediction.Logits, float64(logit))
	}
	if len(values) > 1 {
		prediction.Labels = make(map[string]float64, len(values))
		for i, name := range p.labels.Names {
			prediction.Labels[name] = values[i]
		}
	}
}
