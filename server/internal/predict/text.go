package predict

import (
	"strings"

	"github.com/penstock-llm/penstock/internal/engine"
	penstockv1 "github.com/penstock-llm/penstock/proto/penstock/v1"
	"github.com/penstock-llm/penstock/server/internal/call"
	"github.com/penstock-llm/penstock/server/internal/serving"
	"github.com/penstock-llm/penstock/server/internal/wire"
)

// textPredictor is the [predictor] of a model that generates text.
type textPredictor struct {
	*predictCall
	texts []strings.Builder
}

func newTextPredictor(c *predictCall, request *penstockv1.PredictRequest) (predictor, error) {
	const needsClassifier = "is for a sequence classifier, and this model generates text"
	for i, instance := range c.instances {
		if len(instance.GetCandidates()) > 0 {
			return nil, wire.Invalid(instanceField(i)+".candidates", needsClassifier)
		}
	}
	if request.GetRewardFormatter() != nil {
		return nil, wire.Invalid("reward_formatter", needsClassifier)
	}
	if request.GetRewardLabel() != "" {
		return nil, wire.Invalid("reward_label", needsClassifier)
	}
	return &textPredictor{c, make([]strings.Builder, len(c.instances))}, nil
}

func (p *textPredictor) request(index int, in serving.Input) (r engine.Request, err error) {
	r = p.settings
	r.Source = in.Source()
	if in.Conversation != nil {
		r.TurnStarts = p.reader.Formatter.TurnStarts(*in.Conversation)
	}
	r.Prompt, err = p.read(index, in)
	return r, err
}

// shown is a reply as its caller gets it. As the reply grows, so does this, which lets it stream.
func (p *textPredictor) shown(index int, text string) string {
	if serving.IsConversation(p.instances[index]) {
		return strings.TrimSpace(text)
	}
	return text
}

func (p *textPredictor) Deliver(index int, events []engine.Event) error {
	prediction := p.predictions[index]
	sent := len(prediction.Text)
	var finished *penstockv1.Prediction
	for _, event := range events {
		if s := event.Summary; s != nil {
			prediction.InputTokens, prediction.CachedTokens, prediction.Seed = int32(s.PromptTokens), int32(s.CachedTokens), s.Seed
			finished = prediction
		} else {
			p.add(index, event.Delta)
		}
	}
	if p.send == nil || len(prediction.Text) == sent && finished == nil {
		return nil
	}
	return call.Cancelled(p.send(&penstockv1.GenerateResponse{Index: int32(index), Text: prediction.Text[sent:], Prediction: finished, Version: p.reader.Model.Version}))
}

func (p *textPredictor) add(index int, d *engine.Delta) {
	prediction := p.predictions[index]
	text, tokens := d.Text, int32(len(d.Tokens))
	if !d.Rejected {
		p.texts[index].WriteString(text)
		text, tokens = p.texts[index].String(), prediction.OutputTokens+tokens
		prediction.Text, prediction.OutputTokens, prediction.FinishReason = p.shown(index, text), tokens, string(d.Finish)
		if d.Reward != nil {
			prediction.Reward = &d.Reward.Score
		}
	}
	if !p.details || d.Finish == "" {
		return
	}
	candidate := &penstockv1.Candidate{Text: p.shown(index, text), FinishReason: string(d.Finish), OutputTokens: tokens}
	if d.Reward != nil {
		candidate.Reward, candidate.RewardInput, candidate.PartlyRead = &d.Reward.Score, &d.Reward.Input, partlyRead(d.Reward.Partial)
	}
	prediction.Candidates = append(prediction.Candidates, candidate)
}
