//go:build cuda

package cuda

import (
	"testing"

	"github.com/penstock-llm/penstock/kernels/internal/conformance"
)

// openUntested opens the first GPU, or the simulator's, without the self-test.
func openUntested(t testing.TB, o Options) *backend {
	t.Helper()
	b, err := open(o)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() {
		if err := b.Close(); err != nil {
			t.Error(err)
		}
	})
	return b
}

func runChecks(t *testing.T, checks []conformance.Check) {
	for _, check := range checks {
		t.Run(check.Name, func(t *testing.T) {
			if err := check.Run(openUntested(t, Options{})); err != nil {
				t.Error(err)
			}
		})
	}
}

func TestConformance(t *testing.T) { runChecks(t, conformance.Checks()) }
