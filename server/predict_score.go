package server

import (
	"cmp"

	"github.com/penstock-llm/penstock/internal/engine"
	"github.com/penstock-llm/penstock/internal/formatter"
	penstockv1 "github.com/penstock-llm/penstock/proto/penstock/v1"
)

// scorePredictor is the [predictor] of a sequence classifier.
type scorePredictor struct{ *predictCall }

func newScorePredictor(c *predictCall, format *penstockv1.Formatter) (_ predictor, err error) {
	if m := c.reader.model; format != nil {
		if c.reader.formatter, err = formatter.New(formatterOf(format).Over(m.format), m.Engine.Tokenizer()); err != nil {
			return nil, invalid("reward_formatter", "is not valid: %.500v", err)
		}
		c.reader.formatter = c.reader.formatter.ForCall(c.reader.limit)
	}
	candidates := 0
	for i, instance := range c.instances {
		if len(instance.GetCandidates()) > engine.MaxChoices {
			return nil, invalid(instanceField(i)+".candidates", "%s", tooMany(engine.MaxChoices))
		}
		candidates += len(instance.GetCandidates())
	}
	if candidates > maxInputs {
		return nil, invalid("instances", "have more than %d candidates in all; send fewer at a time", maxInputs)
	}
	return scorePredictor{c}, nil
}

func (p scorePredictor) request(index int, in input) (r engine.Request, err error) {
	prediction, candidates := p.predictions[index], p.instances[index].GetCandidates()
	if len(candidates) == 0 {
		r.Prompt, err = p.read(index, in)
		return r, err
	}
	source := in.source()
	if source == nil {
		return r, invalid(instanceField(index)+".candidates", "must reply to text or a conversation, not to input_ids")
	}
	inputs, err := p.reader.formatter.Reward(*source, candidates, min(p.reader.budget, p.reader.model.info.Context))
	for _, input := range inputs {
		candidate := &penstockv1.Candidate{}
		if p.details {
			candidate.RewardInput = &input.Text
		}
		r.Inputs, prediction.Candidates = append(r.Inputs, input.IDs), append(prediction.Candidates, candidate)
	}
	return r, cmp.Or(p.reader.blame(err, instanceField(index)), p.reader.count(inputs...))
}

// deliver gets a request's scores and its summary together.
func (p scorePredictor) deliver(index int, events []engine.Event) error {
	prediction, scores := p.predictions[index], events[0].Scores
	prediction.InputTokens = int32(events[1].Summary.PromptTokens)
	for i, candidate := range prediction.GetCandidates() {
		candidate.Reward = &scores[i].Value
	}
	if len(prediction.GetCandidates()) == 0 {
		prediction.Score = &scores[0].Value
		for _, logit := range scores[0].Logits {
			prediction.Logits = append(prediction.Logits, float64(logit))
		}
	}
	if p.send == nil {
		return nil
	}
	return cancelled(p.send(&penstockv1.GenerateResponse{Index: int32(index), Prediction: prediction}))
}
