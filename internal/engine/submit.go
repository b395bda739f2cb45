package engine

import (
	"context"
	"slices"
	"sync"

	"github.com/penstock-llm/penstock/internal/text/tokenizer"
)

// Submit validates requests and queues all of them, or none and returns an [*Error].
// Cancelling ctx ends those that are unfinished with CANCELLED.
func (e *Engine) Submit(ctx context.Context, requests ...Request) ([]*Reply, error) {
	jobs, replies := make([]*job, len(requests)), make([]*Reply, len(requests))
	var stops *tokenizer.Stops
	for i := range requests {
		order, err := e.limits.validate(&requests[i])
		if err != nil {
			err.Index = i
			return nil, err
		}
		// A call's prompts repeat its settings, and a copy for each would multiply its size by theirs.
		if i == 0 || !slices.Equal(requests[i].Stop, requests[i-1].Stop) {
			stops = tokenizer.NewStops(requests[i].Stop)
		}
		if i > 0 && slices.Equal(order.sampling.Bias, jobs[i-1].sampling.Bias) {
			order.sampling.Bias = jobs[i-1].sampling.Bias
		}
		jobs[i] = newJob(order, &e.text, stops.With(e.text.turnStarts(&requests[i])))
		if e.scorer != nil && order.ranked && order.MaxTokens > 0 {
			jobs[i].judge = e.judge(ctx, &requests[i], order.Prompt)
		}
		replies[i] = jobs[i].reply
		replies[i].Device = e.info.Device
	}
	if ctx.Err() != nil {
		return nil, cancelled(ctx)
	}
	if err := e.queue.push(ctx, jobs); err != nil {
		return nil, err
	}
	return replies, nil
}

// Check validates requests as Submit does, and queues nothing.
func (e *Engine) Check(requests ...Request) error {
	for i := range requests {
		if _, err := e.limits.validate(&requests[i]); err != nil {
			err.Index = i
			return err
		}
	}
	return nil
}

// Reply is one request's mailbox. Events pile up in it, so a slow reader delays nobody else.
type Reply struct {
	Device string // that runs it

	mutex   sync.Mutex
	arrived sync.Cond
	events  []Event
	ended   bool
}

func newReply() *Reply {
	r := &Reply{}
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
