package work

import (
	"context"
	"io"
)

// Reader calls [Yield] before each read.
func Reader(ctx context.Context, from io.Reader) io.Reader { return reader{ctx, from} }

type reader struct {
	ctx  context.Context
	from io.Reader
}

func (r reader) Read(p []byte) (int, error) {
	if err := Yield(r.ctx); err != nil {
		return 0, err
	}
	return r.from.Read(p)
}

// Writer calls [Yield] before each write.
func Writer(ctx context.Context, to io.Writer) io.Writer { return writer{ctx, to} }

type writer struct {
	ctx context.Context
	to  io.Writer
}

func (w writer) Write(p []byte) (int, error) {
	if err := Yield(w.ctx); err != nil {
		return 0, err
	}
	return w.to.Write(p)
}
