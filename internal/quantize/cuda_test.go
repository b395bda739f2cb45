//go:build cuda

package quantize

import (
	"testing"

	"github.com/penstock-llm/penstock/internal/testing/fixture"
	"github.com/penstock-llm/penstock/kernels"
	"github.com/penstock-llm/penstock/kernels/cuda"
)

func TestCUDACalibratesAsWellAsTheCPU(t *testing.T) {
	dir, text := fixture.Tiny(t, "qwen3"), prose(t)
	seen, unseen := text[:1500], text[len(text)*3/4:]
	o := calibrated(seen)
	onCPU := divergence(t, write(t, dir, o), dir, unseen)
	o.Calibration.OpenBackend = func() (kernels.Backend, error) { return cuda.New(cuda.Options{}) }
	onGPU, plain := divergence(t, write(t, dir, o), dir, unseen), divergence(t, write(t, dir, Options{Format: kernels.Int4}), dir, unseen)
	if t.Logf("KL %.4f on the GPU, %.4f on the CPU, %.4f plain", onGPU, onCPU, plain); !(onGPU < min(plain, 1.1*onCPU)) {
		t.Error("the GPU's calibration is worse")
	}
}
