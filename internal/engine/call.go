package engine

import (
	"context"

	"github.com/penstock-llm/penstock/internal/base/share"
)

// Call is what the requests of one API call have in common, those that it sends a reward model included.
type Call struct {
	Caller share.Caller
	// Priority orders a caller's calls: the lower goes first.
	Priority int64
	// Memory may be nil.
	Memory Memory
}

type callKey struct{}

// WithCall has the requests that are submitted under ctx belong to a call. Without one, each submission
// is a call of its own, by a caller with no name.
func WithCall(ctx context.Context, c *Call) context.Context {
	return context.WithValue(ctx, callKey{}, c)
}

func callOf(ctx context.Context) *Call {
	if c, ok := ctx.Value(callKey{}).(*Call); ok {
		return c
	}
	return &Call{}
}
