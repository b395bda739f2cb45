package store

import (
	"context"
	"io"
	"sync"
)

// rangeOpener reads the bytes of a file from one offset up to another.
type rangeOpener func(ctx context.Context, from, to int64) (io.ReadCloser, error)

// rangeReader reads a file in order while its next ranges download in parallel. The bytes on disk are thus always a
// prefix of the file, which can be hashed and resumed like any other download.
type rangeReader struct {
	start      func(from, to int64) *pendingRange
	next, size int64
	step       int64
	pending    []*pendingRange
	unread     []byte
	stop       func()
}

// pendingRange hands over its bytes as they come, so that a slow link doesn't look stalled.
type pendingRange struct {
	chunks chan []byte
	err    error // may be read once pieces is closed
}

func readAhead(ctx context.Context, offset, size, step int64, open rangeOpener) io.ReadCloser {
	ctx, cancel := context.WithCancel(ctx)
	var running sync.WaitGroup
	start := func(from, to int64) *pendingRange {
		// The channel can hold the whole range, even if it arrives a packet at a time.
		r := &pendingRange{chunks: make(chan []byte, (to-from)/1024+1)}
		running.Go(func() {
			defer close(r.chunks)
			r.err = r.receive(ctx, open, from, to)
		})
		return r
	}
	return &rangeReader{start: start, next: offset, size: size, step: step, stop: func() { cancel(); running.Wait() }}
}

func (r *pendingRange) receive(ctx context.Context, open rangeOpener, from, to int64) error {
	body, err := open(ctx, from, to)
	if err != nil {
		return err
	}
	defer body.Close()
	for buffer := make([]byte, to-from); len(buffer) > 0; {
		n, err := body.Read(buffer)
		select {
		case r.chunks <- buffer[:n]:
		case <-ctx.Done():
			return context.Cause(ctx)
		}
		if buffer = buffer[n:]; err != nil && len(buffer) > 0 {
			return err
		}
	}
	return nil
}

func (r *rangeReader) Read(buffer []byte) (int, error) {
	for len(r.unread) == 0 {
		for ; len(r.pending) < parallelParts && r.next < r.size; r.next += r.step {
			r.pending = append(r.pending, r.start(r.next, min(r.next+r.step, r.size)))
		}
		if len(r.pending) == 0 {
			return 0, io.EOF
		}
		first := r.pending[0]
		var more bool
		if r.unread, more = <-first.chunks; !more {
			if first.err != nil {
				return 0, first.err
			}
			r.pending = r.pending[1:]
		}
	}
	n := copy(buffer, r.unread)
	r.unread = r.unread[n:]
	return n, nil
}

func (r *rangeReader) Close() error {
	r.stop()
	return nil
}
