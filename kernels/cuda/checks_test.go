//go:build cuda

package cuda

import (
	"testing"

	"github.com/penstock-llm/penstock/kernels"
	"github.com/penstock-llm/penstock/kernels/internal/conformance"
)

// runChecks runs the checks on tested, which is b or a wrapper of it.
func runChecks(t *testing.T, b *backend, tested kernels.Backend, checks []conformance.Check) {
	if len(checks) == 0 {
		t.Fatal("there are no checks")
	}
	for _, check := range checks {
		t.Run(check.Name, func(t *testing.T) {
			if err := b.temporarily(func() error { return check.Run(tested) }); err != nil {
				t.Error(err)
			}
		})
	}
}
