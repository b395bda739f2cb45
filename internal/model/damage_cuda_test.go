//go:build cuda

package model

import (
	"math"
	"slices"
	"testing"

	"github.com/penstock-llm/penstock/internal/testing/fixture"
	"github.com/penstock-llm/penstock/internal/testing/testutil"
	"github.com/penstock-llm/penstock/kernels"
)

func TestCUDADamagedWeightsAreRefusedByTensor(t *testing.T) {
	checkDamageIsNamed(t, testutil.Must(gpu()), fixture.Tiny(t, "llama"), kernels.AsStored)
}

func TestCUDAOverflowOfF16NeverGivesOtherTokens(t *testing.T) {
	device := testutil.Must(gpu())
	for _, format := range []kernels.Format{kernels.AsStored, kernels.Int8} {
		checkOverflow(t, device, "llama", format)
	}

	// Queries are F16 there, whatever the cache.
	m := testutil.Must(Load(device, fixture.Rescaled(t, "llama", 0x1p-17), Options{MaxRows: 8}))
	for _, fp8 := range []bool{false, true} {
		spec := m.RunnerSpec()
		spec.FP8Cache = fp8
		logprobs := newSequenceWith(t, device, m, spec).prefill([]int32{1, 20, 30, 40})
		if slices.ContainsFunc(logprobs, func(x float32) bool { return !math.IsNaN(float64(x)) }) {
			t.Errorf("fp8 %t: huge queries give the logprobs %v", fp8, logprobs)
		}
	}
}
