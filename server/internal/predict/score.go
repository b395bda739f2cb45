package predict

import (
	"cmp"

	"github.com/penstock-llm/penstock/internal/engine"
	"github.com/penstock-llm/penstock/internal/model"
	"github.com/penstock-llm/penstock/internal/params"
	penstockv1 "github.com/penstock-llm/penstock/proto/penstock/v1"
	"github.com/penstock-llm/penstock/server/internal/call"
	"github.com/penstock-llm/penstock/server/internal/serving"
	"github.com/penstock-llm/penstock/server/internal/wire"
)

// scorePredictor is the [predictor] of a sequence classifier.
type scorePredictor struct {
	*predictCall
	labels model.Labels
	label  *int // nil if the predictions have no score
}

func newScorePredictor(c *predictCall, request *penstockv1.PredictRequest) (_ predictor, err error) {
	m := c.reader.Model
	if format := request.GetRewardFormatter(); format != nil {
		if c.reader.Formatter, err = m.Engine.NewFormatter(formatterOf(format).Over(m.Format)); err != nil {
			return nil, wire.Invalid("reward_formatter", "is not valid: %.500v", err)
		}
		c.reader.Formatter = c.reader.Formatter.ForCall(c.reader.Limit)
	}
	candidates := 0
	for i, instance := range c.instances {
		if len(instance.GetCandidates()) > params.MaxChoices {
			return nil, wire.Invalid(instanceField(i)+".candidates", "%s", wire.TooMany(params.MaxChoices))
		}
		candidates += len(instance.GetCandidates())
	}
	if candidates > wire.MaxInputs {
		return nil, wire.Invalid("instances", "have more than %d candidates in all; send fewer at a time", wire.MaxInputs)
	}
	p := scorePredictor{c, m.Info.Labels, m.Label}
	if name := request.GetRewardLabel(); name != "" || p.label == nil && candidates > 0 {
		label, err := p.labels.Choose(name)
		if err != nil {
			return nil, wire.Invalid("reward_label", "%v", err)
		}
		p.label = &label
	}
	return p, nil
}

func (p scorePredictor) request(index int, in serving.Input) (r engine.Request, err error) {
	prediction, candidates := p.predictions[index], p.instances[index].GetCandidates()
	r.CacheSalt = p.settings.CacheSalt
	if len(candidates) == 0 {
		r.Prompt, err = p.read(index, in)
		return r, err
	}
	source := in.Source()
	if source == nil {
		return r, wire.Invalid(instanceField(index)+".candidates", "must reply to text or a conversation, not to input_ids")
	}
	inputs, err := p.reader.Formatter.Reward(*source, candidates, min(p.reader.Budget, p.reader.Model.Info.Context))
	for _, input := range inputs {
		candidate := &penstockv1.Candidate{PartlyRead: partlyRead(input.Partial)}
		if p.details {
			candidate.RewardInput = &input.Text
		}
		r.Inputs, prediction.Candidates = append(r.Inputs, input.IDs), append(prediction.Candidates, candidate)
	}
	return r, cmp.Or(p.reader.Blame(err, instanceField(index)), p.reader.Count(inputs...))
}

// Deliver gets a request's scores and its summary together.
func (p scorePredictor) Deliver(index int, events []engine.Event) error {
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
	return call.Cancelled(p.send(&penstockv1.GenerateResponse{Index: int32(index), Prediction: prediction, Version: p.reader.Model.Version}))
}

func (p scorePredictor) describe(prediction *penstockv1.Prediction, logits []float32) {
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

// partlyRead is left out of a reply unless it is true.
func partlyRead(partial bool) *bool {
	if !partial {
		return nil
	}
	return &partial
}
