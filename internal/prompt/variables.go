package prompt

import (
	"bytes"
	"encoding/json/jsontext"
	"slices"
	"strconv"

	"github.com/ardanlabs/jinja"
)

// Reserved tells whether a name is not for [RenderOptions.Variables]: it is the conversation, or a
// function that templates call.
func Reserved(name string) bool {
	return slices.Contains([]string{
		"messages", "add_generation_prompt", "tools", "documents", "strftime_now", "raise_exception", "namespace", "range",
	}, name)
}

// fromJSON reads a value as Python would: 2 and 2.0 differ, and an object keeps its order.
func fromJSON(value jsontext.Value) (jinja.Value, error) {
	return readValue(jsontext.NewDecoder(bytes.NewBuffer(value), jsontext.AllowInvalidUTF8(true)))
}

func readValue(dec *jsontext.Decoder) (jinja.Value, error) {
	token, err := dec.ReadToken()
	if err != nil {
		return jinja.None(), err
	}
	switch token.Kind() {
	case jsontext.KindTrue, jsontext.KindFalse:
		return jinja.NewBool(token.Bool()), nil
	case jsontext.KindString:
		return jinja.NewString(token.String()), nil
	case jsontext.KindNumber:
		if n, err := strconv.ParseInt(token.String(), 10, 64); err == nil {
			return jinja.NewInt(n), nil
		}
		f, err := strconv.ParseFloat(token.String(), 64)
		return jinja.NewFloat(f), err
	case jsontext.KindBeginArray:
		items, err := readUntil(dec, jsontext.KindEndArray)
		return jinja.NewList(items), err
	case jsontext.KindBeginObject:
		items, err := readUntil(dec, jsontext.KindEndObject)
		object := jinja.NewDict()
		for member := range slices.Chunk(items, 2) {
			object.AsDict().Set(member[0].AsString(), member[1])
		}
		return object, err
	default:
		return jinja.None(), nil
	}
}

func readUntil(dec *jsontext.Decoder, end jsontext.Kind) (items []jinja.Value, err error) {
	for dec.PeekKind() != end {
		item, err := readValue(dec)
		if err != nil {
			return nil, err
		}
		items = append(items, item)
	}
	_, err = dec.ReadToken()
	return items, err
}
