package record

import (
	"bytes"
	"encoding/json/jsontext"
	"encoding/json/v2"
	"errors"
	"slices"
	"sync"
)

const (
	// batchBytes is the size at which a batch takes no more lines, and waits no longer.
	batchBytes = 4 << 20
	// One request may take a quarter of a queue's free room, so large ones always leave some for smaller ones.
	fairPart = 4
)

var errUnwritten = errors.New("the store had not taken them when the server shut down")

// queue holds encoded lines until they are stored.
type queue struct {
	losses *losses
	grew   chan struct{} // signalled after lines are added

	mutex   sync.Mutex
	batches [][]byte // oldest first
	sealed  bool     // the first is being written, and takes no more
	free    int      // bytes, less those of the batches and of the lines being encoded
	closed  bool
}

func newQueue(capacity int, l *losses) *queue {
	return &queue{losses: l, free: capacity, grew: make(chan struct{}, 1)}
}

// add queues all of the lines or none. They are known to take at least so many bytes.
func add[Line any](q *queue, lines []Line, least int) error {
	c := &claim{queue: q}
	err := c.grow(least)
	for i := 0; i < len(lines) && err == nil; i++ {
		if err = json.MarshalWrite(c, lines[i], json.Deterministic(true), jsontext.AllowInvalidUTF8(true)); err == nil {
			_, err = c.Write(newline)
		}
	}
	if err = c.settle(err); err != nil {
		q.losses.count(len(lines), err)
	}
	return err
}

var newline = []byte{'\n'}

// claim takes a queue's room as lines are encoded, so that encoding stops as soon as they can't fit.
type claim struct {
	*queue
	taken   int
	encoded []byte
}

func (c *claim) grow(size int) error {
	c.mutex.Lock()
	defer c.mutex.Unlock()
	if size <= c.taken {
		return nil
	}
	if size > (c.free+c.taken)/fairPart {
		return ErrFull
	}
	c.free, c.taken = c.free+c.taken-size, size
	return nil
}

func (c *claim) Write(p []byte) (int, error) {
	if err := c.grow(len(c.encoded) + len(p)); err != nil {
		return 0, err
	}
	c.encoded = append(c.encoded, p...)
	return len(p), nil
}

// settle queues what is encoded, unless that has failed or the queue has closed.
func (c *claim) settle(err error) error {
	c.mutex.Lock()
	defer c.mutex.Unlock()
	c.free += c.taken
	switch {
	case c.closed:
		return ErrClosed
	case errors.Is(err, ErrFull):
		return ErrFull // without the encoder's wrapping
	case err != nil || len(c.encoded) == 0:
		return err
	}
	c.free -= len(c.encoded)
	if last := len(c.batches) - 1; last < 0 || last == 0 && c.sealed || len(c.batches[last]) >= batchBytes {
		c.batches = append(c.batches, c.encoded)
	} else {
		c.batches[last] = append(c.batches[last], c.encoded...)
	}
	select {
	case c.grew <- struct{}{}:
	default:
	}
	return nil
}

// backlog is the size of the oldest batch.
func (q *queue) backlog() int {
	q.mutex.Lock()
	defer q.mutex.Unlock()
	if len(q.batches) == 0 {
		return 0
	}
	return len(q.batches[0])
}

// oldest gives a batch, which stays in the queue until it is [queue.stored].
func (q *queue) oldest() []byte {
	q.mutex.Lock()
	defer q.mutex.Unlock()
	if q.sealed = len(q.batches) > 0; !q.sealed {
		return nil
	}
	return q.batches[0]
}

// stored frees the first n bytes of the oldest batch, and gives how many lines they were.
func (q *queue) stored(n int) (lines int) {
	q.mutex.Lock()
	defer q.mutex.Unlock()
	if !q.sealed { // they were abandoned meanwhile
		return 0
	}
	lines = bytes.Count(q.batches[0][:n], newline)
	q.free += n
	if q.batches[0] = q.batches[0][n:]; len(q.batches[0]) == 0 {
		q.batches, q.sealed = slices.Delete(q.batches, 0, 1), false
	}
	return lines
}

func (q *queue) close() {
	q.mutex.Lock()
	defer q.mutex.Unlock()
	q.closed = true
}

// abandon counts all that is left as lost.
func (q *queue) abandon() {
	q.mutex.Lock()
	defer q.mutex.Unlock()
	for _, batch := range q.batches {
		q.losses.count(bytes.Count(batch, newline), errUnwritten)
	}
	q.batches, q.sealed = nil, false
	q.losses.report()
}
