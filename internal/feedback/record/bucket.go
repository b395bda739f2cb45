package record

import (
	"context"
	"errors"
	"time"

	"github.com/penstock-llm/penstock/internal/weights/store"
)

const (
	// bucketLinger weighs what a crash loses against the number of objects.
	bucketLinger = 5 * time.Second
	checkTimeout = 10 * time.Second
	putTimeout   = time.Minute
)

var errNoAnswer = errors.New("the store gave no answer in time; check the network and AWS_ENDPOINT_URL")

// bucket puts each batch in an object of its own.
type bucket struct {
	address string
	kind    Kind

	prefix *store.Prefix // nil after a failure, so that the keys are looked for again
	// name is that of the batch which failed. A put whose answer was lost is then replaced, and not doubled.
	name string
}

func (*bucket) linger() time.Duration { return bucketLinger }

func (b *bucket) check(ctx context.Context) error {
	ctx, cancel := context.WithTimeoutCause(ctx, checkTimeout, errNoAnswer)
	defer cancel()
	name := probeName()
	if err := b.put(ctx, name, nil); err != nil {
		return err
	}
	_ = b.prefix.Remove(ctx, name) // keys that may only write leave an empty object
	return nil
}

func (b *bucket) write(ctx context.Context, lines []byte) (int, error) {
	ctx, cancel := context.WithTimeoutCause(ctx, putTimeout, errNoAnswer)
	defer cancel()
	if b.name == "" {
		b.name = fileName(b.kind)
	}
	if err := b.put(ctx, b.name, lines); err != nil {
		return 0, err
	}
	b.name = ""
	return len(lines), nil
}

func (b *bucket) put(ctx context.Context, name string, data []byte) (err error) {
	if b.prefix == nil {
		if b.prefix, err = store.OpenPrefix(ctx, b.address); err != nil {
			return err
		}
	}
	if err = b.prefix.Put(ctx, name, data); err != nil {
		b.prefix = nil
	}
	return err
}
