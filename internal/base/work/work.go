// Package work shares the processor between calls for what they do outside the engine.
package work

import "context"

// Yield is called by long work, at least once a millisecond. After an error the work must stop.
func Yield(ctx context.Context) error { return context.Cause(ctx) }
