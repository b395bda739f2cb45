package call

import (
	"errors"
	"testing"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/penstock-llm/penstock/internal/testing/testutil"
)

// crowd is the open calls of one caller.
type crowd struct {
	*testing.T
	budget *Budget
	calls  []*Reservation
}

func newCrowd(t *testing.T) *crowd {
	return &crowd{T: t, budget: NewBudget(256<<20, prometheus.NewRegistry())}
}

// admit takes a call's fixed cost first, as a transport does, and then the rest.
func (c *crowd) admit(bytes int) error {
	call := &Call{}
	r := &call.Reservation
	r.budget = c.budget
	r.begin(c.Context(), call)
	err := errors.Join(r.Admit(callBytes), r.Admit(bytes))
	if err != nil {
		r.end()
	} else {
		c.calls = append(c.calls, r)
	}
	return err
}

func (c *crowd) fillWith(bytes int) {
	for c.admit(bytes) == nil && c.gaveWay() == 0 {
		continue
	}
}

func (c *crowd) gaveWay() (calls int) {
	for _, r := range c.calls {
		if r.Err() != nil {
			calls++
		}
	}
	return calls
}

func TestEqualCallsAreRefusedWhileThoseThatRunCanGrow(t *testing.T) {
	for _, size := range []int{50 << 10, 1 << 20, 20 << 20} {
		c := newCrowd(t)
		c.fillWith(size)
		for _, r := range c.calls {
			testutil.NoError(t, r.Charge(size/50))
		}
		testutil.Equal(t, errors.Is(c.admit(size), errBudgetFull), true, "one more is refused")
		testutil.Equal(t, c.gaveWay(), 0, "calls that gave way")
		if held, capacity := c.budget.Held(), c.budget.pool.Capacity(); held < capacity/2 {
			t.Errorf("calls of %d bytes got only %d of %d", size, held, capacity)
		}
	}
}

func TestASmallCallGetsInBesideAnyThatAreLarger(t *testing.T) {
	for _, size := range []int{40 << 10, 200 << 10, 1 << 20, 20 << 20} {
		c := newCrowd(t)
		c.fillWith(size)
		testutil.NoError(t, c.admit(8<<10))
	}
}

func TestTheLargestCallGivesWayToASmallOne(t *testing.T) {
	c := newCrowd(t)
	for i, bytes := range []int{30 << 20, 31 << 20, 30 << 20} {
		testutil.NoError(t, c.admit(0), c.calls[i].Charge(bytes))
	}
	testutil.NoError(t, c.admit(8<<10))
	testutil.Equal(t, c.gaveWay(), 1, "calls that gave way")
	testutil.Equal(t, errors.Is(c.calls[1].Charge(1), errBudgetFull), true, "the largest gave way")
}
