//go:build cuda

package model

import (
	"fmt"
	"slices"
	"testing"

	"github.com/penstock-llm/penstock/internal/testing/fixture"
	"github.com/penstock-llm/penstock/internal/testing/testutil"
	"github.com/penstock-llm/penstock/kernels"
)

func TestCUDAEncodersMatchTransformers(t *testing.T) { checkEncoders(t, testutil.Must(gpu()), 0.04) }

// The limits are for random weights, which suffer far more than trained ones.
func TestCUDAQuantizedEncodersStayClose(t *testing.T) {
	device := testutil.Must(gpu())
	for _, name := range []string{"bert-3", "modernbert-3"} {
		c := fixture.Classifier(t, name)
		for format, limit := range map[kernels.Format]float64{kernels.Int8: 0.04, kernels.FP8: 0.15, kernels.Int4: 0.35} {
			for _, arithmetic := range device.Device().Arithmetics[format] {
				got := openEncoder(device, c.Dir, Options{Format: format, Arithmetic: arithmetic}).logits(c.Inputs, c.Seconds)
				wantWithin(t, fmt.Sprintf("%s, %v in %v", name, format, arithmetic), got, slices.Concat(c.Logits...), limit, 4*limit)
			}
		}
	}
}
