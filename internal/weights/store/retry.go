package store

import (
	"context"
	"errors"
	"fmt"
	"net/url"
	"time"
)

// maxFailures is how many attempts in a row may fail without gaining anything.
const maxFailures = 4

// transientError marks a failure that another attempt may get past.
type transientError struct{ error }

func (e transientError) Unwrap() error { return e.error }

func isTransient(err error) bool {
	_, transient := errors.AsType[transientError](err)
	return transient
}

// unreachable explains a request that got no answer from the server that a variable names.
func unreachable(server, variable string, err error) error {
	if wrapped, ok := errors.AsType[*url.Error](err); ok {
		err = wrapped.Err // its URL may be a long signed one
	}
	if errors.Is(err, context.DeadlineExceeded) {
		err = errors.New("no answer in time")
	}
	return transientError{fmt.Errorf("cannot reach %s (%w); check the network, HTTPS_PROXY and %s", server, err, variable)}
}

// retry repeats attempt while its failures are transient. An attempt that advanced starts the
// count again, so a long download survives any number of dropped connections.
func retry(ctx context.Context, firstWait time.Duration, attempt func() (advanced bool, err error)) error {
	for failures := 1; ; failures++ {
		advanced, err := attempt()
		if advanced {
			failures = 1
		}
		if !isTransient(err) || failures == maxFailures {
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
