package engine

import (
	"context"
	"fmt"
	"runtime/debug"
)

// Code names a kind of failure, spelled as on the wire.
type Code string

// The codes that the engine gives.
const (
	CodeInvalidRequest Code = "INVALID_REQUEST"
	CodeContextTooLong Code = "CONTEXT_TOO_LONG"
	CodePagesFull      Code = "KVCACHE_PAGES_FULL"
	CodeQueueTimeout   Code = "QUEUE_TIMEOUT"
	CodeQueueFull      Code = "QUEUE_FULL"
	CodeNotReady       Code = "NOT_READY"
	CodeCancelled      Code = "CANCELLED"
	CodeInternal       Code = "INTERNAL"
)

// Field names a part of a [Request], as the predict route spells it.
type Field string

// The fields that some route spells differently.
const (
	FieldPrompt      Field = "prompt"
	FieldMaxTokens   Field = "max_output_tokens"
	FieldMinTokens   Field = "min_output_tokens"
	FieldTopLogprobs Field = "top_logprobs"
)

// Error is every failure of a request.
type Error struct {
	Code Code
	// Field is the part of the request at fault, if one is. Message then continues a sentence
	// that starts with its name, so that a route can put its own spelling there.
	Field   Field
	Message string
	// Index is the place of the request at fault among those submitted together.
	Index int
	// Retryable says that the same request may succeed later.
	Retryable bool
	// Upstream marks the failure of a reward server. Whatever its code, the caller is told the message and the log has it.
	Upstream bool
	// Cause is the underlying error, such as the cache's out-of-pages error.
	Cause error
}

func (e *Error) Error() string {
	if e.Field != "" {
		return fmt.Sprintf("%s %s", e.Field, e.Message)
	}
	return e.Message
}

func (e *Error) Unwrap() error { return e.Cause }

func invalid(field Field, format string, args ...any) *Error {
	return &Error{Code: CodeInvalidRequest, Field: field, Message: fmt.Sprintf(format, args...)}
}

// panicked is for the deferred function that recovered, whose stack still shows the place.
func panicked(cause any) *Error {
	return &Error{Code: CodeInternal, Message: fmt.Sprintf("panic: %v\n%s", cause, debug.Stack())}
}

func cancelled(ctx context.Context) *Error {
	return &Error{Code: CodeCancelled, Message: "the request was cancelled", Cause: context.Cause(ctx)}
}
