package oip

import (
	"context"
	"iter"
	"slices"

	"github.com/penstock-llm/penstock/internal/base/work"
	"github.com/penstock-llm/penstock/internal/engine"
	"github.com/penstock-llm/penstock/internal/params"
	"github.com/penstock-llm/penstock/server/internal/call"
	"github.com/penstock-llm/penstock/server/internal/serving"
	"github.com/penstock-llm/penstock/server/internal/wire"
)

// slotBytes is the size from which a response is built in a slot. A streamed token's is far below it.
const slotBytes = 16 << 10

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
	if m, err = m.Choose(call.From(ctx), decoded); err != nil {
		return err
	}
	request.inputs, request.parameters = nil, nil // a second copy of the message
	decoded.Echo = new(echoes(decoded))
	reply := &sink{ctx: ctx, call: call.From(ctx), model: m, request: decoded, named: len(request.outputs) > 0, send: send}
	if reply.outputs, err = selectOutputs(outputsOf(m, decoded), request.outputs); err != nil {
		return err
	}
	if m.Classifies() {
		decoded.CutToDefault = true // as on the predict route; a generator cuts as the completions route does
	} else if decoded.Inputs[0].TextPair != nil {
		return wire.Invalid(textPair, "is for a sequence classifier, and this model generates text")
	} else if err := checkReply(decoded, request.canStream); err != nil {
		return err
	}
	decoded.ShowsScores = slices.ContainsFunc(reply.outputs, func(o modelOutput) bool { return o.Name == rewardsOutput || o.Name == candidatesOutput })
	if encoded := reply.encodedTokenBytes(); encoded > 0 { // the transport may hold a second copy of it
		decoded.KeptTokenBytes = engine.TokenBytes(int(params.Or(decoded.TopLogprobs, 0))) + 2*encoded
	}
	if err := m.Run(ctx, decoded, reply); err != nil {
		return err
	}
	reply.final = true
	return reply.respond()
}

// checkReply refuses a request whose reply the transport can't carry.
func checkReply(r *serving.Request, canStream bool) error {
	switch stream := wire.IsTrue(r.Stream); {
	case stream && !canStream:
		return wire.Invalid("stream", "must be false here; stream with generate_stream or ModelStreamInfer")
	case stream && len(r.Inputs) > 1:
		return wire.Invalid(textInput, "must hold one text when streaming; send a request for each")
	case stream && echoes(r):
		return wire.Invalid("exclude_input_in_output", "can't be false when streaming, nor echo true; leave them out")
	}
	return nil
}

// sink is the dialect's [serving.Sink]. It holds what is not yet sent.
type sink struct {
	ctx      context.Context
	call     *call.Call
	model    *serving.Model
	request  *serving.Request
	outputs  []modelOutput
	named    bool // the request named them, so it gets even an empty one
	send     func(*sink) error
	charged  int // for the deltas that are not yet sent
	gathered int // for the candidates, which stay until the end
	echoed   int // the bytes of the prompts in all choices

	promptTokens []int
	choices      []choice             // by prompt, then by the engine's number
	candidates   []serving.Candidates // by prompt, if an output shows scores
	finished     int                  // choices
	final        bool                 // this is the request's last response

	// tensors and details are the response that is being sent.
	tensors []tensor
	details elements
}

type choice struct {
	// text, count and tokens are those since the last response.
	text      string
	count     int
	tokens    []engine.Token // if an output shows them
	finish    engine.FinishReason
	logprob   float64 // of all its tokens
	lastToken int32
	reward    *engine.Reward // if an output shows scores
	logits    []float32      // a classifier's
}

// parameters say what answered. The protocol's own id is the caller's, and its model_version is always the same.
func (s *sink) parameters() wire.Object[any] {
	reply := s.call.Reply
	list := wire.Object[any]{{"version", reply.Version}, {"reply_id", reply.ID}}
	if reply.Variant != "" {
		list = append(list, wire.Member[any]{"variant", reply.Variant})
	}
	return list
}

