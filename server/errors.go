package server

import (
	"context"
	"errors"
	"fmt"
	"net/http"

	"google.golang.org/grpc/codes"

	"github.com/penstock-llm/penstock/internal/engine"
	"github.com/penstock-llm/penstock/internal/params"
)

// The codes that arise before the engine is reached, and the one for success.
const (
	codeOK               engine.Code = "OK"
	codeTooLarge         engine.Code = "REQUEST_TOO_LARGE"
	codeSlowBody         engine.Code = "REQUEST_TIMEOUT"
	codeUnauthenticated  engine.Code = "UNAUTHENTICATED"
	codeForbidden        engine.Code = "FORBIDDEN"
	codeModelNotFound    engine.Code = "MODEL_NOT_FOUND"
	codeRouteNotFound    engine.Code = "ROUTE_NOT_FOUND"
	codeMethodNotAllowed engine.Code = "METHOD_NOT_ALLOWED"
)

const (
	retryAfterSeconds = 1
	// statusClientClosed is nginx's status for a caller that left. It is rarely seen by anyone.
	statusClientClosed = 499
)

func newError(code engine.Code, format string, args ...any) error {
	return &engine.Error{Code: code, Message: fmt.Sprintf(format, args...)}
}

func notReady(why string) error {
	return &engine.Error{Code: engine.CodeNotReady, Message: why, Retryable: true}
}

func errTooLarge() error {
	return newError(codeTooLarge, "the request is above the limit of %d MiB; send fewer or shorter inputs", maxRequestBytes>>20)
}

func errSlowBody() error {
	return newError(codeSlowBody, "the request's body stopped arriving, or came too slowly; send it again")
}

// failure is an error as a caller is told it.
type failure struct {
	code      engine.Code
	field     string
	message   string
	retryable bool
	expired   bool // the caller's own deadline has passed
}

// classify decides what the caller of request id learns of err.
func classify(ctx context.Context, err error, id string) *failure {
	if fault, ok := errors.AsType[*params.Error](err); ok {
		err = invalid(fault.Field, "%s", fault.Message)
	}
	known, isKnown := errors.AsType[*engine.Error](err)
	expired := errors.Is(ctx.Err(), context.DeadlineExceeded)
	switch {
	case isKnown && (known.Code != engine.CodeInternal || known.Upstream):
		return &failure{code: known.Code, field: string(known.Field), message: known.Error(), retryable: known.Retryable, expired: expired}
	case !isKnown && ctx.Err() != nil && errors.Is(err, ctx.Err()):
		return &failure{code: engine.CodeCancelled, message: "the request was cancelled", expired: expired}
	}
	return &failure{code: engine.CodeInternal, message: "internal error; the server's log has the cause under request id " + id}
}

// cancelled wraps a failure to read from or write to a caller, which means that it has left.
func cancelled(err error) error {
	if err == nil {
		return nil
	}
	return &engine.Error{Code: engine.CodeCancelled, Message: "the connection was lost", Cause: err}
}

// statuses is the error table.
func (f *failure) statuses() (int, codes.Code) {
	switch f.code {
	case engine.CodeInvalidRequest, engine.CodeContextTooLong:
		return http.StatusBadRequest, codes.InvalidArgument
	case engine.CodePagesFull:
		if f.retryable {
			return http.StatusServiceUnavailable, codes.ResourceExhausted
		}
		return http.StatusBadRequest, codes.ResourceExhausted
	case engine.CodeQueueTimeout, engine.CodeNotReady:
		return http.StatusServiceUnavailable, codes.Unavailable
	case engine.CodeQueueFull:
		return http.StatusTooManyRequests, codes.ResourceExhausted
	case codeTooLarge:
		return http.StatusRequestEntityTooLarge, codes.ResourceExhausted
	case codeSlowBody:
		return http.StatusRequestTimeout, codes.DeadlineExceeded
	case codeUnauthenticated:
		return http.StatusUnauthorized, codes.Unauthenticated
	case codeForbidden:
		return http.StatusForbidden, codes.PermissionDenied
	case codeModelNotFound, codeRouteNotFound:
		return http.StatusNotFound, codes.NotFound
	case codeMethodNotAllowed:
		return http.StatusMethodNotAllowed, codes.Unimplemented
	case engine.CodeCancelled:
		if f.expired {
			return statusClientClosed, codes.DeadlineExceeded
		}
		return statusClientClosed, codes.Canceled
	default:
		return http.StatusInternalServerError, codes.Internal
	}
}
