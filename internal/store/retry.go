package store

import (
	"context"
	"errors"
	"time"
)

// maxFailures is how many attempts in a row may fail without gaining anything.
const maxFailures = 4

// transientError marks a failure that another attempt may get past.
type transientError struct{ error }

func (e transientError) Unwrap() error { return e.error }

// retry repeats attempt while its failures are transient. An attempt that advanced starts the
// count again, so a long download survives any number of dropped connections.
func retry(ctx context.Context, firstWait time.Duration, attempt func() (advanced bool, err error)) error {
	for failures := 1; ; failures++ {
		advanced, err := attempt()
		if advanced {
			failures = 1
		}
		if _, transient := errors.AsType[transientError](err); !transient || failures == maxFailures {
			return err
		}
		if err := pause(ctx, firstWait<<(failures-1)); err != nil {
			return err
		}
	}
}

func pause(ctx context.Context, wait time.Duration) error {
	select {
	case <-ctx.Done():
		return ctx.Err()
	case <-time.After(wait):
		return nil
	}
}
