// Package wire reads and writes JSON, and reads protobuf, within limits that bound what a request can cost
// to decode. Its errors name the field at fault.
package wire

import (
	"fmt"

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
