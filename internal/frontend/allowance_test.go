package frontend

import (
	"context"
	"strings"
	"testing"

	"github.com/penstock-llm/penstock/internal/testing/testutil"
	"github.com/penstock-llm/penstock/internal/text/formatter"
	"github.com/penstock-llm/penstock/internal/text/meter"
)

func TestAnAllowanceIsRefundedForWhatWasRead(t *testing.T) {
	batch := func(text string) (err error) {
		a := newAllowance(128)
		source := formatter.Source{Conversation: &formatter.Conversation{History: []formatter.Message{{Text: text}}}}
		for i := 0; i < 1024 && err == nil; i++ {
			_, err = a.spend(t.Context(), source, func(ctx context.Context) ([]formatter.Input, error) {
				_, m := meter.Of(ctx, 0)
				return nil, m.Spend(3e6)
			})
		}
		return err
	}
	testutil.NoError(t, batch(strings.Repeat("a", 12_000)))
	testutil.ErrorContains(t, batch("a"), "limit of 700 million steps")
}
