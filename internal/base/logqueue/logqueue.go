// Package logqueue is a log that nothing waits for. Lines are queued, and written in order by a goroutine
// that runs while there are any. Those that don't fit, or can't be written, are dropped and counted.
package logqueue

import (
	"context"
	"log/slog"
	"sync"
	"time"
)

const (
	// maxLines lets every request of a full queue and a full batch end at once.
	maxLines = 16384
	maxBytes = 4 << 20
	// patience is the longest that [Queue.Flush] waits.
	patience = time.Second
)

// Queue holds the lines that are not yet written. It is safe for concurrent use.
type Queue struct {
	out slog.Handler

	mutex             sync.Mutex
	waiting           []line
	lines, bytes      int // waiting, or taken and not yet written
	dropped, reported int64
	uncapped          bool
	emptied           chan struct{} // nil unless the goroutine runs
}

type line struct {
	bytes int
	write func() error
}

// New gives a queue of records for a handler, which may block, fail or panic.
func New(out slog.Handler) *Queue { return &Queue{out: out} }

// Dropped counts the lines that were lost.
func (q *Queue) Dropped() int64 {
	q.mutex.Lock()
	defer q.mutex.Unlock()
	return q.dropped
}

// Uncap keeps all later lines, however full the queue is. It is for a process's last words.
func (q *Queue) Uncap() {
	q.mutex.Lock()
	defer q.mutex.Unlock()
	q.uncapped = true
}

// Flush waits until the lines are written, but at most a second.
func (q *Queue) Flush() {
	q.mutex.Lock()
	emptied := q.emptied
	q.mutex.Unlock()
	if emptied != nil {
		select {
		case <-emptied:
		case <-time.After(patience):
		}
	}
}

func (q *Queue) add(l line) {
	q.mutex.Lock()
	defer q.mutex.Unlock()
	if !q.uncapped && (q.lines == maxLines || q.bytes+l.bytes > maxBytes) {
		q.dropped++
		return
	}
	q.waiting, q.lines, q.bytes = append(q.waiting, l), q.lines+1, q.bytes+l.bytes
	if q.emptied == nil {
		q.emptied = make(chan struct{})
		go q.drain()
	}
}

func (q *Queue) drain() {
	for batch := q.take(); batch != nil; batch = q.take() {
		for i, l := range batch {
			q.finish(l, succeeds(l.write))
			batch[i] = line{} // its room is free, so its memory must be
		}
		q.reportDropped()
	}
}

// take gives the waiting lines. If there are none, the goroutine must end.
func (q *Queue) take() (batch []line) {
	q.mutex.Lock()
	defer q.mutex.Unlock()
	if batch, q.waiting = q.waiting, nil; batch == nil {
		close(q.emptied)
		q.emptied = nil
	}
	return batch
}

func (q *Queue) finish(l line, written bool) {
	q.mutex.Lock()
	defer q.mutex.Unlock()
	q.lines, q.bytes = q.lines-1, q.bytes-l.bytes
	if !written {
		q.dropped++
	}
}

// reportDropped tells of the lines lost since the last report that got through.
func (q *Queue) reportDropped() {
	dropped := q.Dropped()
	if dropped == q.reported || !q.out.Enabled(context.Background(), slog.LevelWarn) {
		return
	}
	record := slog.NewRecord(time.Now(), slog.LevelWarn, "log lines were dropped, since the log did not take them", 0)
	record.AddAttrs(slog.Int64("lines", dropped-q.reported))
	if succeeds(func() error { return q.out.Handle(context.Background(), record) }) {
		q.reported = dropped
	}
}

// succeeds contains a panic, which on this goroutine would end the process.
func succeeds(write func() error) bool {
	defer func() { _ = recover() }()
	return write() == nil
}
