package oip

import (
	"context"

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
	decoded, err := request.decode()
	if err != nil {
		return err
	}
	reply := &sink{model: m, request: decoded, send: send}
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
