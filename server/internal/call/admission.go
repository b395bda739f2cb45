package call

import (
	"bytes"
	"cmp"
	"compress/gzip"
	"compress/zlib"
	"context"
	"errors"
	"io"
	"slices"
	"strings"
	"sync/atomic"
	"unicode/utf8"

	"github.com/penstock-llm/penstock/internal/base/work"
	"github.com/penstock-llm/penstock/internal/engine"
	"github.com/penstock-llm/penstock/internal/frontend"
	"github.com/penstock-llm/penstock/server/internal/wire"
)

// ChunkBytes is how much of a body must arrive within each client timeout. A body of at most this size
// counts as small. Small ones have a quarter of the memory to themselves, so
// that large ones can't starve them.
const ChunkBytes = 64 << 10

// Admission bounds the bytes of requests' bodies.
type Admission struct {
	capacity int64
	held     atomic.Int64
}

// NewAdmission takes the most bytes that all open requests' bodies may hold together.
func NewAdmission(capacity int64) *Admission {
	return &Admission{capacity: capacity}
}

// Held is the bytes of all open requests' bodies.
func (a *Admission) Held() int64 { return a.held.Load() }

// Reservation is what one call holds of an [Admission]: its body's bytes.
// The zero value, which a probe has, is under no bound.
type Reservation struct {
	admission *Admission
	bytes     int64
}

// Read takes a body of at most limit bytes. It reserves them as they arrive, so that a length that is only
// claimed holds nothing. It calls expect before each [ChunkBytes], for the transport to renew its deadline.
func (r *Reservation) Read(from io.Reader, limit int, expect func()) ([]byte, error) {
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
			return nil, ErrTooLarge
		}
		if err := r.add(int64(n)); err != nil {
			return nil, err
		}
		if errors.Is(err, io.EOF) {
			return body, nil
		} else if err != nil {
			return nil, err
		}
	}
}

func (r *Reservation) add(bytes int64) error {
	if r.admission == nil {
		return nil
	}
	r.bytes += bytes
	limit := r.admission.capacity
	if r.bytes > ChunkBytes {
		limit -= limit / 4
	}
	if r.admission.held.Add(bytes) <= limit {
		return nil
	}
	r.Release() // at once, or requests that arrive together could all be refused
	return &frontend.Error{Code: engine.CodeQueueFull, Retryable: true, Message: "the server holds too many bytes of requests: try again later"}
}

// Release frees the bytes.
func (r *Reservation) Release() {
	if r.bytes > 0 {
		r.admission.held.Add(-r.bytes)
		r.bytes = 0
	}
}

// Bytes is how many are reserved.
func (r *Reservation) Bytes() int64 { return r.bytes }

// Inflate holds a compressed body to the same bounds as any other, once it is decompressed.
func (r *Reservation) Inflate(ctx context.Context, body []byte, encoding string, limit int) (_ []byte, err error) {
	var plain io.Reader
	switch strings.ToLower(encoding) {
	case "", "identity":
		return body, nil
	case "gzip", "x-gzip":
		plain, err = gzip.NewReader(work.Reader(ctx, bytes.NewReader(body)))
	case "deflate":
		plain, err = zlib.NewReader(work.Reader(ctx, bytes.NewReader(body)))
	default:
		if utf8.Valid(body) { // some clients name their character set here
			return body, nil
		}
		return nil, wire.Invalid("Content-Encoding", "must be gzip or deflate, not %.40q", encoding)
	}
	if err == nil {
		body, err = r.Read(work.Reader(ctx, plain), limit, func() {})
	}
	if _, known := errors.AsType[*frontend.Error](err); err != nil && !known {
		return nil, cmp.Or(work.Yield(ctx), wire.Invalid("body", "is not the %s data that Content-Encoding says: %v", encoding, err))
	}
	return body, err
}
