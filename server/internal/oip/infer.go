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

// infer answers a request. It calls send once, or if the request streams, as text is generated.
func (d Dialect) infer(ctx context.Context, request *inferRequest, send func(*sink) error) error {
	m, err := d.accept(call.From(ctx), request.target)
	if err != nil {
		return err
	}
	decoded, err := request.decode(ctx)
	if err != nil {
		return err
	}
	request.inputs, request.parameters = nil, nil // a second copy of the message
	decoded.Echo = new(echoes(decoded))
	reply := &sink{model: m, request: decoded, send: send, memory: &call.From(ctx).Reservation}
	if reply.outputs, err = selectOutputs(outputsOf(m, decoded), request.outputs); err != nil {
		return err
	}
	if m.Classifies() {
		decoded.CutToDefault = true // as on the predict route; a generator cuts as the completions route does
	} else if err := checkReply(decoded, request.canStream); err != nil {
		return err
	}
	if err := m.Run(ctx, decoded, reply); err != nil {
		return err
	}
	reply.final = true
	return send(reply)
}

// checkReply refuses a request whose reply the transport can't carry.
func checkReply(r *serving.Request, canStream bool) error {
	echoed := 0
	for _, in := range r.Inputs {
		echoed += len(*in.Text) * min(r.ChoicesPerPrompt(), params.MaxChoices)
	}
	switch stream := wire.IsTrue(r.Stream); {
	case stream && !canStream:
		return wire.Invalid("stream", "must be false here; stream with generate_stream or ModelStreamInfer")
	case stream && len(r.Inputs) > 1:
		return wire.Invalid(textInput, "must hold one text when streaming; send a request for each")
	case stream && echoes(r):
		return wire.Invalid("exclude_input_in_output", "can't be false when streaming, nor echo true; leave them out")
	case echoes(r) && echoed > maxEchoBytes:
		return wire.Invalid("exclude_input_in_output", "must be true here: the copies of the prompts would be above %d MiB", maxEchoBytes>>20)
	}
	return nil
}

// sink is the dialect's [serving.Sink]. It holds what is not yet sent.
type sink struct {
	model   *serving.Model
	request *serving.Request
	outputs []modelOutput
	send    func(*sink) error
	memory  *call.Reservation
	charged int // for the deltas that are not yet sent

	promptTokens []int
	choices      []choice // by prompt, then by the engine's number
	finished     int      // choices
	final        bool     // this is the request's last response
}

type choice struct {
	// text and tokens are those since the last response.
	text      string
	tokens    []engine.Token
	finish    engine.FinishReason
	logprob   float64 // of all its tokens
	lastToken int32
	logits    []float32 // a classifier's
}

// Begin lays out the choices.
func (s *sink) Begin(prompts []serving.Prompt) {
	for i, p := range prompts {
		s.promptTokens = append(s.promptTokens, len(p.IDs))
		var empty choice
		if echoes(s.request) {
			empty.text = *s.request.Inputs[i].Text
		}
		count := s.request.ChoicesPerPrompt()
		if s.model.Classifies() {
			count = 1
		}
		s.choices = append(s.choices, slices.Repeat([]choice{empty}, count)...)
	}
}

// Deliver adds events to their choices, and sends what has gathered if the request streams.
func (s *sink) Deliver(prompt int, events []engine.Event) error {
	choices := s.choices[prompt*len(s.choices)/len(s.promptTokens):]
	kept := 0
	for _, event := range events {
		if event.Logits != nil {
			choices[0].logits = event.Logits[0]
		}
		if d := event.Delta; d != nil && !d.Rejected {
			kept += d.Bytes() + s.encodedBytes(d)
			c := &choices[d.Choice]
			c.text, c.tokens, c.finish = c.text+d.Text, append(c.tokens, d.Tokens...), d.Finish
			for _, token := range d.Tokens {
				c.logprob, c.lastToken = c.logprob+float64(token.Logprob), token.Token
			}
			if d.Finish != "" {
				s.finished++
			}
		}
	}
	s.charged += kept
	if err := s.memory.Charge(kept); err != nil {
		return err
	}
	// The last of the text waits for the summary, to go in the final response.
	if !wire.IsTrue(s.request.Stream) || s.model.Classifies() || s.finished == len(s.choices) {
		return nil
	}
	err := s.send(s)
	for i := range s.choices {
		s.choices[i].text, s.choices[i].tokens = "", nil
	}
	s.memory.Refund(s.charged)
	s.charged = 0
	return err
}

// encodedBytes is about what a delta adds to the tensors of a response.
func (s *sink) encodedBytes(d *engine.Delta) int {
	const idBytes, logprobBytes = 8, 96
	perToken := 0
	for _, output := range s.outputs {
		switch output.Name {
		case tokenIDsOutput:
			perToken += idBytes
		case logprobsOutput:
			perToken += logprobBytes * (1 + int(params.Or(s.request.TopLogprobs, 0)))
		}
	}
	if wire.IsTrue(s.request.Details) {
		perToken += logprobBytes
	}
	return len(d.Text) + perToken*len(d.Tokens)
}

func (s *sink) tensors() []tensor {
	tensors := make([]tensor, len(s.outputs))
	for i, output := range s.outputs {
		t := tensor{output.tensorSpec, output.data(s)}
		t.Shape = slices.Clone(t.Shape)
		t.Shape[0] = int64(len(t.Data))
		for _, size := range t.Shape[1:] {
			t.Shape[0] /= size
		}
		tensors[i] = t
	}
	return tensors
}
