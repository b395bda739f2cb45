package frontend

import (
	"context"

	"github.com/penstock-llm/penstock/internal/base/work"
	"github.com/penstock-llm/penstock/internal/text/formatter"
	"github.com/penstock-llm/penstock/internal/text/meter"
)

// allowance is what one call may spend on writing its reward model's inputs. It holds the call's meter
// while no prompt has it: they are scored on a goroutine each, and take turns.
type allowance chan meter.Meter

func newAllowance(context int) allowance {
	a := make(allowance, 1)
	a <- *meter.New(context)
	return a
}

// spend runs write, which reads source, in a slot, and charges for it once, however often it had to start.
func (a allowance) spend(ctx context.Context, source formatter.Source, write func(context.Context) ([]formatter.Input, error)) (inputs []formatter.Input, _ error) {
	var before meter.Meter
	select {
	case before = <-a:
	case <-ctx.Done():
		return nil, context.Cause(ctx)
	}
	after := before
	defer func() { a <- after }()
	err := work.Do(ctx, func(ctx context.Context) (err error) {
		after = before
		inputs, err = write(after.Attach(ctx))
		return err
	})
	after.Refund(0, source.Bytes())
	return inputs, err
}
