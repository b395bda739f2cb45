package frontend

import (
	"errors"
	"fmt"

	"github.com/penstock-llm/penstock/internal/engine"
)

// CodeTooLarge refuses a request that is past a limit on its size or its work.
const CodeTooLarge engine.Code = "REQUEST_TOO_LARGE"

// Error is a request's failure, as its caller is told it.
type Error struct {
	Code engine.Code
	// Field is the caller's name for the part of the request at fault, if one is. Message then continues
	// a sentence that starts with that name.
	Field   string
	Message string
	// Quote follows Message. It is what a reward server or a template said, which may repeat a candidate.
	Quote string
	// Retryable says that the same request may succeed later.
	Retryable bool
	// Upstream marks the failure of a reward server, or a score that is not finite.
	// Whatever its code, the caller is told the message and the log has it.
	Upstream bool
	Cause    error
}

func (e *Error) Error() string {
	text := e.Message
	if e.Field != "" {
		text = e.Field + " " + text
	}
	if e.Quote != "" {
		text += ": " + e.Quote
	}
	return text
}

func (e *Error) Unwrap() error { return e.Cause }

func invalid(field, format string, args ...any) error {
	return &Error{Code: engine.CodeInvalidRequest, Field: field, Message: fmt.Sprintf(format, args...)}
}

// Explain turns an error of the engine into an [*Error] that says which flag or parameter would help.
// promptField is the caller's name for the prompt. Any other error, and nil, is returned as it is.
func Explain(err error, promptField string) error {
	if _, explained := errors.AsType[*Error](err); explained {
		return err
	}
	e, ok := errors.AsType[*engine.Error](err)
	if stall, stalled := errors.AsType[*engine.StallError](err); stalled && (!ok || e.Code == engine.CodeInternal) {
		return &Error{Code: engine.CodeInternal, Cause: err, Message: fmt.Sprintf("a step has not ended in the --stall-timeout of %v", stall.Timeout)}
	}
	if !ok {
		return err
	}
	told := &Error{Code: e.Code, Message: e.Message, Retryable: e.Retryable, Cause: e}
	switch e.Fault {
	case engine.BadPrompt:
		told.Field = promptField
	case engine.InputTooLong:
		told.Message += ", or set max_input_tokens"
	case engine.PoolTooSmall:
		told.Message += ", or start the server with more --kv-pages"
	case engine.LogitsNotFinite:
		told.Message += ", in which case try --kv-dtype fp8, which scales them"
	}
	if e.Context > 0 {
		told.Message += contextNote(e.Context)
	}
	return told
}

// contextNote ends the refusal of an input that is too long. It is OpenAI's sentence, by which clients
// such as LiteLLM know to turn to a larger model.
func contextNote(context int) string {
	return fmt.Sprintf(". This model's maximum context length is %d tokens", context)
}
