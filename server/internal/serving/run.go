package serving

import (
	"context"
	"errors"
	"iter"

	"github.com/penstock-llm/penstock/internal/engine"
	"github.com/penstock-llm/penstock/server/internal/call"
)

// Sink is one protocol's view of the engine requests of one call.
type Sink interface {
	// FieldName names a field of the index'th request as the protocol does.
	FieldName(field engine.Field, index int) string
	// Deliver takes the events that the index'th request has waiting. Failures are not delivered.
	Deliver(index int, events []engine.Event) error
}

// Generate runs requests to their end. The first failure cancels the rest, and is returned.
func (s *Models) Generate(ctx context.Context, m *Model, requests []engine.Request, to Sink) error {
	c := call.From(ctx)
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()

	replies, err := m.replicas.Submit(ctx, requests...)
	c.Reservation.ReleaseSlot()
	if err != nil {
		return Respell(err, to, len(requests) > 1)
	}
	// Cancelling would wait for the step that is running, which can be long.
	defer context.AfterFunc(s.aborted, func() {
		for _, reply := range replies {
			reply.Abandon(call.NotReady("the server shut down before the request finished; send it to another replica"))
		}
	})()
	lengths := make([]choiceLengths, len(replies))
	for index, events := range merge(replies) {
		lengths[index].count(events)
		var failed error
		if summary := events[len(events)-1].Summary; summary != nil {
			c.Totals.Add(summary)
			device := replies[index].Device
			m.metrics[device].observe(summary, lengths[index].longest)
			if reward := m.rewardMetrics[device]; summary.Scoring != nil && reward != nil {
				reward.observe(summary.Scoring, 0)
			}
			if failed = summary.Err; failed != nil {
				events = events[:len(events)-1]
			}
		}
		// After a failure the loop goes on only to count what the cancelled requests had done.
		if err == nil && len(events) > 0 {
			err = to.Deliver(index, events)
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

// Respell puts the protocol's name for the field at fault into a validation error. Among several
// inputs, it says which one does not fit.
func Respell(err error, to Sink, several bool) error {
	e, ok := errors.AsType[*engine.Error](err)
	if !ok {
		return err
	}
	respelled := *e
	switch {
	case e.Field != "":
		respelled.Field = engine.Field(to.FieldName(e.Field, e.Index))
	case several && (e.Code == engine.CodeContextTooLong || e.Code == engine.CodePagesFull):
		respelled.Field, respelled.Message = engine.Field(to.FieldName(engine.FieldPrompt, e.Index)), "does not fit: "+e.Message
	}
	return &respelled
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

// choiceLengths finds a request's longest choice, whose length is the number of steps it took.
type choiceLengths struct {
	tokens  []int
	longest int
}

func (l *choiceLengths) count(events []engine.Event) {
	for _, event := range events {
		if d := event.Delta; d != nil {
			for len(l.tokens) <= d.Choice {
				l.tokens = append(l.tokens, 0)
			}
			l.tokens[d.Choice] += len(d.Tokens)
			l.longest = max(l.longest, l.tokens[d.Choice])
		}
	}
}
