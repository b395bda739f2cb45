package call

import (
	"bytes"
	"cmp"
	"compress/gzip"
	"compress/zlib"
	"context"
	"errors"
	"io"
	"strings"
	"unicode/utf8"

	"github.com/penstock-llm/penstock/internal/base/work"
	"github.com/penstock-llm/penstock/internal/frontend"
	"github.com/penstock-llm/penstock/server/internal/wire"
)

// ChunkBytes is how much of a body must arrive within each client timeout.
const ChunkBytes = 64 << 10

// bodyCharge is what a call holds for having a body or a message.
type bodyCharge struct {
	size int64 // of all that was read
	// fixed is the call's own cost, buffers hold what was read, and decoded is what became of it.
	fixed, buffers, decoded int64
}

func (b bodyCharge) bytes() int64 { return b.fixed + b.buffers + b.decoded }

// Read takes a body of at most limit bytes. Its buffer grows as they arrive, so that a length that is only
// claimed holds nothing. It calls expect before each [ChunkBytes], for the transport to renew its deadline.
func (r *Reservation) Read(from io.Reader, limit int, expect func()) ([]byte, error) {
	var body []byte
	for due := 0; ; {
		if len(body) >= due {
			expect()
			due = len(body) + ChunkBytes
		}
		if err := r.Err(); err != nil {
			return nil, err
		}
		if len(body) == cap(body) { // one byte more than the limit shows whether the body ends there
			more := min(max(4096, 3*len(body)), limit+1-len(body))
			if err := r.admitBuffer(more, limit); err != nil {
				return nil, err
			}
			body = append(make([]byte, 0, len(body)+more), body...)
		}
		n, err := from.Read(body[len(body):cap(body)])
		if body = body[:len(body)+n]; len(body) > limit {
			return nil, ErrTooLarge
		}
		if errors.Is(err, io.EOF) {
			return body, r.changeBody(func(b *bodyCharge) { b.size += int64(len(body)) })
		} else if err != nil {
			return nil, err
		}
	}
}

func (r *Reservation) admitBuffer(bytes, limit int) error {
	return r.changeBody(func(b *bodyCharge) {
		b.fixed = callBytes + r.HeaderBytes
		b.buffers += int64(bytes)
		if limit < wire.MaxRequestBytes { // it is the body's length, which decoding doubles
			r.expected = max(r.expected, 2*int64(limit))
		}
	})
}

// AdmitDecoded adds what the body is about to be decoded to.
func (r *Reservation) AdmitDecoded(bytes int) error {
	return r.changeBody(func(b *bodyCharge) { b.decoded += int64(bytes) })
}

// DropBody gives back the body as it was read, and some bytes of what it was decoded to.
func (r *Reservation) DropBody(decoded int) {
	_ = r.changeBody(func(b *bodyCharge) { b.buffers, b.decoded = 0, max(0, b.decoded-int64(decoded)) }) // less always fits
}

// Release gives back all that a stream's last message held.
func (r *Reservation) Release() {
	_ = r.changeBody(func(b *bodyCharge) { *b, r.expected = bodyCharge{}, 0 }) // less always fits
}

func (r *Reservation) changeBody(change func(*bodyCharge)) error {
	r.mutex.Lock()
	defer r.mutex.Unlock()
	change(&r.body)
	err := r.admit()
	if err != nil { // at once, or requests that arrive together could all be refused
		r.body = bodyCharge{}
		_ = r.admit()
	}
	return err
}

// Bytes is the size of the body.
func (r *Reservation) Bytes() int64 { return r.body.size }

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
