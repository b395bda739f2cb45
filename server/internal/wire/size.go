package wire

import (
	"google.golang.org/protobuf/proto"

	"github.com/penstock-llm/penstock/internal/base/textfile"
)

// What a body takes once it is decoded, beside a copy of its text.
const (
	entryBytes = 64 // a string, a list or an object
	// NumberBytes is a value in a list, with the slack of a slice that grows.
	NumberBytes = 10
)

// JSONBytes is about what [DecodeJSON] makes of a body.
func JSONBytes(body []byte) int {
	text, _ := textfile.Decode(body) // a body that fails either is not decoded
	entries, values, _ := measureJSON(text)
	return decodedBytes(len(text), entries, values)
}

// ProtoBytes is about what [DecodeProto] makes of a body.
func ProtoBytes(body []byte, into proto.Message) int {
	entries, values := MeasureProto(body, into.ProtoReflect().Descriptor())
	return decodedBytes(len(body), entries, values)
}

func decodedBytes(size, entries, values int) int {
	return size + entryBytes*min(entries, maxEntries) + NumberBytes*min(values, maxValues)
}
