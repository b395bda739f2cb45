package work

import (
	"context"
	"fmt"
	"sync"
	"sync/atomic"
	"time"
)

// Scheduler has the slots of one server. It is safe for concurrent use.
type Scheduler struct {
	tiers [len(tierTimes)]*gate
	cores *gate
	calls atomic.Int64

	mutex   sync.Mutex
	running map[*task]struct{}
	// stuck ends, with a cause, when a task has stopped making progress.
	stuck context.Context
	stick context.CancelCauseFunc
}

// NewScheduler takes the number of cores, and how many slots memory allows in each of the last two tiers.
func NewScheduler(cores, large int) *Scheduler {
	half := max(1, cores/2)
	large = max(1, min(large, half))
	s := &Scheduler{
		tiers: [...]*gate{newGate(cores), newGate(half), newGate(large), newGate(large)},
		cores: newGate(half), running: map[*task]struct{}{},
	}
	s.stuck, s.stick = context.WithCancelCause(context.Background())
	return s
}

func (s *Scheduler) await(ctx context.Context, t *ticket) error {
	if t.isGranted() {
		return nil
	}
	select {
	case <-t.granted:
		return nil
	case <-ctx.Done():
		return context.Cause(ctx)
	case <-s.stuck.Done():
		return s.Err()
	}
}

func (s *Scheduler) setRunning(t *task, running bool) {
	s.mutex.Lock()
	defer s.mutex.Unlock()
	if running {
		s.running[t] = struct{}{}
	} else {
		delete(s.running, t)
	}
}

// Err is nil unless [Scheduler.Watch] has found a slot stuck. Nothing can take it back, so only a restart mends that.
func (s *Scheduler) Err() error { return context.Cause(s.stuck) }

// Watch returns when ctx ends, or when work has held a slot for the whole limit without a [Yield].
// It counts ticks, so that a process that was suspended is not taken for stuck.
func (s *Scheduler) Watch(ctx context.Context, limit time.Duration) {
	const ticks = 10
	for tick := time.Tick(max(limit/ticks, time.Millisecond)); s.age() <= ticks; {
		select {
		case <-ctx.Done():
			return
		case <-tick:
		}
	}
	s.stick(fmt.Errorf("work on a request has made no progress in the --stall-timeout of %v", limit))
}

// age adds a tick to each running task, and returns the most that any has.
func (s *Scheduler) age() (most int32) {
	s.mutex.Lock()
	defer s.mutex.Unlock()
	for t := range s.running {
		most = max(most, t.still.Add(1))
	}
	return most
}
