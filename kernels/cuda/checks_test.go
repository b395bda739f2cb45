//go:build cuda

package cuda

import (
	"cmp"
	"os"
	"testing"

	"github.com/penstock-llm/penstock/kernels"
	"github.com/penstock-llm/penstock/kernels/internal/conformance"
)

// runChecks runs the checks on tested, which is b or a wrapper of it.
func runChecks(t *testing.T, b *backend, tested kernels.Backend, checks []conformance.Check) {
	if len(checks) == 0 {
		t.Fatal("there are no checks")
	}
	for i, check := range checks {
		t.Run(check.Name, func(t *testing.T) {
			if err := b.temporarily(func() error { return check.Run(tested) }); err != nil {
				t.Error(err)
			}
			// The GPU bundle starts a new process, with a new context, for the checks after one that crashes.
			if t.Failed() && os.Getenv("PENSTOCK_TEST_RESTARTS") != "" && isDead(b) {
				panic("this check left the GPU unusable")
			}
		})
		if t.Failed() && isDead(b) {
			t.Fatalf("the GPU is unusable now, so the %d checks after this one were not run", len(checks)-i-1)
		}
	}
}

// isDead is true after an error, such as an illegal address, that every later call would repeat.
func isDead(b *backend) bool { return cmp.Or(b.failure, b.within(b.stream.Synchronize)) != nil }
