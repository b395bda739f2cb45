package engine

import (
	"context"

	"github.com/penstock-llm/penstock/internal/base/share"
	"github.com/penstock-llm/penstock/scheduler"
)

// Call is what the requests of one API call have in common, those that it sends a reward model included.
type Call struct {
	Caller share.Caller
	// Priority orders a caller's calls: the lower goes first.
	Priority int64
	// Memory may be nil.
	Memory Memory

	// size is the sum of its prompts' sizes in the scheduler. A reward model's requests inherit it.
	size int
}

type callKey struct{}

// WithCall has the requests that are submitted under ctx belong to a call. Without one, each submission
// is a call of its own, by a caller with no name.
func WithCall(ctx context.Context, c *Call) context.Context {
	return context.WithValue(ctx, callKey{}, c)
}

// measure is called with a call's requests, before they are queued.
func (c *Call) measure(requests []*Validated) {
	if c.size > 0 {
		return
	}
	for _, r := range requests {
		c.size += r.Size()
	}
}

// shareOf places the call's index'th request in a scheduler.
func (c *Call) shareOf(index int) scheduler.Share {
	return scheduler.Share{Caller: c.Caller.Name, Weight: c.Caller.Weight, Priority: c.Priority, CallSize: c.size, Index: index}
}

func callOf(ctx context.Context) *Call {
	if c, ok := ctx.Value(callKey{}).(*Call); ok {
		return c
	}
	return &Call{}
}
