package oip

import (
	"unicode/utf8"

	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/emptypb"

	"github.com/penstock-llm/penstock/proto/inference"
	"github.com/penstock-llm/penstock/server/internal/wire"
)

// maxWireValues is far above what a request within the other limits has.
const maxWireValues = 16 * wire.MaxInputs

// wireRequest is a ModelInferRequest that is not yet decoded: an Empty keeps all fields as unknown
// ones. Its values are counted first, to a far lower bound than other messages', and in the
// request's own call, so that a refusal doesn't end a stream.
type wireRequest = emptypb.Empty

// decodeInferRequest gives a message even when it fails, with the id if it found one.
func decodeInferRequest(received *wireRequest) (*inference.ModelInferRequest, error) {
	message, data := &inference.ModelInferRequest{}, received.ProtoReflect().GetUnknown()
	kind := message.ProtoReflect().Descriptor()
	if _, values := wire.MeasureProto(data, kind); values > maxWireValues {
		id := kind.Fields().ByName("id").Number()
		for number, value := range wire.ProtoFields(data) {
			if number == id && len(value) <= maxV2IDBytes && utf8.Valid(value) {
				message.Id = string(value)
			}
		}
		return message, wire.Invalid("message", "has more than %d values; the limits are %d tensors, %d texts and %d parameters",
			maxWireValues, maxTensors, wire.MaxInputs, maxParameters)
	}
	if err := proto.Unmarshal(data, message); err != nil {
		return message, wire.Invalid("message", "could not be read: %v", err)
	}
	return message, nil
}
