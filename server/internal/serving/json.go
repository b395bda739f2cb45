package serving

import (
	"encoding/json/jsontext"
	"encoding/json/v2"

	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protoreflect"

	penstockv1 "github.com/penstock-llm/penstock/proto/penstock/v1"
	"github.com/penstock-llm/penstock/server/internal/wire"
)

// JSON writes a message as the predict route does.
func JSON(m proto.Message) json.MarshalerTo { return wireMessage{m.ProtoReflect()} }

// wireMessage writes a message less its unset fields. Generated text comes with its zeros, and a stream's
// event with its index and text.
type wireMessage struct{ protoreflect.Message }

func (m wireMessage) MarshalJSONTo(enc *jsontext.Encoder) error {
	if p, ok := m.Interface().(*penstockv1.Prediction); ok && p.GetShorthand() {
		if p.Score != nil {
			return enc.WriteToken(jsontext.Float(p.GetScore()))
		}
		return enc.WriteToken(jsontext.String(p.GetText()))
	}
	text, isText := m.Interface().(interface{ GetFinishReason() string })
	zeros := isText && text.GetFinishReason() != ""
	_, isEvent := m.Interface().(*penstockv1.GenerateResponse)
	var members wire.Object[any]
	fields := m.Descriptor().Fields()
	for i := range fields.Len() {
		field := fields.Get(i)
		always := isEvent && (field.Name() == "index" || field.Name() == "text")
		if field.Name() != "shorthand" && (always || m.Has(field) || zeros && !field.HasPresence() && field.Cardinality() != protoreflect.Repeated) {
			members = append(members, wire.Member[any]{string(field.Name()), wireValue(m.Get(field))})
		}
	}
	return members.MarshalJSONTo(enc)
}

func wireValue(v protoreflect.Value) any {
	switch v := v.Interface().(type) {
	case protoreflect.Message:
		return wireMessage{v}
	case protoreflect.Map:
		members := map[string]any{}
		v.Range(func(key protoreflect.MapKey, value protoreflect.Value) bool {
			members[key.String()] = wireValue(value)
			return true
		})
		return members
	case protoreflect.List:
		items := make([]any, v.Len())
		for i := range items {
			items[i] = wireValue(v.Get(i))
		}
		return items
	default:
		return v
	}
}
