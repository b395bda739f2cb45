package store

import (
	"context"
	"io"
	"sync"
)

// rangeOpener reads the bytes of a file from one offset up to another.
type rangeOpener func(ctx context.Context, from, to int64) (io.ReadCloser, error)

// pendingRange hands over its bytes as they come, so that a slow link doesn't look stalled.
type pendingRange struct {
	chunks chan []byte
	err    error // may be read once chunks is closed
}

// copyRanges writes a file from offset on, in order, while its next ranges download in parallel. The bytes on disk are
// thus always a prefix of the file, which can be hashed and resumed like any other download.
func copyRanges(ctx context.Context, w io.Writer, offset, size, step int64, open rangeOpener) error {
	var running sync.WaitGroup
	defer running.Wait()
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	for pending := []*pendingRange(nil); offset < size || len(pending) > 0; pending = pending[1:] {
		for ; len(pending) < parallelParts && offset < size; offset += step {
			from, to := offset, min(offset+step, size)
			// The channel can hold the whole range, even if it arrives a packet at a time.
			r := &pendingRange{chunks: make(chan []byte, (to-from)/1024+1)}
			pending = append(pending, r)
			running.Go(func() {
				defer close(r.chunks)
				r.err = r.receive(ctx, open, from, to)
			})
		}
		for chunk := range pending[0].chunks {
			if _, err := w.Write(chunk); err != nil {
				return err
			}
		}
		if err := pending[0].err; err != nil {
			return err
		}
	}
	return nil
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
