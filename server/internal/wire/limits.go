// Package wire reads and writes JSON, and reads protobuf, within limits that bound what a request can cost
// to decode. Its errors name the field at fault.
package wire

import (
	"bytes"
	"fmt"
	"iter"

	"google.golang.org/protobuf/encoding/protowire"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protoreflect"

	"github.com/penstock-llm/penstock/internal/engine"
	"github.com/penstock-llm/penstock/internal/frontend"
)

// Limits on one request, in every dialect.
const (
	MaxRequestBytes = 16 << 20
	MaxInputs       = 1024  // instances, or prompts
	MaxMessages     = 16384 // or turns
)

// Invalid blames a field. The message continues a sentence that starts with the field's name.
func Invalid(field, format string, args ...any) error {
	return &frontend.Error{Code: engine.CodeInvalidRequest, Field: field, Message: fmt.Sprintf(format, args...)}
}

// A value of two bytes can take a hundred once decoded, and a microsecond. So a body's shape is
// measured first, which allocates next to nothing. What is malformed is left for its decoder.
const (
	maxDepth   = 64
	maxMembers = 1 << 16 // of one object
	maxEntries = 1 << 19 // strings, lists and objects, in all
	maxValues  = 1 << 21 // numbers too
)

// measureJSON scans bytes by hand: a loop over a jsontext.Decoder's tokens takes four to five times as long.
func measureJSON(body []byte) (entries, values int, _ error) {
	var members [maxDepth + 1]int // of the open objects
	depth := 0
	for i := 0; i < len(body); i++ {
		switch body[i] {
		case '"':
			entries++
			i = endOfString(body, i)
		case '{', '[':
			if depth++; depth > maxDepth {
				return entries, values, Invalid("body", "is nested more than the limit of %d levels", maxDepth)
			}
			entries, members[depth] = entries+1, 0
		case '}', ']':
			depth = max(depth-1, 0)
		case ':':
			if members[depth]++; members[depth] > maxMembers {
				return entries, values, Invalid("body", "has an object of more than the limit of %d members", maxMembers)
			}
		case ',':
			values++
		}
		if entries > maxEntries || values > maxValues {
			return entries, values, errTooManyValues()
		}
	}
	return entries, values, nil
}

// endOfString finds the quote that closes the one at start.
func endOfString(body []byte, start int) int {
	for end := start; ; {
		next := bytes.IndexByte(body[end+1:], '"')
		if next < 0 {
			return len(body)
		}
		end += 1 + next
		if backslashes := end - len(bytes.TrimRight(body[:end], `\`)); backslashes%2 == 0 {
			return end
		}
	}
}

func errTooManyValues() error {
	return Invalid("body", "has more than the limit of %d strings, lists and objects, or %d values in all; send fewer or shorter inputs",
		maxEntries, maxValues)
}

// MeasureProto counts a message's entries and values, or stops once those are past maxValues. No
// message here contains its own type.
func MeasureProto(data []byte, kind protoreflect.MessageDescriptor) (entries, values int) {
	for number, value := range ProtoFields(data) {
		if value != nil {
			entries++
		}
		switch field := kind.Fields().ByNumber(number); {
		case field == nil:
		case field.Message() != nil:
			e, v := MeasureProto(value, field.Message())
			entries, values = entries+e, values+v
		case field.IsPacked():
			for _, b := range value {
				if b < 0x80 { // the last byte of a varint
					values++
				}
			}
		}
		if values++; values > maxValues {
			break
		}
	}
	return entries, values
}

// ProtoFields yields each field's number, with its bytes if it has a length. It stops at a malformed one.
func ProtoFields(data []byte) iter.Seq2[protowire.Number, []byte] {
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

// DecodeProto decodes a protobuf message, unless its shape is past the limits.
func DecodeProto(body []byte, into proto.Message) error {
	if entries, values := MeasureProto(body, into.ProtoReflect().Descriptor()); entries > maxEntries || values > maxValues {
		return errTooManyValues()
	}
	return proto.Unmarshal(body, into)
}
