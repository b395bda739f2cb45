package engine

import (
	"context"
	"errors"
	"fmt"
	"runtime/debug"
	"slices"
	"time"
)

// Code names a kind of failure.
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

// Fault says what an [Error] is about, so that a caller can name the field or the setting to change.
type Fault int

// The faults. Most errors have none.
const (
	// BadPrompt has a message that continues a sentence which starts with the prompt's name.
	BadPrompt Fault = iota + 1
	// InputTooLong is a classifier's input that exceeds the context.
	InputTooLong
	// PoolTooSmall is a request that would not fit even in an empty KV cache.
	PoolTooSmall
	// LogitsNotFinite may be an overflow of the F16 KV cache.
	LogitsNotFinite
)

// Error is every failure of a request, but for one that its [ScoreFunc] reports.
type Error struct {
	Code    Code
	Fault   Fault
	Message string
	// Context is the model's, in tokens, if the request exceeds it. Otherwise it is zero.
	Context int
	// Retryable says that the same request may succeed later.
	Retryable bool
	// Cause is the underlying error, such as the cache's out-of-pages error.
	Cause error
}

func (e *Error) Error() string {
	if e.Fault == BadPrompt {
		return "the prompt " + e.Message
	}
	return e.Message
}

func (e *Error) Unwrap() error { return e.Cause }

// StallError is the failure of a device whose step outlasted [Options.StallTimeout].
type StallError struct{ Timeout time.Duration }

func (e *StallError) Error() string { return fmt.Sprintf("a step has not ended in %v", e.Timeout) }

func badPrompt(format string, args ...any) *Error {
	return &Error{Code: CodeInvalidRequest, Fault: BadPrompt, Message: fmt.Sprintf(format, args...)}
}

func errNotFinite() *Error {
	return &Error{Code: CodeInternal, Fault: LogitsNotFinite,
		Message: "the model's logits are not finite: its weights may be damaged, or its keys and values overflow the F16 KV cache"}
}

// errScoreNotFinite names the first of a classifier's logits that is at fault.
func errScoreNotFinite(logits []float32) *Error {
	err, label := errNotFinite(), slices.IndexFunc(logits, notFinite)
	err.Message = fmt.Sprintf("logit %d is %v, so %s", label, logits[label], err.Message)
	return err
}

// panicked is for the deferred function that recovered, whose stack still shows the place.
func panicked(cause any) *Error {
	return &Error{Code: CodeInternal, Message: fmt.Sprintf("panic: %v\n%s", cause, debug.Stack())}
}

// timedOut names the shortage of pages that held the queue up, unless that is nil.
func timedOut(limit time.Duration, shortage error) *Error {
	if shortage == nil {
		return &Error{Code: CodeQueueTimeout, Retryable: true, Message: fmt.Sprintf("the request waited more than %v for its turn: try again later", limit)}
	}
	return &Error{Code: CodePagesFull, Retryable: true, Cause: shortage, Message: fmt.Sprintf(
		"the request waited more than %v in a queue that is %v: try again later", limit, shortage)}
}

// errGaveWay ends a call whose places in the queue another has taken.
var errGaveWay = &Error{Code: CodeQueueFull, Retryable: true,
	Message: "the queue is full, and this call had more than its share of it: try again later, or send fewer prompts at a time"}

func cancelled(ctx context.Context) *Error {
	if errors.Is(context.Cause(ctx), errGaveWay) {
		return errGaveWay
	}
	return &Error{Code: CodeCancelled, Message: "the request was cancelled", Cause: context.Cause(ctx)}
}
