package call

import (
	"context"
	"runtime"

	"github.com/penstock-llm/penstock/server/internal/wire"
)

// Slots bound how many requests are being parsed and tokenized at once. Small bodies have their own, so
// that large ones can't starve them.
type Slots struct {
	small, large chan struct{} // with a value for each that is taken
}

// NewSlots takes the most bytes that all open requests may hold together.
func NewSlots(memory int64) *Slots {
	cores := runtime.GOMAXPROCS(0)
	// Parsing the largest body takes about ten times its size.
	large := max(1, min(cores/2, int(memory/(8*wire.MaxRequestBytes))))
	return &Slots{small: make(chan struct{}, cores), large: make(chan struct{}, large)}
}

// AcquireSlot waits for a parse slot that suits the size of the body. A probe needs none.
func (c *Call) AcquireSlot(ctx context.Context) error {
	if c.Kind == Probe {
		return nil
	}
	slots := c.observer.options.Slots.small
	if c.Reservation.Bytes() > ChunkBytes {
		slots = c.observer.options.Slots.large
	}
	select {
	case slots <- struct{}{}:
		c.slot = slots
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}

// ReleaseSlot frees the parse slot, if one is held. Call it before waiting for the engine or the client.
func (c *Call) ReleaseSlot() {
	if c.slot != nil {
		<-c.slot
		c.slot = nil
	}
}
