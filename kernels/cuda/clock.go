//go:build cuda

package cuda

import (
	"math"
	"time"

	"gorgonia.org/cu"
)

func (b *backend) makeStopwatch() (err error) {
	if b.stopwatch.start, err = b.newEvent(cu.DefaultEvent); err == nil {
		b.stopwatch.end, err = b.newEvent(cu.DefaultEvent)
	}
	return err
}

// timeOnDevice gives how long some work takes on the stream, as the device sees it.
func (b *backend) timeOnDevice(queue func() error) (time.Duration, error) {
	start, end := b.stopwatch.start, b.stopwatch.end
	if err := start.Record(b.stream); err != nil {
		return 0, err
	}
	if err := queue(); err != nil {
		return 0, err
	}
	if err := end.Record(b.stream); err != nil {
		return 0, err
	}
	if err := end.Synchronize(); err != nil {
		return 0, err
	}
	return between(start, end)
}

func between(start, end cu.Event) (time.Duration, error) {
	milliseconds, err := start.Elapsed(end)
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
	const timedRuns = 3
	err := queue()
	least := time.Duration(math.MaxInt64)
	for run := 0; run <= timedRuns && err == nil; run++ {
		var elapsed time.Duration
		elapsed, err = c.timeOnDevice(queue)
		least = min(least, elapsed)
	}
	return least, err
}
