package jinja

import (
	"bytes"
	"encoding/json/jsontext"
	"slices"
	"strconv"
	"strings"
)

func (r *renderer) variable(v any) (_ any, err error) {
	defer catch(&err, new(int))
	return r.fromGo(v), nil
}

func (r *renderer) fromGo(value any) any {
	switch v := value.(type) {
	case nil, bool, int, float64:
		return value
	case string:
		r.variableBytes += len(v)
		return value
	case int64:
		return int(v)
	case []any:
		return r.list(mapped(v, r.fromGo))
	case Object:
		d := &dict{entries: make([]entry, 0, len(v))}
		for _, m := range v {
			r.set(d, m.Name, r.fromGo(m.Value))
		}
		return d
	case jsontext.Value:
		return r.fromJSON(jsontext.NewDecoder(bytes.NewBuffer(v), jsontext.AllowInvalidUTF8(true), jsontext.AllowDuplicateNames(true)))
	}
	return fail("a template cannot read a %T", value)
}

// fromJSON reads a value as Python would: 2 and 2.0 differ, and an object keeps its order.
func (r *renderer) fromJSON(dec *jsontext.Decoder) any {
	token, err := dec.ReadToken()
	if err != nil {
		panic(err)
	}
	switch token.Kind() {
	case jsontext.KindTrue, jsontext.KindFalse:
		return token.Bool()
	case jsontext.KindString:
		return token.String()
	case jsontext.KindNumber:
		if strings.ContainsAny(token.String(), ".eE") {
			f, _ := strconv.ParseFloat(token.String(), 64) // an overflow gives infinity
			return f
		}
		n, err := strconv.Atoi(token.String())
		if err != nil {
			overflow()
		}
		return n
	case jsontext.KindBeginArray:
		return r.list(r.readUntil(dec, jsontext.KindEndArray))
	case jsontext.KindBeginObject:
		d := new(dict)
		for member := range slices.Chunk(r.readUntil(dec, jsontext.KindEndObject), 2) {
			r.set(d, member[0], member[1])
		}
		return d
	}
	return nil
}

func (r *renderer) readUntil(dec *jsontext.Decoder, end jsontext.Kind) (items []any) {
	for dec.PeekKind() != end {
		items = append(items, r.fromJSON(dec))
	}
	r.fromJSON(dec)
	return items
}
