// Package work shares the processor between calls for what they do outside the engine, so that cheap
// work goes first.
//
// What work will cost shows only by doing it. So it starts in the first of several tiers, each of which has
// a few slots, and moves to the next when it has had that tier's time. The first has a slot for every core.
// The others take turns on half of the cores, and leave the rest to the engine. Expensive work thus waits
// only behind its like, and little of it is in progress at once.
//
// work.go has what the work itself calls, task.go moves it through the tiers, gate.go picks among those who
// wait, and scheduler.go has the slots and notices one that is stuck.
package work

import (
	"context"
	"errors"
	"sync/atomic"
	"time"

	"github.com/penstock-llm/penstock/internal/base/share"
)

// Allowance is the time for all of one call's [Do]. It is a backstop, far above what real requests take.
const Allowance = time.Minute

// ErrAllowance stops a call that has used its [Allowance].
var ErrAllowance = errors.New("preparing the request took more than the limit of 60 seconds of work")

// Call is the work of one request.
type Call struct {
	scheduler *Scheduler
	caller    *share.Caller
	number    int64 // in the order of beginning
	own       task  // between Acquire and Release

	bytes atomic.Int64
	used  atomic.Int64 // of the allowance
}

type taskKey struct{}

// Begin gives a call, and the context for its work. caller is read whenever the call takes a slot.
func (s *Scheduler) Begin(ctx context.Context, caller *share.Caller) (context.Context, *Call) {
	c := &Call{scheduler: s, caller: caller, number: s.calls.Add(1)}
	c.own.call = c
	return context.WithValue(ctx, taskKey{}, &c.own), c
}

// Acquire waits for a slot in which to decode or encode that many bytes, and gives up any that it held.
// Acquire, Release and any [Yield] between them belong to one goroutine.
func (c *Call) Acquire(ctx context.Context, bytes int) error {
	c.Release()
	c.bytes.Store(int64(bytes))
	c.own.tier = tierFor(c.estimate())
	return c.own.acquire(ctx)
}

// Release frees the slot, if one is held. Call it before [Do], and before waiting for anything else.
func (c *Call) Release() { c.own.release() }

// estimate is the least that the call's size may cost.
func (c *Call) estimate() time.Duration { return time.Duration(c.bytes.Load()) * timePerByte }

// Do runs f in a slot of its own. Several goroutines of a call may use it at once.
//
// If f proves expensive while the next tier is full, it is stopped and later run again from the start, so
// that it holds no memory while it waits. It must therefore have no effect but its results. If [Yield]
// has failed, Do returns that error, whatever f made of it.
func Do(ctx context.Context, f func(context.Context) error) error {
	outer, ok := ctx.Value(taskKey{}).(*task)
	if !ok {
		return orCause(ctx, f(ctx))
	}
	t := &task{call: outer.call, tier: tierFor(outer.call.estimate()), repeatable: true}
	defer t.release()
	for ctx := context.WithValue(ctx, taskKey{}, t); ; t.release() {
		if err := t.acquire(ctx); err != nil {
			return err
		}
		if err := f(ctx); t.err == nil {
			return orCause(ctx, err)
		} else if !errors.Is(t.err, errPostponed) {
			return t.err
		}
	}
}

// orCause blames a failure on the end of ctx, if that has come.
func orCause(ctx context.Context, err error) error {
	if err != nil && ctx.Err() != nil {
		return context.Cause(ctx)
	}
	return err
}

// Yield is called by long work, at least once a millisecond, and may wait while other work has a turn.
// After an error the work must stop. Outside a slot it only notices cancellation.
func Yield(ctx context.Context) error {
	if ctx.Err() != nil {
		return context.Cause(ctx)
	}
	t, ok := ctx.Value(taskKey{}).(*task)
	if !ok {
		return nil
	}
	if t.err == nil && t.slot != nil {
		t.err = t.checkpoint(ctx)
	}
	return t.err
}
