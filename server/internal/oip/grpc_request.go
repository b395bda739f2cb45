package oip

import (
	"context"
	"fmt"
	"unicode/utf8"

	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/emptypb"

	"github.com/penstock-llm/penstock/internal/params"
	"github.com/penstock-llm/penstock/proto/inference"
	"github.com/penstock-llm/penstock/server/internal/wire"
)

// maxWireValues is far above what a request within the other limits has.
const maxWireValues = 16 * wire.MaxInputs

// rawRequest is a ModelInferRequest that is not yet decoded: an Empty keeps all fields as unknown ones.
// Decoding it later lets the request's own call refuse it, where a failed receive would end a whole stream.
type rawRequest = emptypb.Empty

// readMessage takes the message's id and its model's name even when it fails, if it finds them, for the refusal to repeat.
func (r *inferRequest) readMessage(ctx context.Context, received *rawRequest) error {
	message, data := &inference.ModelInferRequest{}, received.ProtoReflect().GetUnknown()
	received.Reset() // or it would last as long as the call
	kind := message.ProtoReflect().Descriptor()
	if _, values := wire.MeasureProto(data, kind); values > maxWireValues {
		id := kind.Fields().ByName("id").Number()
		for number, value := range wire.ProtoFields(data) {
			if number == id && len(value) <= maxIDBytes && utf8.Valid(value) {
				r.id = string(value)
			}
		}
		return wire.Invalid("message", "has more than %d values; the limits are %d tensors, %d texts and %d parameters",
			maxWireValues, maxTensors, wire.MaxInputs, maxParameters)
	}
	err := proto.Unmarshal(data, message)
	r.target, r.id = target{message.GetModelName(), message.GetModelVersion()}, message.GetId()
	if err != nil {
		return wire.Invalid("message", "could not be read: %v", err)
	}
	return r.readTensors(ctx, message)
}

func (r *inferRequest) readTensors(ctx context.Context, message *inference.ModelInferRequest) error {
	inputs, raw := message.GetInputs(), message.GetRawInputContents()
	switch {
	case len(inputs) > maxTensors:
		return wire.Invalid("inputs", "%s", wire.TooMany(maxTensors))
	case len(message.GetOutputs()) > maxTensors:
		return wire.Invalid("outputs", "%s", wire.TooMany(maxTensors))
	case len(message.GetParameters()) > maxParameters:
		return wire.Invalid("parameters", "%s", wire.TooMany(maxParameters))
	case len(raw) > 0 && len(raw) != len(inputs):
		return wire.Invalid("raw_input_contents", "has %d entries for %d inputs; give one for each, or none", len(raw), len(inputs))
	}
	for i, in := range inputs {
		t := inputTensor{tensor: tensor{tensorSpec: tensorSpec{in.GetName(), in.GetDatatype(), in.GetShape()}}}
		if t.binary = len(raw) > 0; t.binary {
			t.raw = raw[i]
		}
		texts, flags := in.GetContents().GetBytesContents(), in.GetContents().GetBoolContents()
		if len(texts)+len(flags) > wire.MaxInputs {
			return wire.Invalid(fmt.Sprintf("inputs[%d].contents", i), "%s", wire.TooMany(wire.MaxInputs))
		}
		for _, text := range texts {
			t.Data = append(t.Data, string(text))
		}
		for _, flag := range flags {
			t.Data = append(t.Data, flag)
		}
		r.inputs = append(r.inputs, t)
		if err := r.addStrays(ctx, fmt.Sprintf("inputs[%d].", i), nil, membersOf(in.GetParameters())); err != nil {
			return err
		}
	}
	for i, output := range message.GetOutputs() {
		r.outputs = append(r.outputs, output.GetName())
		if err := r.addStrays(ctx, fmt.Sprintf("outputs[%d].", i), nil, membersOf(output.GetParameters())); err != nil {
			return err
		}
	}
	r.parameters = []params.Members{membersOf(message.GetParameters())}
	return nil
}

// membersOf gives parameters as JSON, which is the one form that the parameter table reads.
func membersOf(parameters map[string]*inference.InferParameter) params.Members {
	members := params.Members{}
	for key, parameter := range parameters {
		var err error
		if members[key], err = wire.AppendJSON(nil, valueOf(parameter)); err != nil {
			members[key] = []byte("1e999") // JSON has no other way to write what is not finite
		}
	}
	return members
}

// valueOf gives whichever field of a parameter is set, or nil.
func valueOf(parameter *inference.InferParameter) any {
	m := parameter.ProtoReflect()
	if field := m.WhichOneof(m.Descriptor().Oneofs().Get(0)); field != nil {
		return m.Get(field).Interface()
	}
	return nil
}
