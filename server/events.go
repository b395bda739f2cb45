package server

import (
	"net/http"
	"strconv"
)

// A server-sent event is one line of JSON between these.
const (
	eventStart = "data: "
	eventEnd   = "\n\n"
)

// writeEvents sends server-sent events in one write, after the stream's headers if they are due.
func (e *exchange) writeEvents(events []byte) error {
	if !e.streaming {
		e.streaming = true
		e.Header().Set("Content-Type", "text/event-stream")
		e.Header().Set("Cache-Control", "no-cache")
		e.Header().Set("X-Accel-Buffering", "no") // or nginx holds the events back
		e.WriteHeader(http.StatusOK)
	}
	if _, err := e.Write(events); err != nil {
		return cancelled(err)
	}
	return cancelled(http.NewResponseController(e).Flush())
}

// jsonType has no charset suffix, because KServe's client compares it exactly.
const jsonType = "application/json"

// writeJSON sends a whole reply.
func (e *exchange) writeJSON(status int, v any) error {
	body, err := appendJSON(nil, v)
	if err != nil {
		return err
	}
	return e.writeBody(status, jsonType, body)
}

// writeBody sends a whole reply that is encoded already.
func (e *exchange) writeBody(status int, contentType string, body []byte) error {
	e.Header().Set("Content-Type", contentType)
	e.Header().Set("Content-Length", strconv.Itoa(len(body)))
	e.WriteHeader(status)
	_, err := e.Write(body)
	return cancelled(err)
}

// writeProbe answers 200 if the probe passed, and otherwise 503.
func (e *exchange) writeProbe(passed bool, body object[any]) error {
	if !passed {
		return e.writeJSON(http.StatusServiceUnavailable, body)
	}
	return e.writeJSON(http.StatusOK, body)
}

// writeFailure answers with a failure's body, or ends with it a stream that has begun.
func (e *exchange) writeFailure(f *failure, body any) error {
	if e.streaming {
		event, err := appendJSON([]byte(eventStart), body)
		if err != nil {
			return err
		}
		return e.writeEvents(append(event, eventEnd...))
	}
	if f.retryable {
		e.Header().Set("Retry-After", strconv.Itoa(retryAfterSeconds))
	}
	status, _ := f.statuses()
	return e.writeJSON(status, body)
}
