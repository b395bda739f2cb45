package engine

import (
	"context"
	"slices"
	"sync"

	"github.com/penstock-llm/penstock/internal/text/tokenizer"
)

// Submit validates requests and queues all of them, or none and returns an [*Error].
// Cancelling ctx ends those that are unfinished with CANCELLED. Their Inputs count against its [Memory] until they end.
func (e *Engine) Submit(ctx context.Context, requests ...Request) (_ []*Reply, err error) {
	validated := make([]*Validated, len(requests))
	for i, r := range requests {
		if validated[i], err = e.Validate(r); err != nil {
			return nil, err
		}
		for _, input := range r.Inputs {
			validated[i].inputBytes += inputTokenBytes * len(input)
		}
	}
	return e.enqueue(ctx, validated)
}

func (e *Engine) enqueue(ctx context.Context, requests []*Validated) ([]*Reply, error) {
	call := callOf(ctx)
	call.measure(requests)
	ctx, ticket := e.queue.newTicket(ctx, call.Caller)
	jobs, replies := make([]*job, len(requests)), make([]*Reply, len(requests))
	var stops *tokenizer.Stops
	for i, r := range requests {
		// A call's prompts have the same stop words, and a matcher for each would multiply its size by theirs.
		if i == 0 || !slices.Equal(r.asked.StoppingWords, requests[i-1].asked.StoppingWords) {
			stops = tokenizer.NewStops(r.asked.StoppingWords)
		}
		jobs[i] = e.newJob(ctx, r, stops)
		jobs[i].ticket, jobs[i].Share = ticket, call.shareOf(i)
		replies[i] = jobs[i].reply
	}
	if ctx.Err() != nil {
		return nil, cancelled(ctx)
	}
	if err := e.queue.push(ticket, jobs); err != nil {
		return nil, err
	}
	return replies, nil
}

// Reply is one request's mailbox. Events pile up in it, so a slow reader delays nobody else.
type Reply struct {
	Device string // that runs it

	mutex   sync.Mutex
	arrived sync.Cond
	events  []Event
	ended   bool
}

func newReply(device string) *Reply {
	r := &Reply{Device: device}
	r.arrived.L = &r.mutex
	return r
}

// Next blocks until there are events, and returns all that are waiting.
// Once it has returned the summary, it returns nil.
func (r *Reply) Next() []Event {
	r.mutex.Lock()
	defer r.mutex.Unlock()
	for len(r.events) == 0 && !r.ended {
		r.arrived.Wait()
	}
	events := r.events
	r.events = nil
	return events
}

// Abandon ends the reply with an error now, unless it has ended, without waiting for the device.
// It does not cancel the request.
func (r *Reply) Abandon(err error) { r.send(Event{Summary: &Summary{Err: err}}) }

func (r *Reply) send(events ...Event) {
	r.mutex.Lock()
	if !r.ended {
		r.events = append(r.events, events...)
		r.ended = events[len(events)-1].Summary != nil
	}
	r.mutex.Unlock()
	r.arrived.Broadcast()
}
