//go:build cuda

package cuda

import (
	"cmp"
	"math"
	"time"

	"gorgonia.org/cu"
)

// stopwatch times work on a stream, as the device sees it.
type stopwatch struct {
	stream     cu.Stream
	start, end cu.Event
}

func (b *backend) newStopwatch() (stopwatch, error) {
	start, startErr := b.newEvent(cu.DefaultEvent)
	end, endErr := b.newEvent(cu.DefaultEvent)
	return stopwatch{b.stream, start, end}, cmp.Or(startErr, endErr)
}

func (w stopwatch) time(queue func() error) (time.Duration, error) {
	if err := cmp.Or(w.start.Record(w.stream), queue(), w.end.Record(w.stream), w.end.Synchronize()); err != nil {
		return 0, err
	}
	milliseconds, err := w.start.Elapsed(w.end)
	return time.Duration(milliseconds * float64(time.Millisecond)), err
}

// clock is the tuner's sense of time.
type clock interface {
	now() time.Time
	// measure gives the least time of the work that queue puts on the stream, which is p done by how.
	measure(p problem, how method, queue func() error) (time.Duration, error)
}

// streamClock times work by events on a backend's stream.
type streamClock struct{ *backend }

func (streamClock) now() time.Time { return time.Now() }

func (c streamClock) measure(_ problem, _ method, queue func() error) (time.Duration, error) {
	// The first run loads the kernels, and the second makes their graph, without which we would time the host.
	if err := queue(); err != nil {
		return 0, err
	}
	const timedRuns = 3
	watch, err := c.newStopwatch()
	least := time.Duration(math.MaxInt64)
	for run := 0; run <= timedRuns && err == nil; run++ {
		var elapsed time.Duration
		elapsed, err = watch.time(queue)
		least = min(least, elapsed)
	}
	return least, err
}
