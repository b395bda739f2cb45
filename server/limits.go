package server

import (
	"fmt"

	"github.com/penstock-llm/penstock/internal/engine"
)

// Limits on one request, in every dialect.
const (
	maxRequestBytes = 16 << 20
	maxInputs       = 1024  // instances, or prompts
	maxMessages     = 16384 // or turns
)

// invalid blames a field. The message continues a sentence that starts with the field's name.
func invalid(field, format string, args ...any) error {
	return &engine.Error{Code: engine.CodeInvalidRequest, Field: engine.Field(field), Message: fmt.Sprintf(format, args...)}
}
