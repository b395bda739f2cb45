//go:build cuda && sim && slow

package cuda

import (
	"testing"

	"github.com/penstock-llm/penstock/internal/ptxsim/libcuda"
)

func TestSlowSelfTestNamesEveryKernel(t *testing.T) {
	for _, name := range shippedKernels() {
		t.Run(name, func(t *testing.T) { wantSelfTestFailure(t, libcuda.Faults{BreakKernel: name}, name) })
	}
}
