package server

import (
	"bytes"

	"google.golang.org/protobuf/encoding/protowire"
	"google.golang.org/protobuf/reflect/protoreflect"
)

// A value of two bytes can take a hundred once decoded, and a microsecond. So a body's shape is
// measured first, which allocates next to nothing. What is malformed is left for its decoder.
const (
	maxDepth   = 64
	maxMembers = 1 << 16 // of one object
	maxEntries = 1 << 19 // strings, lists and objects, in all
	maxValues  = 1 << 21 // numbers too
)

func measureJSON(body []byte) error {
	var members [maxDepth + 1]int // of the open objects
	depth, entries, values := 0, 0, 0
	for i := 0; i < len(body); i++ {
		switch body[i] {
		case '"':
			entries++
			i = endOfString(body, i)
		case '{', '[':
			if depth++; depth > maxDepth {
				return invalid("body", "is nested more than the limit of %d levels", maxDepth)
			}
			entries, members[depth] = entries+1, 0
		case '}', ']':
			depth = max(depth-1, 0)
		case ':':
			if members[depth]++; members[depth] > maxMembers {
				return invalid("body", "has an object of more than the limit of %d members", maxMembers)
			}
		case ',':
			values++
		}
		if entries > maxEntries || values > maxValues {
			return errTooManyValues()
		}
	}
	return nil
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
	return invalid("body", "has more than the limit of %d strings, lists and objects, or %d values in all; send fewer or shorter inputs",
		maxEntries, maxValues)
}

// measureProto adds a message's entries to total. No message here contains its own type.
func measureProto(body []byte, message protoreflect.MessageDescriptor, total *int) error {
	for len(body) > 0 {
		number, kind, size := protowire.ConsumeField(body)
		if size < 0 {
			return nil
		}
		_, _, tag := protowire.ConsumeTag(body)
		entry := body[tag:size]
		if body = body[size:]; kind != protowire.BytesType {
			continue
		}
		if *total++; *total > maxEntries {
			return errTooManyValues()
		}
		if field := message.Fields().ByNumber(number); field != nil && field.Message() != nil {
			value, _ := protowire.ConsumeBytes(entry)
			if err := measureProto(value, field.Message(), total); err != nil {
				return err
			}
		}
	}
	return nil
}
