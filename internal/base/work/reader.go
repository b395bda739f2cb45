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
