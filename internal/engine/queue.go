package engine

import (
	"cmp"
	"container/list"
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sync/semaphore"

	"github.com/penstock-llm/penstock/internal/base/share"
	"github.com/penstock-llm/penstock/scheduler"
)

// queue is all that callers and the loop share, replies aside. It bounds the requests that wait: to
// start, whether or not the loop has taken them yet, or to be ranked.
type queue struct {
	places *share.Pool
	device *device
	onStep atomic.Pointer[func(tokens int)]

	mutex              sync.Mutex
	inbox              inbox
	unstarted, scoring int
	unreported         int // jobs that state does not count yet
	size               int // of the unstarted together, as the scheduler counts it
	state              scheduler.Stats
	failure            error
}

// ticket is what the jobs that were queued together have in common.
type ticket struct {
	places  *share.Claim
	scoring *semaphore.Weighted // of [maxScoring]
	// unstarted is its place in [loop.unstarted], until one of the jobs leaves the queue.
	unstarted *list.Element
}

// newTicket also gives the jobs' context, which ends if they must give way.
func (q *queue) newTicket(ctx context.Context, caller share.Caller) (context.Context, *ticket) {
	ctx, cancel := context.WithCancelCause(ctx)
	return ctx, &ticket{places: q.places.NewClaim(caller, func() { cancel(errGaveWay) }), scoring: semaphore.NewWeighted(maxScoring)}
}

// inbox is the news for the loop.
type inbox struct {
	arrivals      [][]*job // by ticket
	cancellations []cancellation
	rankings      []scheduler.Ranking
	closed        bool
}

type cancellation struct {
	job *job
	err *Error
}

func (q *queue) push(t *ticket, jobs []*job) *Error {
	size := sizeOf(jobs)
	q.mutex.Lock()
	defer q.mutex.Unlock()
	if err := q.takePlaces(t, len(jobs), size); err != nil || len(jobs) == 0 {
		return err
	}
	q.unstarted, q.size = q.unstarted+len(jobs), q.size+size
	q.unreported += len(jobs)
	now := time.Now()
	for _, j := range jobs {
		j.summary.Submitted = now
		caller := context.AfterFunc(j.ctx, func() { q.cancel(j, cancelled(j.ctx)) })
		device := context.AfterFunc(q.device.stuck, func() { j.reply.Abandon(deviceFailed(context.Cause(q.device.stuck))) })
		j.unwatch = func() {
			device()
			caller()
		}
	}
	q.inbox.arrivals = append(q.inbox.arrivals, jobs)
	q.device.wake()
	return nil
}

func (q *queue) takePlaces(t *ticket, requests, size int) *Error {
	if q.failed() != nil {
		return &Error{Code: CodeNotReady, Message: "the device has failed", Retryable: true, Cause: q.failed()}
	}
	if q.inbox.closed {
		return shuttingDown()
	}
	switch err := t.places.Grow(int64(requests)); {
	case errors.Is(err, share.ErrTooLarge):
		return &Error{Code: CodeQueueFull, Message: fmt.Sprintf(
			"%d prompts at once exceed the queue's %d places: send fewer at a time", requests, q.places.Capacity())}
	case err != nil && q.hasSpareFor(requests, size):
		t.places.Overdraw(int64(requests))
	case err != nil:
		return &Error{Code: CodeQueueFull, Retryable: true, Message: fmt.Sprintf(
			"the queue's %d places are full, and this call's %d would be more than its share: try again later", q.places.Capacity(), requests)}
	}
	return nil
}

// hasSpareFor lets a full queue grow by a sixteenth, for calls under a sixteenth of the size of its usual
// request. When every call has one prompt, none is the largest by places, and so none gives way.
func (q *queue) hasSpareFor(requests, size int) bool {
	const part = 16
	places := q.places.Capacity()
	return size*part*q.unstarted < q.size && q.places.Held()+int64(requests) <= places+places/part
}

func sizeOf(jobs []*job) (size int) {
	for _, j := range jobs {
		size += j.Size()
	}
	return size
}

// countScoring has a job that waits for its rewards hold a place. It is too late to refuse that job, but
// a slow scorer then holds new ones back.
func (q *queue) countScoring(j *job, change int) {
	q.mutex.Lock()
	defer q.mutex.Unlock()
	q.scoring += change
	j.ticket.places.Overdraw(int64(change))
}

func deviceFailed(cause error) *Error {
	return &Error{Code: CodeInternal, Message: cause.Error(), Cause: cause}
}

func shuttingDown() *Error {
	return &Error{Code: CodeNotReady, Message: "the server is shutting down", Retryable: true}
}

func (q *queue) cancel(j *job, err *Error) {
	q.mutex.Lock()
	defer q.mutex.Unlock()
	q.inbox.cancellations = append(q.inbox.cancellations, cancellation{j, err})
	q.device.wake()
}

// prune has the loop drop the losers from its cache, before it plans for any later arrival.
func (q *queue) prune(r scheduler.Ranking) {
	q.mutex.Lock()
	defer q.mutex.Unlock()
	q.inbox.rankings = append(q.inbox.rankings, r)
	q.device.wake()
}

func (q *queue) close() {
	q.mutex.Lock()
	defer q.mutex.Unlock()
	q.inbox.closed = true
	q.device.wake()
}

// take empties the inbox.
func (q *queue) take() inbox {
	q.mutex.Lock()
	defer q.mutex.Unlock()
	news := q.inbox
	q.inbox = inbox{closed: news.closed}
	return news
}

// report publishes the scheduler's state, and frees the places of jobs that have left the queue.
func (q *queue) report(state scheduler.Stats, received int, left []*job) {
	q.mutex.Lock()
	defer q.mutex.Unlock()
	q.state, q.unreported = state, q.unreported-received
	q.unstarted, q.size = q.unstarted-len(left), q.size-sizeOf(left)
	for _, j := range left {
		j.ticket.places.Shrink(1)
	}
}

// stop records that the loop has ended, by failure or not, and returns the jobs it never took.
func (q *queue) stop(failure error) []*job {
	q.mutex.Lock()
	defer q.mutex.Unlock()
	untaken := slices.Concat(q.inbox.arrivals...)
	q.inbox, q.failure = inbox{closed: true}, failure
	q.unstarted, q.unreported, q.size, q.state = 0, 0, 0, scheduler.Stats{Totals: q.state.Totals}
	return untaken
}

func (q *queue) stats() Stats {
	q.mutex.Lock()
	defer q.mutex.Unlock()
	state := Stats{Stats: q.state, Scoring: q.scoring}
	state.Running, state.Waiting = state.Running+q.scoring, q.unreported+state.Waiting+state.Preempted
	return state
}

func (q *queue) err() error {
	q.mutex.Lock()
	defer q.mutex.Unlock()
	return q.failed()
}

func (q *queue) failed() error { return cmp.Or(context.Cause(q.device.stuck), q.failure) }
