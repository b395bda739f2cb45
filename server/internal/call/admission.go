package call

import (
	"context"
	"errors"
	"io"
	"runtime"
	"slices"
	"sync/atomic"

	"github.com/penstock-llm/penstock/internal/engine"
	"github.com/penstock-llm/penstock/internal/frontend"
	"github.com/penstock-llm/penstock/server/internal/wire"
)

// ChunkBytes is how much of a body must arrive within the client timeout. A body of one piece is
// small: large ones can take neither its room nor its turn.
const ChunkBytes = 64 << 10

// Admission bounds what requests cost before the engine's queue does: the bytes of their bodies, and
// how many are being parsed and tokenized, which takes many times those bytes.
type Admission struct {
	capacity     int64
	held         atomic.Int64
	small, large chan struct{} // hold a value for each call whose turn it is
}

func NewAdmission(capacity int64) *Admission {
	cores := runtime.GOMAXPROCS(0)
	// A turn with the largest body takes about ten times its size.
	large := max(1, min(cores/2, int(capacity/(8*wire.MaxRequestBytes))))
	return &Admission{capacity: capacity, small: make(chan struct{}, cores), large: make(chan struct{}, large)}
}

// Reservation is one request's share of an intake. The zero lease, a probe's, is under no bound.
type Reservation struct {
	admission *Admission
	bytes     int64
	slot      chan struct{}
}

// Read takes a body of at most limit bytes, counting them as they arrive, so that a length that is
// only claimed holds nothing. It calls expect before each piece.
func (l *Reservation) Read(from io.Reader, limit int, expect func()) ([]byte, error) {
	var body []byte
	for due := 0; ; {
		if len(body) >= due {
			expect()
			due = len(body) + ChunkBytes
		}
		if len(body) == cap(body) { // one byte more than the limit shows whether the body ends there
			body = slices.Grow(body, min(max(4096, 3*len(body)), limit+1-len(body)))
		}
		n, err := from.Read(body[len(body):cap(body)])
		if body = body[:len(body)+n]; len(body) > limit {
			return nil, ErrTooLarge()
		}
		if err := l.add(int64(n)); err != nil {
			return nil, err
		}
		if errors.Is(err, io.EOF) {
			return body, nil
		} else if err != nil {
			return nil, err
		}
	}
}

func (l *Reservation) add(bytes int64) error {
	if l.admission == nil {
		return nil
	}
	l.bytes += bytes
	room := l.admission.capacity
	if l.bytes > ChunkBytes {
		room -= room / 4
	}
	if l.admission.held.Add(bytes) <= room {
		return nil
	}
	l.Release() // at once, or requests that arrive together could all be refused
	return &frontend.Error{Code: engine.CodeQueueFull, Retryable: true, Message: "the server holds too many bytes of requests: try again later"}
}

func (l *Reservation) AcquireSlot(ctx context.Context) error {
	if l.admission == nil {
		return nil
	}
	turn := l.admission.small
	if l.bytes > ChunkBytes {
		turn = l.admission.large
	}
	select {
	case turn <- struct{}{}:
		l.slot = turn
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}

// ReleaseSlot must come before the call waits for anything: the engine, or its client.
func (l *Reservation) ReleaseSlot() {
	if l.slot != nil {
		<-l.slot
		l.slot = nil
	}
}

func (l *Reservation) Release() {
	l.ReleaseSlot()
	if l.bytes > 0 {
		l.admission.held.Add(-l.bytes)
		l.bytes = 0
	}
}

// Bytes is how many the lease holds.
func (l *Reservation) Bytes() int64 { return l.bytes }

// Held is the bytes of all open requests' bodies.
func (a *Admission) Held() int64 { return a.held.Load() }
