//go:build cuda && sim

package cuda

import (
	"slices"
	"testing"

	"github.com/penstock-llm/penstock/internal/model"
	"github.com/penstock-llm/penstock/internal/testing/fixture"
	"github.com/penstock-llm/penstock/internal/testing/testutil"
	"github.com/penstock-llm/penstock/kernels"
	"github.com/penstock-llm/penstock/kernels/cuda/internal/ptxsim/libcuda"
)

// packed has each input's first row as an output.
func packed(inputs ...[]int32) *kernels.Batch {
	batch := &kernels.Batch{}
	for _, input := range inputs {
		batch.Outputs, batch.Tokens = append(batch.Outputs, int32(len(batch.Tokens))), append(batch.Tokens, input...)
		batch.Groups = append(batch.Groups, kernels.Group{Branches: []kernels.Branch{{Rows: len(input), Second: len(input) / 2}}})
	}
	return batch
}

// A kernel for each number of rows would make a score depend on its batch.
func TestEncodersAreNotTuned(t *testing.T) {
	d := loadTuned(t, t.TempDir(), nil, 1, plainMatmul())
	m := testutil.Must(model.Load(d, fixture.Classifier(t, "bert-1").Dir, model.Options{MaxRows: 3}))
	err := d.Tune(3, m.Forward, m.ExportLogits)
	if _, choices, _ := d.KeptChoices(); err != nil || d.log.Len() > 0 || len(choices) > 0 {
		t.Errorf("got %v and %v, and logged %q", choices, err, &d.log)
	}
}

func TestAnEncoderHoldsOneLayersKeysAndValues(t *testing.T) {
	const rows, heads, headSize = 8192, 12, 64
	b, spec := openUntested(t), kernels.RunnerSpec{MaxRows: rows, Encoder: true}
	for i := range 22 {
		spec.Layers = append(spec.Layers, kernels.LayerSpec{Heads: heads, KVHeads: heads, HeadSize: headSize, Window: min(i%3, 1) * 65})
	}
	free := b.Device().FreeMemory
	testutil.Must(b.NewRunner(spec))
	// With its queries, in 16 bits.
	if taken, want := free-b.Device().FreeMemory, int64(3*rows*heads*headSize*2); taken < want || taken > want*5/4 {
		t.Errorf("the runner took %d bytes, want about %d", taken, want)
	}
}

// Steps of one-token inputs look like decoding, but must not be padded or replayed.
func TestAnEncodersStepsMayOverlap(t *testing.T) {
	for _, name := range []string{"bert-2", "modernbert-1"} {
		b, c := openUntested(t), fixture.Classifier(t, name)
		m := testutil.Must(model.Load(b, c.Dir, model.Options{MaxRows: 8}))
		runner, long := testutil.Must(b.NewRunner(m.RunnerSpec())), slices.Repeat([]int32{7, 20, 31}, 23)
		single := packed([]int32{5}, []int32{6}, []int32{7})
		batches := []*kernels.Batch{packed(long, long[1:9]), single, single, packed(long[2:7], long[:20])}
		var want, got []float32
		libcuda.TakeStats(0)
		for _, batch := range batches {
			want = append(want, testutil.Must(kernels.RunStep(runner, batch, m.Forward, nil, m.ExportLogits)).Values...)
		}
		for i, batch := range batches {
			testutil.NoError(t, runner.Forward(batch, m.Forward))
			if i > 0 {
				got = append(got, testutil.Must(runner.Collect()).Values...)
			}
			testutil.NoError(t, runner.Sample(nil, m.ExportLogits))
		}
		testutil.Equal(t, append(got, testutil.Must(runner.Collect()).Values...), want, name)
		testutil.Equal(t, libcuda.TakeStats(0).GraphLaunches, 0, "graph launches")
	}
}

// For a decoder, steps of these sizes would differ in their matmuls' tiles and arithmetic.
func TestAnInputsNeighboursChangeNoBit(t *testing.T) {
	for _, format := range allFormats {
		b := openUntested(t)
		m := testutil.Must(model.Load(b, fixture.Classifier(t, "modernbert-1").Dir, model.Options{MaxRows: 140, Format: format}))
		runner, input, other := testutil.Must(b.NewRunner(m.RunnerSpec())), slices.Repeat([]int32{7, 20, 31}, 23), slices.Repeat([]int32{9, 50}, 40)
		logits := func(inputs ...[]int32) []float32 {
			return slices.Clone(testutil.Must(kernels.RunStep(runner, packed(inputs...), m.Forward, nil, m.ExportLogits)).Values)
		}
		together := logits(other[:3], input, other[1:67])
		testutil.Equal(t, together[:2], slices.Concat(logits(other[:3]), logits(input)), format.String())
	}
}
