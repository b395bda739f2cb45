//go:build cuda

package cuda

import (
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
	start, err := b.newEvent(cu.DefaultEvent)
	if err != nil {
		return stopwatch{}, err
	}
	end, err := b.newEvent(cu.DefaultEvent)
	return stopwatch{b.stream, start, end}, err
}

func (w stopwatch) time(queue func() error) (time.Duration, error) {
	if err := w.start.Record(w.stream); err != nil {
		return 0, err
	}
	if err := queue(); err != nil {
		return 0, err
	}
	if err := w.end.Record(w.stream); err != nil {
		return 0, err
	}
	if err := w.end.Synchronize(); err != nil {
		return 0, err
	}
	milliseconds, err := w.start.Elapsed(w.end)
	return time.Duration(milliseconds * float64(time.Millisecond)), err
}

// clock times methods for the tuner. Tests replace it with a scripted one.
type clock interface {
	now() time.Time
	// measure returns the best time of several runs of queue, which launches problem p with method how.
	measure(p problem, how method, queue func() error) (time.Duration, error)
}

// streamClock times work by events on a backend's stream.
type streamClock struct{ *backend }

func (streamClock) now() time.Time { return time.Now() }

func (c streamClock) measure(_ problem, _ method, queue func() error) (time.Duration, error) {
	// The first run loads the kernels. The second captures their graph, which keeps launch overhead out of the later ones.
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
