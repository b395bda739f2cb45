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

// Alone, most inputs would get other tiles and arithmetic than they do together.
func TestCUDAAnEncodersScoreDoesNotDependOnItsBatch(t *testing.T) {
	for name, options := range map[string][]Options{
		"bert-3":       {{}, {Format: kernels.Int8}, {Format: kernels.Int4, Arithmetic: kernels.InInt8}},
		"modernbert-3": {{Format: kernels.FP8}, {Format: kernels.FP8, Arithmetic: kernels.InFP8}},
	} {
		c := fixture.Classifier(t, name)
		for _, o := range options {
			e := openEncoder(testutil.Must(gpu()), c.Dir, o)
			var alone []float32
			for i := range c.Inputs {
				alone = append(alone, e.logits(c.Inputs[i:i+1], c.Seconds[i:i+1])...)
			}
			testutil.Equal(t, e.logits(c.Inputs, c.Seconds), alone, fmt.Sprintf("%s, %v in %v", name, o.Format, o.Arithmetic))
		}
	}
}
