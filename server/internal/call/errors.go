package call

import (
	"context"
	"errors"
	"fmt"
	"net/http"

	"google.golang.org/grpc/codes"

	"github.com/penstock-llm/penstock/internal/engine"
	"github.com/penstock-llm/penstock/internal/frontend"
	"github.com/penstock-llm/penstock/internal/params"
	"github.com/penstock-llm/penstock/server/internal/wire"
)

// The codes that arise before the engine is reached, and the one for success.
const (
	codeOK               engine.Code = "OK"
	CodeTooLarge         engine.Code = "REQUEST_TOO_LARGE"
	codeSlowBody         engine.Code = "REQUEST_TIMEOUT"
	codeUnauthenticated  engine.Code = "UNAUTHENTICATED"
	CodeForbidden        engine.Code = "FORBIDDEN"
	CodeModelNotFound    engine.Code = "MODEL_NOT_FOUND"
	CodeRouteNotFound    engine.Code = "ROUTE_NOT_FOUND"
	CodeMethodNotAllowed engine.Code = "METHOD_NOT_ALLOWED"
)

const (
	// RetryAfterSeconds is the delay that goes with a retryable failure.
	RetryAfterSeconds = 1
	// statusClientClosed is nginx's status for a caller that left. It is rarely seen by anyone.
	statusClientClosed = 499
)

// Errorf is an error whose message is for the caller.
func Errorf(code engine.Code, format string, args ...any) error {
	return &frontend.Error{Code: code, Message: fmt.Sprintf(format, args...)}
}

// NotReady tells the caller to try again, later or elsewhere.
func NotReady(why string) error {
	return &frontend.Error{Code: engine.CodeNotReady, Message: why, Retryable: true}
}

// ErrTooLarge refuses a body above [wire.MaxRequestBytes].
func ErrTooLarge() error {
	return Errorf(CodeTooLarge, "the request is above the limit of %d MiB; send fewer or shorter inputs", wire.MaxRequestBytes>>20)
}

// ErrSlowBody refuses a body that missed the client timeout.
func ErrSlowBody() error {
	return Errorf(codeSlowBody, "the request's body stopped arriving, or came too slowly; send it again")
}

// Failure is an error as a caller is told it.
type Failure struct {
	Code      engine.Code
	Field     string
	Message   string
	Retryable bool
	expired   bool // the caller's own deadline has passed
}

// Classify decides what the caller of request id learns of err.
func Classify(ctx context.Context, err error, id string) *Failure {
	if fault, ok := errors.AsType[*params.Error](err); ok {
		err = wire.Invalid(fault.Field, "%s", fault.Message)
	}
	known, isKnown := errors.AsType[*frontend.Error](err)
	expired := errors.Is(ctx.Err(), context.DeadlineExceeded)
	switch {
	case isKnown && (known.Code != engine.CodeInternal || known.Upstream):
		return &Failure{Code: known.Code, Field: known.Field, Message: known.Error(), Retryable: known.Retryable, expired: expired}
	case !isKnown && ctx.Err() != nil && errors.Is(err, ctx.Err()):
		return &Failure{Code: engine.CodeCancelled, Message: "the request was cancelled", expired: expired}
	}
	return &Failure{Code: engine.CodeInternal, Message: "internal error; the server's log has the cause under request id " + id}
}

// Cancelled wraps a failure to read from or write to a caller, which means that it has left.
func Cancelled(err error) error {
	if err == nil {
		return nil
	}
	return &frontend.Error{Code: engine.CodeCancelled, Message: "the connection was lost", Cause: err}
}

// Statuses gives the failure's HTTP status and gRPC code.
func (f *Failure) Statuses() (int, codes.Code) {
	switch f.Code {
	case engine.CodeInvalidRequest, engine.CodeContextTooLong:
		return http.StatusBadRequest, codes.InvalidArgument
	case engine.CodePagesFull:
		if f.Retryable {
			return http.StatusServiceUnavailable, codes.ResourceExhausted
		}
		return http.StatusBadRequest, codes.ResourceExhausted
	case engine.CodeQueueTimeout, engine.CodeNotReady:
		return http.StatusServiceUnavailable, codes.Unavailable
	case engine.CodeQueueFull:
		return http.StatusTooManyRequests, codes.ResourceExhausted
	case CodeTooLarge:
		return http.StatusRequestEntityTooLarge, codes.ResourceExhausted
	case codeSlowBody:
		return http.StatusRequestTimeout, codes.DeadlineExceeded
	case codeUnauthenticated:
		return http.StatusUnauthorized, codes.Unauthenticated
	case CodeForbidden:
		return http.StatusForbidden, codes.PermissionDenied
	case CodeModelNotFound, CodeRouteNotFound:
		return http.StatusNotFound, codes.NotFound
	case CodeMethodNotAllowed:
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
