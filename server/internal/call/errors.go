package call

import (
	"context"
	"errors"
	"fmt"
	"net/http"

	"google.golang.org/grpc/codes"

	"github.com/penstock-llm/penstock/internal/base/work"
	"github.com/penstock-llm/penstock/internal/engine"
	"github.com/penstock-llm/penstock/internal/frontend"
	"github.com/penstock-llm/penstock/internal/params"
	"github.com/penstock-llm/penstock/server/internal/wire"
)

// The codes that arise before the engine is reached, and the one for success.
const (
	codeOK               engine.Code = "OK"
	CodeTooLarge                     = frontend.CodeTooLarge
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

// The refusals of a body that is above [wire.MaxRequestBytes], and of one that missed the client timeout.
var (
	ErrTooLarge = Errorf(CodeTooLarge, "the request is above the limit of %d MiB; send fewer or shorter inputs", wire.MaxRequestBytes>>20)
	ErrSlowBody = Errorf(codeSlowBody, "the request's body stopped arriving, or came too slowly; send it again")
)

// Failure is an error as a caller is told it.
type Failure struct {
	Code      engine.Code
	Field     string
	Message   string
	Retryable bool
	expired   bool // the caller's own deadline has passed
}

// Classify decides what the caller of request id learns of err. If the server has ended ctx, it learns why.
func Classify(ctx context.Context, err error, id string) *Failure {
	if cause, ok := errors.AsType[*frontend.Error](context.Cause(ctx)); ok {
		err = cause
	}
	if fault, ok := errors.AsType[*params.Error](err); ok {
		err = wire.Invalid(fault.Field, "%s", fault.Message)
	}
	if errors.Is(err, work.ErrAllowance) {
		err = Errorf(CodeTooLarge, "%v; send fewer or shorter inputs", work.ErrAllowance)
	}
	known, isKnown := errors.AsType[*frontend.Error](err)
	expired := errors.Is(ctx.Err(), context.DeadlineExceeded)
	switch {
	case isKnown && (known.Code != engine.CodeInternal || known.Upstream):
		return &Failure{Code: known.Code, Field: known.Field, Message: known.Error(), Retryable: known.Retryable, expired: expired}
	case !isKnown && (errors.Is(err, context.Canceled) || errors.Is(err, context.DeadlineExceeded) || errors.Is(err, context.Cause(ctx))):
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

// statuses has every code that a call can end with.
var statuses = map[engine.Code]struct {
	http int
	grpc codes.Code
}{
	codeOK:                    {http.StatusOK, codes.OK},
	engine.CodeInvalidRequest: {http.StatusBadRequest, codes.InvalidArgument},
	engine.CodeContextTooLong: {http.StatusBadRequest, codes.InvalidArgument},
	engine.CodePagesFull:      {http.StatusBadRequest, codes.ResourceExhausted},
	engine.CodeQueueTimeout:   {http.StatusServiceUnavailable, codes.Unavailable},
	engine.CodeNotReady:       {http.StatusServiceUnavailable, codes.Unavailable},
	engine.CodeQueueFull:      {http.StatusTooManyRequests, codes.ResourceExhausted},
	engine.CodeCancelled:      {statusClientClosed, codes.Canceled},
	engine.CodeInternal:       {http.StatusInternalServerError, codes.Internal},
	CodeTooLarge:              {http.StatusRequestEntityTooLarge, codes.ResourceExhausted},
	codeSlowBody:              {http.StatusRequestTimeout, codes.DeadlineExceeded},
	codeUnauthenticated:       {http.StatusUnauthorized, codes.Unauthenticated},
	CodeForbidden:             {http.StatusForbidden, codes.PermissionDenied},
	CodeModelNotFound:         {http.StatusNotFound, codes.NotFound},
	CodeRouteNotFound:         {http.StatusNotFound, codes.NotFound},
	CodeMethodNotAllowed:      {http.StatusMethodNotAllowed, codes.Unimplemented},
}

// Statuses gives the failure's HTTP status and gRPC code.
func (f *Failure) Statuses() (int, codes.Code) {
	s, known := statuses[f.Code]
	switch {
	case !known:
		s = statuses[engine.CodeInternal]
	case f.Code == engine.CodePagesFull && f.Retryable:
		s.http = http.StatusServiceUnavailable
	case f.Code == engine.CodeCancelled && f.expired:
		s.grpc = codes.DeadlineExceeded
	}
	return s.http, s.grpc
}