// Begin lays out the choices.
func (s *sink) Begin(prompts []serving.Prompt) {
	if s.request.ShowsScores {
		s.candidates = make([]serving.Candidates, len(prompts))
	}
	for i, p := range prompts {
		s.promptTokens = append(s.promptTokens, len(p.IDs))
		empty := choice{lastToken: -1}
		if echoes(s.request) {
			empty.text = *s.request.Inputs[i].Text
		}
		count := s.request.ChoicesPerPrompt()
		if s.model.Classifies() {
			count = 1
		}
		s.echoed += count * len(empty.text)
		s.choices = append(s.choices, slices.Repeat([]choice{empty}, count)...)
	}
}

// Deliver adds events to their choices, and sends what has gathered if the request streams.
func (s *sink) Deliver(prompt int, events []engine.Event) error {
	choices := s.choices[prompt*len(s.choices)/len(s.promptTokens):]
	kept, gathered := 0, 0
	for _, event := range events {
		if event.Logits != nil {
			choices[0].logits = event.Logits[0]
		}
		if d := event.Delta; d != nil && !d.Rejected {
			kept += s.keep(&choices[d.Choice], d)
		}
		if event.Delta != nil && s.candidates != nil {
			gathered += 3 * s.candidates[prompt].Add(event.Delta) // with its tensor, and the transport's copy
		}
	}
	s.charged, s.gathered = s.charged+kept, s.gathered+gathered
	if err := s.call.Reservation.Charge(kept + gathered); err != nil {
		return err
	}
	// The last of the text waits for the summary, to go in the final response.
	if !wire.IsTrue(s.request.Stream) || s.model.Classifies() || s.finished == len(s.choices) {
		return nil
	}
	err := s.respond()
	for i := range s.choices {
		s.choices[i].text, s.choices[i].count, s.choices[i].tokens = "", 0, nil
	}
	s.call.Reservation.Refund(s.charged)
	s.charged = 0
	return err
}

// keep adds a delta to its choice, and returns what that takes here and in a response's tensors.
func (s *sink) keep(c *choice, d *engine.Delta) (bytes int) {
	c.text, c.count, c.finish = c.text+d.Text, c.count+d.Generated(), d.Finish
	if s.request.ShowsScores {
		c.reward = d.Reward
	}
	for _, token := range d.Tokens {
		c.logprob, c.lastToken = c.logprob+float64(token.Logprob), token.Token
	}
	if d.Finish != "" {
		s.finished++
	}
	if s.request.KeptTokenBytes == 0 {
		return 2 * len(d.Text)
	}
	c.tokens = append(c.tokens, d.Tokens...)
	return d.Bytes() + len(d.Text) + len(d.Tokens)*s.encodedTokenBytes()
}

// encodedTokenBytes is about what a token adds to the tensors of a response, beside its text.
func (s *sink) encodedTokenBytes() (perToken int) {
	const idBytes, logprobBytes = 8, 72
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
	return perToken
}

func (s *sink) responseBytes() int {
	if s.final {
		return s.charged + s.echoed + s.gathered
	}
	return s.charged + s.echoed
}

// respond builds a response and sends it. The sender frees the slot before it waits for the client.
func (s *sink) respond() error {
	if bytes := s.responseBytes(); bytes >= slotBytes {
		if err := s.call.AcquireSlot(s.ctx, bytes); err != nil {
			return err
		}
	}
	defer func() { s.tensors, s.details = nil, nil }()
	if s.tensors = s.buildTensors(); wire.IsTrue(s.request.Details) && !s.model.Classifies() {
		s.details = eachChoice(s.detailsOf)(s)
	}
	if err := work.Yield(s.ctx); err != nil { // they were cut short
		return err
	}
	return s.send(s)
}

// yielding gives a list's elements until the call's work must stop.
func yielding[T any](ctx context.Context, list []T) iter.Seq2[int, T] {
	return func(yield func(int, T) bool) {
		for i, element := range list {
			if work.Yield(ctx) != nil || !yield(i, element) {
				return
			}
		}
	}
}

func (s *sink) buildTensors() []tensor {
	tensors := make([]tensor, 0, len(s.outputs))
	for _, output := range s.outputs {
		t := tensor{output.tensorSpec, output.data(s)}
		if len(t.Data) == 0 && !s.named {
			continue
		}
		t.Shape = slices.Clone(t.Shape)
		t.Shape[0] = int64(len(t.Data))
		for _, size := range t.Shape[1:] {
			t.Shape[0] /= size
		}
		tensors = append(tensors, t)
	}
	return tensors
}
