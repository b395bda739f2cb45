package engine

import "fmt"

// device is the one goroutine that uses a backend. Its models take turns, a step each, so that
// neither starves the other.
type device struct {
	loops   []*loop
	news    chan struct{} // holds a value if a queue may have changed since it was last taken
	stopped chan struct{}
}

func newDevice() *device {
	return &device{news: make(chan struct{}, 1), stopped: make(chan struct{})}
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

func (d *device) serve() (err error) {
	defer func() {
		if cause := recover(); cause != nil {
			err = fmt.Errorf("a step panicked: %v", cause)
		}
	}()
	for idle := true; ; {
		if idle {
			<-d.news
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
