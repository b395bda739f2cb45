package server

import (
	"errors"
	"io"
	"net/http"
	"os"
	"time"

	"github.com/penstock-llm/penstock/internal/engine"
)

// maxDiscardBytes is how much of an unwanted body is read so that its sender sees the reply.
const maxDiscardBytes = 8 * maxRequestBytes

// exchange is the [http.ResponseWriter] that handlers get. It decides what becomes of the connection.
type exchange struct {
	http.ResponseWriter
	Call *call

	server    *HTTPServer
	bodyRead  bool // to its end
	begun     bool // the reply's headers are written
	streaming bool // and they are those of an event stream
}

// Unwrap is for [http.ResponseController].
func (e *exchange) Unwrap() http.ResponseWriter { return e.ResponseWriter }

func (e *exchange) WriteHeader(status int) {
	e.begun = true
	e.Call.lease.endTurn()
	if !e.bodyRead { // or net/http would wait for the body before it sends the reply
		_ = http.NewResponseController(e).EnableFullDuplex()
	}
	if !e.bodyRead || e.server.connections.crowded() || e.server.options.Draining() {
		e.Header().Set("Connection", "close")
	}
	e.ResponseWriter.WriteHeader(status)
}

func (e *exchange) Write(p []byte) (int, error) {
	if !e.begun {
		e.WriteHeader(http.StatusOK)
	}
	return e.ResponseWriter.Write(p)
}

// readBody returns a request's whole body, once it is the call's turn.
func (e *exchange) readBody(r *http.Request) ([]byte, error) {
	if r.ContentLength > maxRequestBytes {
		return nil, errTooLarge()
	}
	limit := maxRequestBytes
	if r.ContentLength >= 0 {
		limit = int(r.ContentLength)
	}
	body, err := e.Call.lease.read(r.Body, limit, e.expectBody)
	if _, known := errors.AsType[*engine.Error](err); known {
		return nil, err
	} else if errors.Is(err, os.ErrDeadlineExceeded) {
		return nil, errSlowBody()
	} else if err != nil {
		return nil, invalid("body", "could not be read: %v", err)
	}
	e.bodyRead = true
	// net/http reads on to notice a disconnect, and would take a timeout for one.
	_ = http.NewResponseController(e).SetReadDeadline(time.Time{})
	if body, err = e.Call.lease.inflate(body, r.Header.Get("Content-Encoding"), maxRequestBytes); err != nil {
		return nil, err
	}
	return body, e.Call.lease.awaitTurn(r.Context())
}

// expectBody gives the client its time for the next piece.
func (e *exchange) expectBody() {
	_ = http.NewResponseController(e).SetReadDeadline(time.Now().Add(e.server.options.ClientTimeout))
}

// discard reads a body after its reply. Many clients send all before they read, and would
// otherwise see a reset connection in place of the error.
func (e *exchange) discard(body io.Reader) {
	e.expectBody()
	if http.NewResponseController(e).Flush() == nil {
		_, _ = io.CopyN(io.Discard, body, maxDiscardBytes)
	}
}

// NoRoute is the error for a path that no route has.
func (e *exchange) NoRoute(r *http.Request) error { return e.server.options.NoRoute(r) }
