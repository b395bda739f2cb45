package httpserve

import (
	"bytes"
	"net/http"

	"github.com/penstock-llm/penstock/server/internal/call"
	"github.com/penstock-llm/penstock/server/internal/wire"
)

const (
	// PieceBytes is how much of a reply is encoded before it is sent. A shorter reply has a Content-Length.
	PieceBytes = 256 << 10
	// unchargedBytes of a reply are part of what any call holds.
	unchargedBytes = 4 << 10
)

// pieces is the state of a reply that is sent while it is encoded.
type pieces struct {
	failed error // of the first piece that was not sent
	torn   bool  // the client has part of an event, so no other may follow
}

// SpillEvents sends what is encoded of a stream if it makes a piece, and returns what is left. The rest
// goes to [Exchange.WriteEvents], which reports any failure.
func (e *Exchange) SpillEvents(encoded []byte) []byte {
	if len(encoded) < PieceBytes {
		return encoded
	}
	return e.spill(encoded, e.WriteEvents)
}

// SpillJSON is [Exchange.SpillEvents] for a whole reply, whose rest goes to [Exchange.WriteBody].
func (e *Exchange) SpillJSON(encoded []byte) []byte {
	if len(encoded) < PieceBytes {
		return encoded
	}
	return e.spill(encoded, func(piece []byte) error {
		e.Header().Set("Content-Type", JSONType)
		return e.send(http.StatusOK, piece)
	})
}

// spill then waits for a slot in which to encode the next piece. That is dear enough to wait behind small
// requests, and cheap enough not to wait behind long work, as it would for every piece.
func (e *Exchange) spill(piece []byte, send func([]byte) error) []byte {
	if e.pieces.failed = send(piece); e.pieces.failed == nil {
		e.pieces.failed = e.Call.AcquireSlot(e.ctx, PieceBytes)
	}
	return piece[:0]
}

// Err is the failure of a piece, after which encoding more is in vain.
func (e *Exchange) Err() error { return e.pieces.failed }

// send writes some of a reply, which counts against the call until the connection has taken it.
func (e *Exchange) send(status int, encoded []byte) error {
	if e.pieces.failed != nil {
		return e.pieces.failed
	}
	e.Call.ReleaseSlot()
	if len(encoded) > unchargedBytes {
		if err := e.Call.Reservation.Charge(cap(encoded)); err != nil {
			return err
		}
		defer e.Call.Reservation.Refund(cap(encoded))
	}
	if !e.begun {
		e.WriteHeader(status)
	}
	_, err := e.Write(encoded)
	e.pieces.torn = err != nil || !bytes.HasSuffix(encoded, []byte(EventEnd))
	return call.Cancelled(err)
}

// jsonBody gathers what an encoder writes, and spills it.
type jsonBody struct {
	exchange *Exchange
	spill    func(*Exchange, []byte) []byte
	encoded  []byte
}

func (b *jsonBody) Write(p []byte) (int, error) {
	b.encoded = b.spill(b.exchange, append(b.encoded, p...))
	return len(p), b.exchange.Err()
}

// WriteReply is [Exchange.WriteJSON] for a success that may be large.
func (e *Exchange) WriteReply(v any) error {
	body := jsonBody{exchange: e, spill: (*Exchange).SpillJSON}
	if err := wire.WriteJSON(&body, v); err != nil {
		return err
	}
	return e.WriteBody(http.StatusOK, JSONType, body.encoded)
}

// WriteEvent sends one server-sent event, which may be large.
func (e *Exchange) WriteEvent(v any) error {
	body := jsonBody{exchange: e, spill: (*Exchange).SpillEvents, encoded: []byte(EventStart)}
	if err := wire.WriteJSON(&body, v); err != nil {
		return err
	}
	return e.WriteEvents(append(body.encoded, EventEnd...))
}
