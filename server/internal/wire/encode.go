package wire

import (
	"bytes"
	"encoding/json/jsontext"
	"encoding/json/v2"
	"io"
	"strconv"

	"github.com/penstock-llm/penstock/internal/engine"
)

// AppendJSON appends the encoding of v, with U+FFFD for any invalid UTF-8.
func AppendJSON(dst []byte, v any) ([]byte, error) {
	buffer := bytes.NewBuffer(dst)
	err := WriteJSON(buffer, v)
	return buffer.Bytes(), err
}

// WriteJSON is [AppendJSON] for a writer, which gets the encoding a little at a time.
func WriteJSON(w io.Writer, v any) error {
	return json.MarshalWrite(w, v, json.Deterministic(true), jsontext.AllowInvalidUTF8(true))
}

// AppendString is [AppendJSON] for a string, without its allocations.
func AppendString(dst []byte, s string) []byte {
	dst, _ = jsontext.AppendQuote(dst, s) // its one error reports that it wrote U+FFFD
	return dst
}

// AppendIDs appends the list of the tokens' ids.
func AppendIDs(dst []byte, tokens []engine.Token) []byte {
	dst = append(dst, '[')
	for i, token := range tokens {
		if i > 0 {
			dst = append(dst, ',')
		}
		dst = strconv.AppendInt(dst, int64(token.Token), 10)
	}
	return append(dst, ']')
}

// Object is a JSON object that keeps its order.
type Object[T any] []Member[T]

// Member is one of an [Object]'s. As an alias of a struct, it needs no field names in other packages' literals.
type Member[T any] = struct {
	Name  string
	Value T
}

// MarshalJSONTo writes the members in their order.
func (o Object[T]) MarshalJSONTo(enc *jsontext.Encoder) error {
	if err := enc.WriteToken(jsontext.BeginObject); err != nil {
		return err
	}
	for _, m := range o {
		if err := enc.WriteToken(jsontext.String(m.Name)); err != nil {
			return err
		}
		if err := json.MarshalEncode(enc, m.Value); err != nil {
			return err
		}
	}
	return enc.WriteToken(jsontext.EndObject)
}
