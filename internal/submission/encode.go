package submission

import (
	"encoding/json/jsontext"
	"encoding/json/v2"
	"reflect"
	"time"
)

// Encode gives JSON that [Read] reads as the same submission. Equal submissions give equal bytes.
func (s Submission) Encode() ([]byte, error) {
	data, err := json.Marshal(Plain(s), json.Deterministic(true), jsontext.WithIndent("  "))
	return append(data, '\n'), err
}

// Plain turns any part of a submission into maps, lists and scalars under the file's keys, without
// what is unset.
func Plain(part any) any { return plain(reflect.ValueOf(part)) }

func plain(v reflect.Value) any {
	switch v.Kind() {
	case reflect.Pointer:
		return plain(v.Elem())
	case reflect.Struct:
		section := map[string]any{}
		for field, value := range v.Fields() {
			if field.IsExported() && !value.IsZero() {
				section[keyOf(field)] = plain(value)
			}
		}
		return section
	case reflect.Slice:
		list := make([]any, v.Len())
		for i := range list {
			list[i] = plain(v.Index(i))
		}
		return list
	case reflect.Map:
		if variants, ok := reflect.TypeAssert[map[string]Variant](v); ok {
			section := map[string]any{}
			for name, variant := range variants {
				section[name] = Plain(variant)
			}
			return section
		}
	}
	if duration, ok := reflect.TypeAssert[time.Duration](v); ok {
		return duration.String()
	}
	return v.Interface()
}
