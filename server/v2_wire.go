package server

import (
	"iter"
	"unicode/utf8"

	"google.golang.org/protobuf/encoding/protowire"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protoreflect"
	"google.golang.org/protobuf/types/known/emptypb"

	"github.com/penstock-llm/penstock/proto/inference"
)

// maxWireValues is far above what a request within the other limits has.
const maxWireValues = 16 * maxInputs

// wireRequest is a ModelInferRequest that is not yet decoded: an Empty keeps all fields as unknown
// ones. Its values are counted first, to a far lower bound than [measureProto]'s, and in the
// request's own call, so that a refusal doesn't end a stream.
type wireRequest = emptypb.Empty

// decodeInferRequest gives a message even when it fails, with the id if it found one.
func decodeInferRequest(received *wireRequest) (*inference.ModelInferRequest, error) {
	message, data := &inference.ModelInferRequest{}, received.ProtoReflect().GetUnknown()
	kind := message.ProtoReflect().Descriptor()
	if countValues(data, kind) > maxWireValues {
		id := kind.Fields().ByName("id").Number()
		for number, value := range wireFields(data) {
			if number == id && len(value) <= maxV2IDBytes && utf8.Valid(value) {
				message.Id = string(value)
			}
		}
		return message, invalid("message", "has more than %d values; the limits are %d tensors, %d texts and %d parameters",
			maxWireValues, maxTensors, maxInputs, maxParameters)
	}
	if err := proto.Unmarshal(data, message); err != nil {
		return message, invalid("message", "could not be read: %v", err)
	}
	return message, nil
}

// countValues gives at least the number of values in an encoded message.
func countValues(data []byte, kind protoreflect.MessageDescriptor) (count int) {
	for number, value := range wireFields(data) {
		switch field := kind.Fields().ByNumber(number); {
		case field == nil:
		case field.Message() != nil:
			count += countValues(value, field.Message())
		case field.IsPacked():
			count += len(value)
		}
		if count++; count > maxWireValues {
			break
		}
	}
	return count
}

// wireFields yields each field's number, with its bytes if it has a length. It stops at a malformed one.
func wireFields(data []byte) iter.Seq2[protowire.Number, []byte] {
	return func(yield func(protowire.Number, []byte) bool) {
		for len(data) > 0 {
			number, wireType, size := protowire.ConsumeField(data)
			if size < 0 {
				return
			}
			var value []byte
			if wireType == protowire.BytesType {
				_, _, tagSize := protowire.ConsumeTag(data)
				value, _ = protowire.ConsumeBytes(data[tagSize:])
			}
			if data = data[size:]; !yield(number, value) {
				return
			}
		}
	}
}
