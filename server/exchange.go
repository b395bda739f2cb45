package server

import (
	"io"
	"net/http"
	"time"
)

// maxDiscardBytes is how much of an unwanted body is read so that its sender sees the reply.
const maxDiscardBytes = 8 * maxRequestBytes

// exchange is the [http.ResponseWriter] that handlers get. It decides what becomes of the connection.
type exchange struct {
	http.ResponseWriter
	server *Server
	call   *call
	begun  bool
}

// Unwrap is for [http.ResponseController].
func (e *exchange) Unwrap() http.ResponseWriter { return e.ResponseWriter }

func (e *exchange) WriteHeader(status int) {
	e.begun = true
	e.call.lease.endTurn()
	if !e.call.bodyRead { // or net/http would wait for the body before it sends the reply
		_ = http.NewResponseController(e).EnableFullDuplex()
	}
	if !e.call.bodyRead || e.server.connections.crowded() || e.server.isDraining() {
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

// expectBody gives the client its time for the next piece.
func (e *exchange) expectBody() {
	_ = http.NewResponseController(e).SetReadDeadline(time.Now().Add(e.server.clientTimeout))
}

// discard reads a body after its reply. Many clients send all before they read, and would
// otherwise see a reset connection in place of the error.
func (e *exchange) discard(body io.Reader) {
	e.expectBody()
	if http.NewResponseController(e).Flush() == nil {
		_, _ = io.CopyN(io.Discard, body, maxDiscardBytes)
	}
}
