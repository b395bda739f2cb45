package engine

import (
	"cmp"
	"context"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"github.com/penstock-llm/penstock/scheduler"
)

// queue is all that callers and the loop share, replies aside. It bounds the requests that are
// accepted but have not started, whether or not the loop has taken them yet.
type queue struct {
	places int
	device *device
	onStep atomic.Pointer[func(tokens int)]

	mutex sync.Mutex
	inbox inbox
	// requests and their prompts' tokens count against the bounds.
	requests, tokens int
	state            scheduler.Stats
	failure          error
}

// inbox is the news for the loop.
type inbox struct {
	arrivals      []*job
	cancellations []cancellation
	rankings      []scheduler.Ranking
	closed        bool
}

type cancellation struct {
	job *job
	err *Error
}

func (q *queue) push(jobs []*job) *Error {
	tokens := 0
	for _, j := range jobs {
		tokens += j.inputTokens()
	}
	q.mutex.Lock()
	defer q.mutex.Unlock()
	if err := q.refusal(len(jobs), tokens); err != nil {
		return err
	}
	q.requests, q.tokens = q.requests+len(jobs), q.tokens+tokens
	now := time.Now()
	for _, j := range jobs {
		j.submitted = now
		caller := context.AfterFunc(j.ctx, func() { q.cancel(j, cancelled(j.ctx)) })
		device := context.AfterFunc(q.device.stuck, func() { j.reply.Abandon(deviceFailed(context.Cause(q.device.stuck))) })
		j.unwatch = func() {
			device()
			caller()
		}
	}
	q.inbox.arrivals = append(q.inbox.arrivals, jobs...)
	q.device.wake()
	return nil
}

func (q *queue) refusal(requests, tokens int) *Error {
	switch mostTokens := q.places * queueTokensPerPlace; {
	case q.failed() != nil:
		return &Error{Code: CodeNotReady, Message: "the device has failed", Retryable: true, Cause: q.failed()}
	case q.inbox.closed:
		return shuttingDown()
	case requests > q.places:
		return &Error{Code: CodeQueueFull, Message: fmt.Sprintf(
			"%d prompts at once exceed the queue's %d places: send fewer at a time", requests, q.places)}
	case q.requests+requests > q.places:
		return &Error{Code: CodeQueueFull, Retryable: true, Message: fmt.Sprintf(
			"the queue is full, with %d requests in its %d places: try again later", q.requests, q.places)}
	// An empty queue takes prompts of any length, or they could never run.
	case q.requests > 0 && q.tokens+tokens > mostTokens:
		return &Error{Code: CodeQueueFull, Retryable: true, Message: fmt.Sprintf(
			"the queue holds %d prompt tokens, and %d more would pass its limit of %d: try again later", q.tokens, tokens, mostTokens)}
	}
	return nil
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
func (q *queue) report(state scheduler.Stats, left []*job) {
	q.mutex.Lock()
	defer q.mutex.Unlock()
	q.state = state
	for _, j := range left {
		q.requests, q.tokens = q.requests-1, q.tokens-j.inputTokens()
	}
}

// stop records that the loop has ended, by failure or not, and returns the jobs it never took.
func (q *queue) stop(failure error) []*job {
	q.mutex.Lock()
	defer q.mutex.Unlock()
	untaken := q.inbox.arrivals
	q.inbox, q.failure = inbox{closed: true}, failure
	q.requests, q.tokens, q.state = 0, 0, scheduler.Stats{Totals: q.state.Totals}
	return untaken
}

// stats counts as waiting every request that has yet to start, or to resume after preemption.
func (q *queue) stats() scheduler.Stats {
	q.mutex.Lock()
	defer q.mutex.Unlock()
	state := q.state
	state.Waiting = q.requests + state.Preempted
	return state
}

func (q *queue) err() error {
	q.mutex.Lock()
	defer q.mutex.Unlock()
	return q.failed()
}

func (q *queue) failed() error { return cmp.Or(context.Cause(q.device.stuck), q.failure) }
