package serving

import (
	"cmp"

	"github.com/penstock-llm/penstock/server/internal/tracing"
	"github.com/penstock-llm/penstock/server/internal/wire"
)

// describe gives what a trace may say of a request.
func (m *Model) describe(r *Request) tracing.Request {
	d := tracing.Request{Operation: "classify", Model: m.names[0], Choices: r.ChoicesPerPrompt(), Stream: wire.IsTrue(r.Stream)}
	if m.Classifies() {
		return d
	}
	d.Operation = "text_completion"
	if len(r.Inputs) > 0 && (r.Inputs[0].Chat != nil || r.Inputs[0].Conversation != nil) {
		d.Operation = "chat"
	}
	d.MaxTokens, d.Seed = cmp.Or(r.MaxOutputTokens, m.Defaults.MaxOutputTokens), cmp.Or(r.Seed, m.Defaults.Seed)
	d.Temperature = cmp.Or(r.Temperature, m.Defaults.Temperature)
	d.TopK, d.TopP = cmp.Or(r.TopK, m.Defaults.TopK), cmp.Or(r.TopP, m.Defaults.TopP)
	return d
}
