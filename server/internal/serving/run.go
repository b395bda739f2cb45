package serving

import (
	"context"
	"iter"
	"slices"

	"github.com/penstock-llm/penstock/internal/engine"
	"github.com/penstock-llm/penstock/internal/frontend"
	"github.com/penstock-llm/penstock/internal/params"
	"github.com/penstock-llm/penstock/server/internal/call"
)

// Sink encodes the reply to a [Request] in a dialect.
type Sink interface {
	// Begin gets the prompts once the whole request is known to be valid.
	Begin(prompts []Prompt)
	// Deliver takes the events that the index'th input has waiting. Failures are not delivered.
	// It charges the call for what it keeps of them.
	Deliver(index int, events []engine.Event) error
}

// Run is the one way to the engine. It checks a request, reads its inputs, queues all of them or none,
// and feeds their events to the sink until they end. The first failure cancels the rest, and is returned.
func (m *Model) Run(ctx context.Context, r *Request, to Sink) error {
	if m.records() {
		return m.runRecorded(ctx, r, to)
	}
	return m.run(ctx, r, to)
}

func (m *Model) run(ctx context.Context, r *Request, to Sink) error {
	c := call.From(ctx)
	if c.Span != nil {
		c.Span.Describe(m.describe(r))
	}
	prompts, validated, err := m.prepare(ctx, r)
	if err != nil {
		return err
	}
	if err := m.reserve(&c.Reservation, r, prompts, validated); err != nil {
		return err
	}
	to.Begin(prompts)
	ctx, cancel := context.WithCancel(engine.WithCall(ctx, &engine.Call{Caller: c.Caller, Priority: r.priority(m.Defaults), Memory: &c.Reservation}))
	defer cancel()
	replies, err := m.replicas.Enqueue(ctx, validated...)
	if err == nil {
		err = m.relay(ctx, c, replies, to, cancel)
	}
	return frontend.Explain(err, "")
}

// relay feeds the replies to the sink, and counts them. It cancels them at the first failure.
func (m *Model) relay(ctx context.Context, c *call.Call, replies []*engine.Reply, to Sink, cancel func()) (err error) {
	// Cancelling would wait for the step that is running, which can be long.
	defer context.AfterFunc(m.aborted, func() {
		abandon(replies, call.NotReady("the server shut down before the request finished; send it to another replica"))
	})()
	defer context.AfterFunc(ctx, func() {
		if gaveWay := c.Reservation.Err(); gaveWay != nil {
			abandon(replies, gaveWay)
		}
	})()
	for index, events := range merge(replies) {
		m.ranking.observeWinners(c.Reply.Variant, events)
		if c.Span != nil {
			c.Span.Observe(ctx, index, events)
		}
		var failed error
		if summary := events[len(events)-1].Summary; summary != nil {
			c.Totals.Add(summary)
			m.metrics[replies[index].Device].observe(summary)
			m.ranking.observe(summary)
			if failed = summary.Err; failed != nil {
				events = events[:len(events)-1]
			}
		}
		// After a failure the loop goes on only to count what the cancelled requests had done.
		if err == nil {
			err = deliver(&c.Reservation, to, index, events)
		}
		if err == nil {
			err = failed
		}
		if err != nil {
			cancel()
		}
	}
	return err
}

func abandon(replies []*engine.Reply, why error) {
	for _, reply := range replies {
		reply.Abandon(why)
	}
}

// maxBatch is the most events that a sink gets at once. It holds a reply that arrives whole: its prompt's
// logprobs, its choices, as many vetoed candidates, and its summary.
const maxBatch = 2*params.MaxChoices + 2

// deliver hands over a backlog in batches, and lets go of each.
func deliver(memory *call.Reservation, to Sink, index int, events []engine.Event) error {
	for batch := range slices.Chunk(events, maxBatch) {
		if err := memory.Charge(-engine.Charged(batch)); err != nil {
			return err
		}
		if err := to.Deliver(index, batch); err != nil {
			return err
		}
		clear(batch)
	}
	return nil
}

// merge yields the events of all replies as they come, each batch with its reply's index.
func merge(replies []*engine.Reply) iter.Seq2[int, []engine.Event] {
	if len(replies) == 1 { // the usual case costs no second goroutine and no channel
		return func(yield func(int, []engine.Event) bool) {
			for events := replies[0].Next(); events != nil && yield(0, events); {
				events = replies[0].Next()
			}
		}
	}
	return func(yield func(int, []engine.Event) bool) {
		type batch struct {
			index  int
			events []engine.Event
		}
		batches, abandoned := make(chan batch), make(chan struct{})
		defer close(abandoned)
		for index, reply := range replies {
			go func() {
				for events := reply.Next(); events != nil; events = reply.Next() {
					select {
					case batches <- batch{index, events}:
					case <-abandoned:
						return
					}
				}
			}()
		}
		for open := len(replies); open > 0; {
			b := <-batches
			if b.events[len(b.events)-1].Summary != nil {
				open--
			}
			if !yield(b.index, b.events) {
				return
			}
		}
	}
}
