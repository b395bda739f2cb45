package httpserve

import (
	"context"
	"encoding/json/v2"
	"errors"
	"io"
	"net/http"
	"os"
	"sync/atomic"
	"time"

	"github.com/penstock-llm/penstock/internal/frontend"
	"github.com/penstock-llm/penstock/server/internal/call"
	"github.com/penstock-llm/penstock/server/internal/conns"
	"github.com/penstock-llm/penstock/server/internal/wire"
)

// maxDiscardBytes is how much of an unwanted body is read so that its sender sees the reply.
const maxDiscardBytes = 8 * wire.MaxRequestBytes

// requestBytes is about what a request takes, beside its connection and headers, until its body arrives.
const requestBytes = 4 << 10

// Exchange is the [http.ResponseWriter] that handlers get. It reads the body within the call's bounds,
// writes the reply, and decides whether the connection is kept.
type Exchange struct {
	http.ResponseWriter
	Call *call.Call

	ctx       context.Context // the call's
	pieces    pieces
	server    *Server
	conn      *connection
	use       *conns.Use
	working   atomic.Bool
	bodyRead  bool // to its end
	begun     bool // the reply's headers are written
	streaming bool // and they are those of an event stream
}

// count makes the request a use of its connection, and gives a context that ends if it has to give way.
func (e *Exchange) count(r *http.Request, keyless bool) context.Context {
	e.conn = r.Context().Value(connectionKey{}).(*connection)
	ctx, cancel := context.WithCancelCause(r.Context())
	giveWay := func(why error) {
		cancel(why)
		if !e.working.Load() { // it waits for its client, and nothing else would interrupt that
			_ = e.conn.counted.Close()
		}
	}
	bytes := conns.HeaderBytes(r.Header) + int64(2*len(r.RequestURI)+len(r.Host))
	e.Call.Reservation.HeaderBytes = bytes
	if keyless {
		e.use = e.conn.counted.Keyless(bytes, giveWay)
	} else {
		e.use = e.conn.counted.Keyed(e.Call.Caller, requestBytes+bytes, giveWay)
	}
	return ctx
}

// Unwrap is for [http.ResponseController].
func (e *Exchange) Unwrap() http.ResponseWriter { return e.ResponseWriter }

// WriteHeader frees the call's slot, and closes the connection after this reply if it should not be reused.
func (e *Exchange) WriteHeader(status int) {
	e.begun = true
	e.Call.ReleaseSlot()
	e.Call.Reservation.OnStall(func(error) { _ = e.conn.counted.Close() })
	if !e.bodyRead { // or net/http would wait for the body before it sends the reply
		_ = http.NewResponseController(e).EnableFullDuplex()
	}
	if !e.bodyRead || e.server.options.Connections.Crowded() || e.server.options.Draining() {
		e.Header().Set("Connection", "close")
	}
	e.ResponseWriter.WriteHeader(status)
}

func (e *Exchange) Write(p []byte) (int, error) {
	if !e.begun {
		e.WriteHeader(http.StatusOK)
	}
	return e.ResponseWriter.Write(p)
}

// ReadBody returns a request's whole body, decompressed, once the call holds a slot to decode it in.
func (e *Exchange) ReadBody(r *http.Request) ([]byte, error) {
	if r.ContentLength > wire.MaxRequestBytes {
		return nil, call.ErrTooLarge
	}
	limit := wire.MaxRequestBytes
	if r.ContentLength >= 0 {
		limit = int(r.ContentLength)
	}
	e.Call.Reservation.OnStall(func(error) { _ = e.conn.SetReadDeadline(time.Now()) })
	body, err := e.Call.Reservation.Read(r.Body, limit, func() {
		e.use.ExpectBody()
		e.expectBody()
	})
	if _, known := errors.AsType[*frontend.Error](err); known {
		return nil, err
	} else if errors.Is(err, os.ErrDeadlineExceeded) {
		return nil, call.ErrSlowBody
	} else if err != nil {
		return nil, wire.Invalid("body", "could not be read: %v", err)
	}
	e.bodyRead = true
	// net/http reads on to notice a disconnect, and would take a timeout for one.
	_ = http.NewResponseController(e).SetReadDeadline(time.Time{})
	e.working.Store(true)
	if err := e.use.BeginWork(r.Context()); err != nil {
		return nil, err
	}
	if body, err = e.Call.Unpack(r.Context(), body, r.Header.Get("Content-Encoding"), wire.MaxRequestBytes); err != nil {
		return nil, err
	}
	return body, e.Call.Reservation.AdmitDecoded(wire.JSONBytes(body))
}

// ReadJSON decodes a request's body into v.
func (e *Exchange) ReadJSON(r *http.Request, v any, options ...json.Options) error {
	body, err := e.ReadBody(r)
	if err != nil {
		return err
	}
	return wire.DecodeJSON(r.Context(), body, v, options...)
}

// expectBody gives the client one timeout to send the next chunk of its body.
func (e *Exchange) expectBody() {
	_ = http.NewResponseController(e).SetReadDeadline(time.Now().Add(e.server.options.ClientTimeout))
}

// discard reads a body after its reply. Many clients send all before they read, and would
// otherwise see a reset connection in place of the error.
func (e *Exchange) discard(body io.Reader) {
	e.use.DiscardBody()
	e.expectBody()
	if http.NewResponseController(e).Flush() == nil {
		_, _ = io.CopyN(io.Discard, body, maxDiscardBytes)
	}
}
