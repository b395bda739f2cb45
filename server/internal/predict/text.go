package predict

import (
	"strings"

	"github.com/penstock-llm/penstock/internal/engine"
	penstockv1 "github.com/penstock-llm/penstock/proto/penstock/v1"
	"github.com/penstock-llm/penstock/server/internal/call"
	"github.com/penstock-llm/penstock/server/internal/serving"
	"github.com/penstock-llm/penstock/server/internal/wire"
)

// textSink is the [serving.Sink] for a model that generates text.
type textSink struct {
	*reply
	texts []strings.Builder
}

// newTextSink refuses the fields that only a classifier reads.
func newTextSink(r *reply, message *penstockv1.PredictRequest) (serving.Sink, error) {
	const needsClassifier = "is for a sequence classifier, and this model generates text"
	for i, instance := range message.GetInstances() {
		if len(instance.GetCandidates()) > 0 {
			return nil, wire.Invalid(instanceField(i)+".candidates", needsClassifier)
		}
	}
	if message.GetRewardFormatter() != nil {
		return nil, wire.Invalid("reward_formatter", needsClassifier)
	}
	if message.GetRewardLabel() != "" {
		return nil, wire.Invalid("reward_label", needsClassifier)
	}
	return &textSink{r, make([]strings.Builder, len(r.predictions))}, nil
}

// shown is a reply as its caller gets it. As the reply grows, so does this, which lets it stream.
func (p *textSink) shown(index int, text string) string {
	if p.request.Inputs[index].Conversation != nil {
		return strings.TrimSpace(text)
	}
	return text
}

func (p *textSink) Deliver(index int, events []engine.Event) error {
	prediction := p.predictions[index]
	sent, kept := len(prediction.Text), 0
	var finished *penstockv1.Prediction
	for _, event := range events {
		if s := event.Summary; s != nil {
			prediction.InputTokens, prediction.CachedTokens, prediction.Seed = int32(s.PromptTokens), int32(s.CachedTokens), s.Seed
			finished = prediction
		} else {
			kept += p.add(index, event.Delta)
		}
	}
	if err := p.memory.Charge(kept); err != nil {
		return err
	}
	if p.send == nil || len(prediction.Text) == sent && finished == nil {
		return nil
	}
	return call.Cancelled(p.send(&penstockv1.GenerateResponse{Index: int32(index), Text: prediction.Text[sent:], Prediction: finished, Version: p.version}))
}

// candidateBytes is a candidate without its texts.
const candidateBytes = 192

// add gives the bytes that it keeps.
func (p *textSink) add(index int, d *engine.Delta) (kept int) {
	prediction := p.predictions[index]
	text, tokens := d.Text, int32(len(d.Tokens))
	if !d.Rejected {
		kept -= p.texts[index].Cap()
		p.texts[index].WriteString(text)
		kept += p.texts[index].Cap()
		text, tokens = p.texts[index].String(), prediction.OutputTokens+tokens
		prediction.Text, prediction.OutputTokens, prediction.FinishReason = p.shown(index, text), tokens, string(d.Finish)
		if d.Reward != nil {
			prediction.Reward = new(d.Reward.Score) // a copy, which keeps no reward input alive
		}
	}
	if !p.details || d.Finish == "" {
		return kept
	}
	candidate := &penstockv1.Candidate{Text: p.shown(index, text), FinishReason: string(d.Finish), OutputTokens: tokens}
	if d.Reward != nil {
		candidate.Reward, candidate.RewardInput, candidate.PartlyRead = &d.Reward.Score, &d.Reward.Input, partlyRead(d.Reward.Partial)
	}
	prediction.Candidates = append(prediction.Candidates, candidate)
	return kept + candidateBytes + len(d.Text) + len(candidate.GetRewardInput())
}
