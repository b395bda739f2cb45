package oip

import (
	"cmp"
	"context"
	"fmt"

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
	reply := &v2Reply{model: m, settings: settings, send: send, promptTokens: make([]int, len(texts))}
	if reply.outputs, err = selectOutputs(settings.outputs(m), request.outputs); err != nil {
		return err
	}
	// A generator reads text as on the completions route, and a classifier as on the predict route.
	var common engine.Request
	if m.Classifies() {
		reply.choices = make([]v2Choice, len(texts))
		settings.MaxInputTokens = cmp.Or(settings.MaxInputTokens, m.Defaults.MaxInputTokens)
		common.CacheSalt = params.Or(cmp.Or(settings.CacheSalt, m.Defaults.CacheSalt), "")
	} else if common, err = reply.prepareText(texts, request.canStream); err != nil {
		return err
	}

	reader := m.UncutReader(m.Engine.ReadLimit())
	requests := make([]engine.Request, len(texts))
	for i := range texts {
		in := serving.Input{Text: &texts[i]}
		read, err := settings.ReadRaw(reader, in, reply.FieldName(engine.FieldPrompt, i))
		if err != nil {
			return err
		}
		requests[i] = common
		requests[i].Prompt, requests[i].Source = engine.IDs(read.IDs), in.Source()
		if reply.promptTokens[i] = len(read.IDs); len(read.IDs) > m.Info.Context { // nothing is read after a prompt that can't fit
			return serving.Respell(m.Engine.Check(requests[:i+1]...), reply, len(requests) > 1)
		}
	}
	if err := d.models.Generate(ctx, m, requests, reply); err != nil {
		return err
	}
	reply.final = true
	return send(reply)
}

// prepareText lays out a generator's choices, and gives the request without its prompt.
func (r *v2Reply) prepareText(texts []string, canStream bool) (engine.Request, error) {
	s := &r.settings
	request, err := s.EngineRequest(r.model)
	if err != nil {
		return request, err
	}
	perPrompt, echoed := s.ChoicesPerPrompt(), 0
	r.choices = make([]v2Choice, len(texts)*perPrompt)
	if s.echoes() {
		for i := range r.choices {
			r.choices[i].text = texts[i/perPrompt]
			echoed += len(r.choices[i].text)
		}
	}
	switch {
	case request.Stream && !canStream:
		err = wire.Invalid("stream", "must be false here; stream with generate_stream or ModelStreamInfer")
	case request.Stream && len(texts) > 1:
		err = wire.Invalid(textInput, "must hold one text when streaming; send a request for each")
	case request.Stream && s.echoes():
		err = wire.Invalid("exclude_input_in_output", "can't be false when streaming, nor echo true; leave them out")
	case echoed > maxEchoBytes:
		err = wire.Invalid("exclude_input_in_output", "must be true here: the copies of the prompts would be above %d MiB", maxEchoBytes>>20)
	}
	return request, err
}

func (r *v2Reply) FieldName(field engine.Field, index int) string {
	switch {
	case field == engine.FieldPrompt && len(r.promptTokens) > 1:
		return fmt.Sprintf("%s[%d]", textInput, index)
	case field == engine.FieldPrompt:
		return textInput
	}
	return r.settings.Spell(string(field))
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
