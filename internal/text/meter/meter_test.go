package meter

import (
	"context"
	"errors"
	"strings"
	"testing"

	"github.com/penstock-llm/penstock/internal/testing/testutil"
)

func TestTheLimitIsNamedAndFinal(t *testing.T) {
	m := WithLimit(5e6)
	testutil.Equal(t, m.Spend(5e6), nil)
	err := m.Spend(stepsPerYield)
	if _, ok := errors.AsType[LimitError](err); !ok || !strings.Contains(err.Error(), "5 million steps") {
		t.Fatalf("got %v", err)
	}
	if m.Refund(1e6, 0); !errors.Is(m.Spend(0), err) {
		t.Error("the meter forgot its error")
	}
}

func TestRefundsAllowMoreInputsButSaveNothingUp(t *testing.T) {
	m := WithLimit(1000 * stepsPerToken)
	for range 10 {
		testutil.Equal(t, m.Spend(1000*stepsPerToken), nil)
		m.Refund(1e6, 1e6)
	}
	if m.Spend(2000*stepsPerToken) == nil {
		t.Error("one input took twice the limit")
	}
}

func TestACancellationIsNoticed(t *testing.T) {
	ctx, cancel := context.WithCancel(t.Context())
	ctx, m := Of(ctx, 0)
	if _, again := Of(ctx, 0); again != m {
		t.Error("the context has another meter")
	}
	if cancel(); !errors.Is(m.Spend(stepsPerYield), context.Canceled) {
		t.Errorf("got %v", m.Err())
	}
}
