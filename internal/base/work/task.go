package work

import (
	"context"
	"errors"
	"math"
	"runtime"
	"slices"
	"sync/atomic"
	"time"
)

// tierTimes is how long work may run before it must leave each tier.
var tierTimes = [...]time.Duration{3 * time.Millisecond, 40 * time.Millisecond, 600 * time.Millisecond, math.MaxInt64}

const (
	// quantum is one turn on a core.
	quantum = 2 * time.Millisecond
	// timePerByte is about what it takes to decode dense JSON.
	timePerByte = 25 * time.Nanosecond
)

func tierFor(cost time.Duration) int {
	tier, _ := slices.BinarySearch(tierTimes[:], cost)
	return tier
}

var errPostponed = errors.New("the work must wait for its turn")

// task is one goroutine's work for a call.
type task struct {
	call       *Call
	repeatable bool // see [Do]
	tier       int
	err        error // that Yield has returned

	slot, core *ticket // it runs while it has a slot and, past the first tier, a core
	// used leaves out the longest time between checkpoints, in which the goroutine may not have run at all.
	used, longest time.Duration
	last          time.Time    // of a checkpoint
	still         atomic.Int32 // ticks of [Scheduler.Watch] since then
}

func (t *task) acquire(ctx context.Context) error {
	if t.overdrawn() {
		return ErrAllowance
	}
	t.slot, t.used, t.longest = t.join(t.call.scheduler.tiers[t.tier]), 0, 0
	t.err = t.resume(ctx)
	return t.err
}

func (t *task) overdrawn() bool { return t.repeatable && time.Duration(t.call.used.Load()) > Allowance }

// join goes by a call's size only until it has proved expensive. All of one tier then cost the same.
func (t *task) join(g *gate) *ticket {
	cost := t.call.estimate()
	if tier := max(t.tier, tierFor(time.Duration(t.call.used.Load()))); tier > 0 {
		cost = tierTimes[tier]
	}
	return g.join(*t.call.caller, cost, t.call.number)
}

// resume waits for the slot that the task has asked for, and then for a core. After an error it holds neither.
func (t *task) resume(ctx context.Context) error {
	s := t.call.scheduler
	s.setRunning(t, false)
	err := s.await(ctx, t.slot)
	if err == nil && t.tier > 0 {
		previous := t.core
		t.core = t.join(s.cores)
		previous.leave() // only now, so that the task competes for the next turn
		err = s.await(ctx, t.core)
	}
	if err != nil {
		t.release()
		return err
	}
	t.last = time.Now()
	t.still.Store(0)
	s.setRunning(t, true)
	return nil
}

func (t *task) release() {
	if t.slot == nil {
		return
	}
	t.call.scheduler.setRunning(t, false)
	t.core.leave()
	t.slot.leave()
	t.slot, t.core = nil, nil
}

func (t *task) checkpoint(ctx context.Context) error {
	t.charge()
	switch {
	case t.overdrawn():
		return ErrAllowance
	case t.used > tierTimes[t.tier]:
		return t.moveUp(ctx)
	case t.core != nil && t.last.Sub(t.core.since) >= quantum:
		runtime.Gosched() // goroutines that need no slot, such as a stream's, may be waiting for this thread
		return t.resume(ctx)
	}
	return nil
}

func (t *task) charge() {
	elapsed := time.Since(t.last)
	charged := min(elapsed, t.longest)
	t.last, t.used, t.longest = t.last.Add(elapsed), t.used+charged, max(elapsed, t.longest)
	if t.repeatable {
		t.call.used.Add(int64(charged))
	}
	t.still.Store(0)
}

func (t *task) moveUp(ctx context.Context) error {
	t.tier++
	next := t.join(t.call.scheduler.tiers[t.tier])
	if t.repeatable && !next.isGranted() {
		next.leave()
		return errPostponed
	}
	t.release()
	t.slot = next
	return t.resume(ctx)
}
