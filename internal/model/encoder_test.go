package model

import (
	"slices"
	"testing"

	"github.com/penstock-llm/penstock/internal/testing/fixture"
	"github.com/penstock-llm/penstock/internal/testing/testutil"
	"github.com/penstock-llm/penstock/kernels"
)

// logitTolerance bounds the difference of any of a classifier's logits from transformers'.
const logitTolerance = 0.01

// encoderRun runs an encoder on packed inputs.
type encoderRun struct {
	model  *Model
	runner kernels.Runner
}

func openEncoder(device kernels.Backend, dir string, o Options) encoderRun {
	o.MaxRows = max(o.MaxRows, 512)
	m := testutil.Must(Load(device, dir, o))
	return encoderRun{m, testutil.Must(device.NewRunner(m.RunnerSpec()))}
}

// logits runs the inputs in one step.
func (e encoderRun) logits(inputs [][]int32, seconds []int) []float32 {
	batch := &kernels.Batch{}
	for i, input := range inputs {
		batch.Outputs = append(batch.Outputs, int32(len(batch.Tokens)))
		batch.Tokens = append(batch.Tokens, input...)
		batch.Groups = append(batch.Groups, kernels.Group{Branches: []kernels.Branch{{Rows: len(input), Second: seconds[i]}}})
	}
	return slices.Clone(testutil.Must(kernels.RunStep(e.runner, batch, e.model.Forward, nil, e.model.ExportLogits)).Values)
}

func wantLogits(t *testing.T, what string, device kernels.Backend, c fixture.Classified, limit float64) {
	t.Helper()
	wantWithin(t, what, openEncoder(device, c.Dir, Options{}).logits(c.Inputs, c.Seconds), slices.Concat(c.Logits...), limit, limit)
}

// checkEncoders holds each tiny encoder, and each variant of its config, to transformers.
func checkEncoders(t *testing.T, device kernels.Backend, limit float64) {
	for _, name := range fixture.EncoderNames() {
		t.Run(name, func(t *testing.T) {
			c := fixture.Classifier(t, name+"-3")
			wantLogits(t, "three labels", device, c, limit)
			wantLogits(t, "one label", device, fixture.Classifier(t, name+"-1"), limit)
			for title, variant := range c.Variants {
				edited := c
				edited.Dir, edited.Logits = editConfig(t, c.Dir, variant.Set, variant.Remove...), variant.Logits
				wantLogits(t, title, device, edited, limit)
			}
		})
	}
}

func TestEncodersMatchTransformers(t *testing.T) {
	for _, backend := range []string{"ref"} {
		t.Run(backend, func(t *testing.T) { checkEncoders(t, newBackend(t, backend), logitTolerance) })
	}
}
