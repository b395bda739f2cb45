package predict

import (
	"strings"

	"github.com/penstock-llm/penstock/internal/engine"
	penstockv1 "github.com/penstock-llm/penstock/proto/penstock/v1"
	"github.com/penstock-llm/penstock/server/internal/serving"
	"github.com/penstock-llm/penstock/server/internal/wire"
)

// textSink is the [serving.Sink] for a model that generates text.
type textSink struct {
	*reply
	texts      []strings.Builder
	candidates []serving.Candidates
}

// newTextSink refuses the fields that only a classifier reads.
func newTextSink(r *reply, message *penstockv1.PredictRequest) (serving.Sink, error) {
	const needsClassifier = "is for a sequence classifier, and this model generates text"
	for i, instance := range message.GetInstances() {
		if len(instance.GetCandidates()) > 0 {
			return nil, wire.Invalid(instanceField(i)+".candidates", needsClassifier)
		}
		if instance.TextPair != nil {
			return nil, wire.Invalid(instanceField(i)+".text_pair", needsClassifier)
		}
	}
	if message.GetRewardFormatter() != nil {
		return nil, wire.Invalid("reward_formatter", needsClassifier)
	}
	if message.GetRewardInput() != "" {
		return nil, wire.Invalid("reward_input", needsClassifier)
	}
	if message.GetRewardLabel() != "" {
		return nil, wire.Invalid("reward_label", needsClassifier)
	}
	r.request.ShowsScores = r.details
	return &textSink{r, make([]strings.Builder, len(r.predictions)), make([]serving.Candidates, len(r.predictions))}, nil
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
			p.finish(index, s)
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
	return p.stream(index, prediction.Text[sent:], finished)
}

// add gives the bytes that it keeps.
func (p *textSink) add(index int, d *engine.Delta) (kept int) {
	if p.details {
		kept = p.candidates[index].Add(d)
	}
	if d.Rejected {
		return kept
	}
	prediction, text := p.predictions[index], &p.texts[index]
	kept -= text.Cap()
	text.WriteString(d.Text)
	prediction.Text, prediction.FinishReason, prediction.Reward = p.shown(index, text.String()), string(d.Finish), serving.Sum(d.Reward)
	prediction.OutputTokens += int32(d.Generated())
	if p.details {
		prediction.Rewards = serving.Scores(d.Reward)
	}
	return kept + text.Cap()
}

func (p *textSink) finish(index int, s *engine.Summary) {
	prediction := p.predictions[index]
	prediction.InputTokens, prediction.CachedTokens, prediction.Seed = int32(s.PromptTokens), int32(s.CachedTokens), s.Seed
	prediction.SkippedRewards, prediction.Candidates = s.Skipped(), p.candidates[index].List()
	for _, candidate := range prediction.GetCandidates() {
		candidate.Text = p.shown(index, candidate.GetText())
	}
	if p.details {
		prediction.Timings = timingsOf(s)
	}
}
