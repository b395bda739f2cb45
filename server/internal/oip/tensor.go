package oip

import (
	"encoding/binary"
	"encoding/json/jsontext"
	"encoding/json/v2"
	"fmt"
	"math"
	"slices"
	"unicode/utf8"

	"github.com/penstock-llm/penstock/server/internal/wire"
)

// The datatypes in use. In [elements] they are string, bool, float32 and uint32.
const (
	typeBytes  = "BYTES"
	typeBool   = "BOOL"
	typeFP32   = "FP32"
	typeUint32 = "UINT32"
)

const (
	maxTensors = 32 // a request's inputs, or its outputs
	maxRank    = 8
	// varies is a dimension that the request decides.
	varies = -1
)

type tensorSpec struct {
	Name     string `json:"name"`
	Datatype string `json:"datatype"`
	Shape    shape  `json:"shape"`
}

type tensor struct {
	tensorSpec
	Data elements `json:"data,omitzero"`
}

type shape []int64

func (s *shape) UnmarshalJSONFrom(dec *jsontext.Decoder) error {
	return wire.DecodeBounded(dec, maxRank, (*[]int64)(s))
}

// count is the number of elements, if that is from 1 to limit. It stops before it could overflow.
func (s shape) count(limit int) (_ int, ok bool) {
	count := int64(1)
	for _, size := range s {
		if size < 1 || size > int64(limit)/count {
			return 0, false
		}
		count *= size
	}
	return int(count), true
}

// elements are a tensor's values, in row-major order.
type elements []any

// UnmarshalJSONFrom flattens nested lists. A value of a type that no input has becomes nil.
func (e *elements) UnmarshalJSONFrom(dec *jsontext.Decoder) error {
	outside := dec.StackDepth()
	var item func() error
	item = func() (err error) {
		var value any
		switch kind := dec.PeekKind(); {
		case len(*e) == wire.MaxInputs:
			return wire.RefuseValue(dec, wire.FieldError(fmt.Sprintf("is past the limit of %d elements", wire.MaxInputs)))
		case kind == jsontext.KindBeginArray && dec.StackDepth()-outside < maxRank:
			return wire.DecodeList(dec, wire.MaxInputs, item)
		case kind == jsontext.KindString || kind == jsontext.KindTrue || kind == jsontext.KindFalse:
			err = json.UnmarshalDecode(dec, &value)
		default:
			err = dec.SkipValue()
		}
		*e = append(*e, value)
		return err
	}
	return wire.DecodeList(dec, wire.MaxInputs, item)
}

// appendRaw appends the binary form: little-endian, and each string after its 32-bit length.
func (e elements) appendRaw(dst []byte) []byte {
	size := 4 * len(e)
	for _, element := range e {
		text, _ := element.(string)
		size += len(text)
	}
	dst = slices.Grow(dst, size)
	for _, element := range e {
		switch value := element.(type) {
		case string:
			dst = append(binary.LittleEndian.AppendUint32(dst, uint32(len(value))), value...)
		case float32:
			dst = binary.LittleEndian.AppendUint32(dst, math.Float32bits(value))
		case uint32:
			dst = binary.LittleEndian.AppendUint32(dst, value)
		}
	}
	return dst
}

// decodeRaw reads exactly count elements of BOOL or BYTES from their binary form.
func decodeRaw(raw []byte, datatype string, count int) (data elements, ok bool) {
	for range count {
		switch {
		case datatype == typeBool && len(raw) >= 1:
			data, raw = append(data, raw[0] != 0), raw[1:]
		case datatype == typeBytes && len(raw) >= 4 && uint64(binary.LittleEndian.Uint32(raw)) <= uint64(len(raw)-4):
			end := 4 + int(binary.LittleEndian.Uint32(raw))
			data, raw = append(data, string(raw[4:end])), raw[end:]
		default:
			return nil, false
		}
	}
	return data, len(raw) == 0
}

// inputTensor is an input as it arrived. If it is binary, its data is still in raw.
type inputTensor struct {
	tensor
	binary bool
	raw    []byte
}

// read checks an input against the model's, and returns its elements.
func (t inputTensor) read() (elements, error) {
	index := slices.IndexFunc(modelInputs, func(s tensorSpec) bool { return s.Name == t.Name })
	if index < 0 {
		return nil, wire.Invalid("inputs", "has %.80q, which is not an input; the model's metadata lists them", t.Name)
	}
	spec, limit, holds := modelInputs[index], 1, "one element"
	if spec.Shape[0] == varies {
		limit, holds = wire.MaxInputs, fmt.Sprintf("from 1 to %d elements", wire.MaxInputs)
	}
	count, fits := t.Shape.count(limit)
	switch {
	case t.Datatype != spec.Datatype:
		return nil, wire.Invalid(t.Name, "must have the datatype %s, not %.20q", spec.Datatype, t.Datatype)
	case len(t.Shape) > maxRank:
		return nil, wire.Invalid(t.Name, "has a shape of more than %d dimensions", maxRank)
	case !fits:
		return nil, wire.Invalid(t.Name, "has the shape %v, and must hold %s", t.Shape, holds)
	case t.binary && len(t.Data) > 0:
		return nil, wire.Invalid(t.Name, "has its data twice, as binary and as a list; send one")
	case t.binary:
		if t.Data, fits = decodeRaw(t.raw, t.Datatype, count); !fits {
			return nil, wire.Invalid(t.Name, "has %d bytes of binary data, which do not make its shape %v: "+
				"a BOOL is one byte, and a BYTES element is a 32-bit little-endian length and then that many bytes", len(t.raw), t.Shape)
		}
	case len(t.Data) != count:
		return nil, wire.Invalid(t.Name, "has %d elements, and its shape %v needs %d", len(t.Data), t.Shape, count)
	}
	return t.Data, t.checkElements()
}

func (t tensor) checkElements() error {
	for _, element := range t.Data {
		_, isBool := element.(bool)
		text, isText := element.(string)
		switch {
		case t.Datatype == typeBool && !isBool:
			return wire.Invalid(t.Name, "must hold true or false")
		case t.Datatype == typeBytes && (!isText || !utf8.ValidString(text)):
			return wire.Invalid(t.Name, "must hold strings of UTF-8 text")
		}
	}
	return nil
}
