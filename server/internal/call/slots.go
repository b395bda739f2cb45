package call

import (
	"context"
	"runtime"

	"github.com/penstock-llm/penstock/internal/base/work"
	"github.com/penstock-llm/penstock/server/internal/wire"
)

// NewSlots takes the most bytes that all open requests may hold together.
func NewSlots(memory int64) *work.Scheduler {
	// The dearest work takes about ten times the size of the largest body.
	return work.NewScheduler(runtime.GOMAXPROCS(0), int(memory/(8*wire.MaxRequestBytes)))
}

// AcquireSlot waits for a slot in which to decode or encode that many bytes. A probe needs none.
func (c *Call) AcquireSlot(ctx context.Context, bytes int) error {
	if c.Kind == Probe {
		return nil
	}
	return c.work.Acquire(ctx, bytes)
}

// ReleaseSlot frees the slot, if one is held. Call it before waiting for the engine or the client.
func (c *Call) ReleaseSlot() {
	if c.work != nil { // until it runs, it has none
		c.work.Release()
	}
}

// Do is [work.Do] for the goroutine that handles the call.
func (c *Call) Do(ctx context.Context, f func(context.Context) error) error {
	c.ReleaseSlot()
	return work.Do(ctx, f)
}

// Unpack returns a body decompressed, once the call holds a slot in which to decode it.
func (c *Call) Unpack(ctx context.Context, body []byte, encoding string, limit int) ([]byte, error) {
	if err := c.AcquireSlot(ctx, len(body)); err != nil {
		return nil, err
	}
	plain, err := c.Reservation.Inflate(ctx, body, encoding, limit)
	if err != nil || len(plain) <= len(body) {
		return plain, err
	}
	return plain, c.AcquireSlot(ctx, len(plain))
}
