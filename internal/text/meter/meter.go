// Package meter bounds the work of turning a call's inputs into tokens, whatever the texts, the tokenizer and the
// template. Work is counted in steps, each priced at about a nanosecond, so an input has the same fate on every machine.
package meter

import (
	"context"
	"fmt"

	"github.com/penstock-llm/penstock/internal/base/work"
)

const (
	leastSteps = 700_000_000
	// stepsPerToken is about what it takes to truncate a long chat, which is the dearest real input.
	stepsPerToken = 4000
	// stepsPerByte is above what it takes to count the tokens of prose, which truncation does to text that it then drops.
	stepsPerByte  = 400
	stepsPerYield = 200_000
)

// LimitError reports an input that is past a limit, which it names.
type LimitError string

func (e LimitError) Error() string { return string(e) }

// Meter counts steps, and calls [work.Yield] as they pass. It is not safe for concurrent use.
type Meter struct {
	ctx          context.Context
	spent, limit int
	refunded     int
	checkAt      int // in steps spent
	err          error
}

// New returns a meter for inputs of up to so many tokens.
func New(tokens int) *Meter { return WithLimit(max(leastSteps, tokens*stepsPerToken)) }

// WithLimit returns a meter that allows so many steps.
func WithLimit(steps int) *Meter {
	return &Meter{ctx: context.Background(), limit: steps, checkAt: stepsPerYield}
}

type key struct{}

// Attach returns a context whose work is charged to m.
func (m *Meter) Attach(ctx context.Context) context.Context {
	m.ctx = context.WithValue(ctx, key{}, m)
	return m.ctx
}

// Of returns the meter of ctx. If there is none, it attaches a [New] one.
func Of(ctx context.Context, tokens int) (context.Context, *Meter) {
	if m, ok := ctx.Value(key{}).(*Meter); ok {
		return ctx, m
	}
	m := New(tokens)
	return m.Attach(ctx), m
}

// Spend charges for work, if possible before it is done. The error is a [LimitError] or that of [work.Yield], and
// every later call returns it too.
func (m *Meter) Spend(steps int) error {
	if m.spent += steps; m.spent < m.checkAt {
		return nil
	}
	return m.check()
}

func (m *Meter) check() error {
	switch {
	case m.err != nil:
	case m.spent-m.refunded > m.limit:
		m.err = LimitError(fmt.Sprintf("formatting and tokenizing take more than the limit of %d million steps", m.limit/1e6))
	default:
		m.err = work.Yield(m.ctx)
	}
	if m.checkAt = m.spent + stepsPerYield; m.err != nil {
		m.checkAt = 0
	}
	return m.err
}

// Err returns the error that Spend has returned, if any.
func (m *Meter) Err() error { return m.err }

// Refund gives back the price of the tokens that an input gave and of the bytes that it came as, so that a call may
// have many inputs. It saves nothing up.
func (m *Meter) Refund(tokens, bytes int) {
	m.refunded = min(m.refunded+tokens*stepsPerToken+bytes*stepsPerByte, m.spent)
}

// Spent is the steps so far, refunded or not. It measures work without a clock.
func (m *Meter) Spent() int { return m.spent }
