package httpserve

import (
	"net/http"
	"strconv"

	"github.com/penstock-llm/penstock/server/internal/call"
	"github.com/penstock-llm/penstock/server/internal/wire"
)

// A server-sent event is one line of JSON between these.
const (
	EventStart = "data: "
	EventEnd   = "\n\n"
)

// WriteEvents sends server-sent events in one write, after the stream's headers if they are due.
func (e *Exchange) WriteEvents(events []byte) error {
	if len(events) == 0 {
		e.Call.ReleaseSlot()
		return e.Err()
	}
	if !e.streaming {
		e.streaming = true
		e.Header().Set("Content-Type", "text/event-stream")
		e.Header().Set("Cache-Control", "no-cache")
		e.Header().Set("X-Accel-Buffering", "no") // or nginx holds the events back
		e.WriteHeader(http.StatusOK)
	}
	if err := e.send(http.StatusOK, events); err != nil {
		return err
	}
	return call.Cancelled(http.NewResponseController(e).Flush())
}

// JSONType has no charset suffix, because KServe's client compares it exactly.
const JSONType = "application/json"

// WriteJSON sends a whole reply.
func (e *Exchange) WriteJSON(status int, v any) error {
	body, err := wire.AppendJSON(nil, v)
	if err != nil {
		return err
	}
	return e.WriteBody(status, JSONType, body)
}

// WriteBody sends a whole reply that is encoded already, or the rest of one.
func (e *Exchange) WriteBody(status int, contentType string, body []byte) error {
	if !e.begun {
		e.Header().Set("Content-Type", contentType)
		e.Header().Set("Content-Length", strconv.Itoa(len(body)))
	}
	return e.send(status, body)
}

// WriteProbe answers 200 if the probe passed, and otherwise 503.
func (e *Exchange) WriteProbe(passed bool, body wire.Object[any]) error {
	if !passed {
		return e.WriteJSON(http.StatusServiceUnavailable, body)
	}
	return e.WriteJSON(http.StatusOK, body)
}

// writeFailure answers with a failure's body, or ends with it a stream that has begun.
func (e *Exchange) writeFailure(f *call.Failure, body any) error {
	if e.pieces.torn || e.begun && !e.streaming {
		panic(http.ErrAbortHandler) // only a broken connection tells the client that its reply is not whole
	}
	e.pieces.failed = nil
	if e.streaming {
		event, err := wire.AppendJSON([]byte(EventStart), body)
		if err != nil {
			return err
		}
		return e.WriteEvents(append(event, EventEnd...))
	}
	if f.Retryable {
		e.Header().Set("Retry-After", strconv.Itoa(call.RetryAfterSeconds))
	}
	status, _ := f.Statuses()
	return e.WriteJSON(status, body)
}
