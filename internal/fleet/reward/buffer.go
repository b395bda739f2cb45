package reward

import (
	"context"

	"github.com/penstock-llm/penstock/internal/engine"
)

// buffer charges the call that is being scored before it grows.
type buffer struct {
	ctx  context.Context
	data []byte
}

func (b *buffer) Write(p []byte) (int, error) {
	if len(b.data)+len(p) > cap(b.data) {
		more := max(len(p), cap(b.data)/2)
		if err := engine.Hold(b.ctx, more); err != nil {
			return 0, err
		}
		b.data = append(make([]byte, 0, cap(b.data)+more), b.data...)
	}
	b.data = append(b.data, p...)
	return len(p), nil
}
