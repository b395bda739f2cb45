package oip

import (
	"context"
	"slices"

	"github.com/penstock-llm/penstock/internal/engine"
	"github.com/penstock-llm/penstock/internal/params"
	"github.com/penstock-llm/penstock/server/internal/call"
	"github.com/penstock-llm/penstock/server/internal/serving"
	"github.com/penstock-llm/penstock/server/internal/wire"
)

// maxEchoBytes bounds the copies of the prompts in a reply, which has one for every choice.
const maxEchoBytes = 4 * wire.MaxRequestBytes

// v2Reply is the [adapter] of the Open Inference Protocol. It holds what is not yet sent.
type v2Reply struct {
	model    *serving.Model
	settings v2Settings
	outputs  []v2Output
	send     func(*v2Reply) error

	promptTokens []int
	choices      []v2Choice // by prompt, then by the engine's number
	finished     int        // choices
	final        bool       // this is the request's last response
}

type v2Choice struct {
	// text and tokens are those since the last response.
	text      string
	tokens    []engine.Token
	finish    engine.FinishReason
	logprob   float64 // of all its tokens
	lastToken int32
	logits    []float32 // a classifier's
}

// infer answers a request. It calls send once, or if the request streams, as text is generated.
func (d Dialect) infer(ctx context.Context, request *v2Request, send func(*v2Reply) error) error {
	m, err := d.acceptV2(call.From(ctx), request.v2Target)
	if err != nil {
		return err
	}
	texts, settings, err := request.read()
	if err != nil {
		return err
	}
	reply := &v2Reply{model: m, settings: settings, send: send}
	if reply.outputs, err = selectOutputs(settings.outputs(m), request.outputs); err != nil {
		return err
	}
	if !m.Classifies() {
		if err := settings.checkReply(texts, request.canStream); err != nil {
			return err
		}
	}
	inputs := make([]serving.Input, len(texts))
	for i := range texts {
		inputs[i].Text = &texts[i]
	}
	reply.settings.SetInputs(textInput, inputs)
	// A generator reads text as on the completions route, and a classifier as on the predict route.
	reply.settings.CutToDefault = m.Classifies()
	if err := m.Run(ctx, &reply.settings.Request, reply); err != nil {
		return err
	}
	reply.final = true
	return send(reply)
}

// checkReply refuses settings whose reply the transport can't carry.
func (s *v2Settings) checkReply(texts []string, canStream bool) error {
	echoed := 0
	for _, text := range texts {
		echoed += len(text) * min(s.ChoicesPerPrompt(), params.MaxChoices)
	}
	switch stream := wire.IsTrue(s.Stream); {
	case stream && !canStream:
		return wire.Invalid("stream", "must be false here; stream with generate_stream or ModelStreamInfer")
	case stream && len(texts) > 1:
		return wire.Invalid(textInput, "must hold one text when streaming; send a request for each")
	case stream && s.echoes():
		return wire.Invalid("exclude_input_in_output", "can't be false when streaming, nor echo true; leave them out")
	case s.echoes() && echoed > maxEchoBytes:
		return wire.Invalid("exclude_input_in_output", "must be true here: the copies of the prompts would be above %d MiB", maxEchoBytes>>20)
	}
	return nil
}

// Begin lays out the choices.
func (r *v2Reply) Begin(prompts []serving.Prompt) {
	for i, p := range prompts {
		r.promptTokens = append(r.promptTokens, len(p.IDs))
		var choice v2Choice
		if r.settings.echoes() {
			choice.text = *r.settings.Inputs[i].Text
		}
		count := r.settings.ChoicesPerPrompt()
		if r.model.Classifies() {
			count = 1
		}
		r.choices = append(r.choices, slices.Repeat([]v2Choice{choice}, count)...)
	}
}

func (r *v2Reply) Deliver(prompt int, events []engine.Event) error {
	choices := r.choices[prompt*len(r.choices)/len(r.promptTokens):]
	for _, event := range events {
		if event.Logits != nil {
			choices[0].logits = event.Logits[0]
		}
		if d := event.Delta; d != nil && !d.Rejected {
			c := &choices[d.Choice]
			c.text, c.tokens, c.finish = c.text+d.Text, append(c.tokens, d.Tokens...), d.Finish
			for _, token := range d.Tokens {
				c.logprob, c.lastToken = c.logprob+float64(token.Logprob), token.Token
			}
			if d.Finish != "" {
				r.finished++
			}
		}
	}
	// The last of the text waits for the summary, to go in the final response.
	if !wire.IsTrue(r.settings.Stream) || r.model.Classifies() || r.finished == len(r.choices) {
		return nil
	}
	err := r.send(r)
	for i := range r.choices {
		r.choices[i].text, r.choices[i].tokens = "", r.choices[i].tokens[:0]
	}
	return err
}

func (r *v2Reply) tensors() []tensor {
	tensors := make([]tensor, len(r.outputs))
	for i, output := range r.outputs {
		tensors[i] = output.tensor(r)
	}
	return tensors
}
