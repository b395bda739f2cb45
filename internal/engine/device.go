package engine

import (
	"context"
	"fmt"
	"sync/atomic"
	"time"
)

// device is the one goroutine that uses a backend. Its models take turns, a step each, so that
// neither starves the other.
type device struct {
	loops   []*loop
	news    chan struct{} // holds a value if a queue may have changed since it was last taken
	stopped chan struct{}

	// progress rises with each step, and is odd while the device waits for work.
	progress atomic.Uint64
	// extraSteps is how many more full steps' worth of rows the latest one has, as an encoder's long input may.
	extraSteps atomic.Int64
	// stuck ends, with a cause, when a step has taken too long.
	stuck context.Context
	stick context.CancelCauseFunc
}

func newDevice() *device {
	d := &device{news: make(chan struct{}, 1), stopped: make(chan struct{})}
	d.stuck, d.stick = context.WithCancelCause(context.Background())
	return d
}

func (d *device) wake() {
	select {
	case d.news <- struct{}{}:
	default:
	}
}

// run serves until an engine is closed or the backend fails, which ends every model on it.
func (d *device) run() {
	defer close(d.stopped)
	failure := d.serve()
	for _, l := range d.loops {
		l.stop(failure)
	}
}

// watch gives the device up if one step takes longer than limit for each full step's rows. It counts ticks
// instead of reading the clock, so that a process that was suspended is not taken for stuck.
func (d *device) watch(limit time.Duration) {
	const ticks = 10
	ticker := time.NewTicker(max(limit/ticks, time.Millisecond))
	defer ticker.Stop()
	for last, still := uint64(0), int64(0); still < ticks*(1+d.extraSteps.Load()); still++ {
		select {
		case <-d.stopped:
			return
		case <-ticker.C:
		}
		if now := d.progress.Load(); now != last || now%2 == 1 {
			last, still = now, -1
		}
	}
	d.stick(&StallError{limit})
}

func (d *device) serve() (err error) {
	defer func() {
		if cause := recover(); cause != nil {
			err = fmt.Errorf("a step panicked: %v", cause)
		}
	}()
	for idle := true; ; {
		if idle {
			d.progress.Add(1)
			<-d.news
			d.progress.Add(1)
		}
		idle = true
		for _, l := range d.loops {
			news := l.queue.take()
			l.receive(news)
			if news.closed {
				return d.finishSteps()
			}
			if err := l.advance(); err != nil {
				return err
			}
			d.progress.Add(2)
			idle = idle && l.idle()
		}
	}
}

func (d *device) finishSteps() error {
	for _, l := range d.loops {
		for l.scheduler.InFlight() > 0 {
			if err := l.collect(); err != nil {
				return err
			}
		}
	}
	return nil
}
