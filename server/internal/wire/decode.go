package wire

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json/jsontext"
	"encoding/json/v2"
	"errors"
	"fmt"
	"io"
	"reflect"
	"strconv"
	"strings"

	"github.com/penstock-llm/penstock/internal/base/textfile"
	"github.com/penstock-llm/penstock/internal/base/work"
	"github.com/penstock-llm/penstock/internal/params"
)

// FieldError is a decoder's objection to a value, such as "must be a list". [DecodeJSON] puts the
// field's name before it.
type FieldError string

func (e FieldError) Error() string { return string(e) }

// DecodeJSON decodes a request's body into v. Its errors are for the caller, and name the field.
// An escaped lone surrogate, which is half of an emoji that a client cut, becomes U+FFFD.
func DecodeJSON(ctx context.Context, body []byte, v any, options ...json.Options) error {
	body, err := textfile.Decode(body)
	if err != nil || string(body) == "\uFFFD" { // which is all that curl -d leaves of UTF-16
		return Invalid("body", "is not UTF-8 text: save it as UTF-8, or name its Content-Encoding if it is compressed. "+
			"Send UTF-16 with its byte order mark, and with curl's --data-binary, since -d damages it")
	}
	if len(bytes.TrimSpace(body)) == 0 {
		return Invalid("body", "is empty; send a JSON object")
	}
	if _, _, err := measureJSON(body); err != nil {
		return err
	}
	options = append([]json.Options{jsontext.AllowInvalidUTF8(true), json.MatchCaseInsensitiveNames(true), WithDecoders()}, options...)
	if len(body) > unbrokenBytes {
		options = append(options, withYields(ctx, options))
	}
	if err := json.Unmarshal(body, v, options...); err != nil {
		return cmp.Or(work.Yield(ctx), explain(body, err))
	}
	return work.Yield(ctx)
}

// unbrokenBytes of JSON are decoded in about a millisecond.
const unbrokenBytes = 16 << 10

// withYields puts, before the decoders among the options, one that only calls [work.Yield] now and then.
func withYields(ctx context.Context, options []json.Options) json.Options {
	var due int64
	yield := json.UnmarshalFromFunc(func(dec *jsontext.Decoder, _ any) error {
		if dec.InputOffset() < due {
			return errors.ErrUnsupported
		}
		due = dec.InputOffset() + unbrokenBytes
		return cmp.Or(work.Yield(ctx), errors.ErrUnsupported)
	})
	decoders, _ := json.GetOption(json.JoinOptions(options...), json.WithUnmarshalers)
	return json.WithUnmarshalers(json.JoinUnmarshalers(yield, decoders))
}

// WithDecoders adds a route's own decoders to those that every route has.
func WithDecoders(own ...*json.Unmarshalers) json.Options {
	return json.WithUnmarshalers(json.JoinUnmarshalers(append(own, json.UnmarshalFromFunc(decodeInteger))...))
}

// decodeInteger leaves a null field unset, but refuses a null in a list: it would pass for token 0.
func decodeInteger(dec *jsontext.Decoder, n *int64) error {
	parent, _ := dec.StackIndex(dec.StackDepth())
	value, err := dec.ReadValue()
	if err != nil || value.Kind() == jsontext.KindNull && parent != jsontext.KindBeginArray {
		return err
	}
	if *n, err = params.Integer(value); err != nil {
		return FieldError(err.Error())
	}
	return nil
}

// DecodeList reads a list, calling item for each value. It stops at limit, so that a long list of
// tiny values costs no memory.
func DecodeList(dec *jsontext.Decoder, limit int, item func() error) error {
	start, err := dec.ReadToken()
	if err != nil || start.Kind() == jsontext.KindNull {
		return err
	}
	if start.Kind() != jsontext.KindBeginArray {
		return FieldError("must be a list")
	}
	for count := 0; dec.PeekKind() != jsontext.KindEndArray; count++ {
		if count == limit {
			return &json.SemanticError{JSONPointer: dec.StackPointer().Parent(), Err: TooMany(limit)}
		}
		if err := item(); err != nil {
			return err
		}
	}
	_, err = dec.ReadToken()
	return err
}

// DecodeBounded is [DecodeList] for items that need no check of their own.
func DecodeBounded[T any](dec *jsontext.Decoder, limit int, list *[]T) error {
	return DecodeList(dec, limit, func() error {
		*list = append(*list, *new(T))
		return json.UnmarshalDecode(dec, &(*list)[len(*list)-1])
	})
}

// RefuseValue objects to the next value, unless that is not even JSON.
func RefuseValue(dec *jsontext.Decoder, why FieldError) error {
	if err := dec.SkipValue(); err != nil {
		return err
	}
	return &json.SemanticError{JSONPointer: dec.StackPointer(), Err: why}
}

// TooMany objects to a list or an object that is longer than limit.
func TooMany(limit int) FieldError {
	return FieldError(fmt.Sprintf("has more than the limit of %d entries", limit))
}

// explain turns a decoder's error into one that names the field and what it should be.
func explain(body []byte, err error) error {
	if fault, ok := errors.AsType[*params.Error](err); ok {
		return fault
	}
	if syntax, ok := errors.AsType[*jsontext.SyntacticError](err); ok {
		field := fieldPath(syntax.JSONPointer)
		switch {
		case errors.Is(err, jsontext.ErrDuplicateName):
			return Invalid(field, "is given twice")
		case errors.Is(err, io.ErrUnexpectedEOF):
			return Invalid(field, "is not valid JSON: the body ends too soon")
		}
		slip, _ := errors.AsType[*textfile.Error](textfile.JSONError(body, syntax))
		return Invalid(field, "is %v (line %d, byte %d)", slip, slip.Line, syntax.ByteOffset)
	}
	semantic, ok := errors.AsType[*json.SemanticError](err)
	if !ok {
		return err
	}
	field := fieldPath(semantic.JSONPointer)
	if objection, ok := errors.AsType[FieldError](err); ok {
		return Invalid(field, "%s", objection)
	}
	switch {
	case errors.Is(err, json.ErrUnknownName):
		return Invalid(field, "is not a known field")
	case errors.Is(err, strconv.ErrRange):
		return Invalid(field, "must be a finite number")
	}
	return Invalid(field, "must be %s", describe(semantic.GoType))
}

func describe(t reflect.Type) string {
	switch t.Kind() {
	case reflect.Pointer:
		return describe(t.Elem())
	case reflect.Bool:
		return "true or false"
	case reflect.String:
		return "a string"
	case reflect.Float64:
		return "a number"
	case reflect.Slice:
		return "a list"
	default:
		return "an object"
	}
}

// fieldPath writes /messages/0/role as messages[0].role.
func fieldPath(pointer jsontext.Pointer) string {
	var path strings.Builder
	for step := range pointer.Tokens() {
		if _, err := strconv.ParseUint(step, 10, 32); err == nil {
			path.WriteString("[" + step + "]")
		} else {
			path.WriteString("." + step)
		}
	}
	if path.Len() <= 1 {
		return "body"
	}
	return fmt.Sprintf("%.200s", strings.TrimPrefix(path.String(), "."))
}

// IsTrue is the value of an option that is off by default.
func IsTrue(option *bool) bool { return option != nil && *option }
