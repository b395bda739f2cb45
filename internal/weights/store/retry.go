package store

import (
	"context"
	"errors"
	"fmt"
	"net/url"
	"time"

	"github.com/cenkalti/backoff/v5"
)

const maxAttempts = 4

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

// retry repeats attempt while its failures are transient, up to maxAttempts times. Each wait is twice the last.
func retry[T any](ctx context.Context, firstWait time.Duration, attempt func() (T, error)) (T, error) {
	waits := &backoff.ExponentialBackOff{InitialInterval: firstWait, Multiplier: 2, MaxInterval: time.Minute}
	return backoff.Retry(ctx, func() (T, error) {
		result, err := attempt()
		if !isTransient(err) {
			err = backoff.Permanent(err)
		}
		return result, err
	}, backoff.WithBackOff(waits), backoff.WithMaxTries(maxAttempts), backoff.WithMaxElapsedTime(0))
}
