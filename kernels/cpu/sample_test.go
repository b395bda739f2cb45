package cpu

import (
	"math"
	"slices"
	"testing"

	"github.com/penstock-llm/penstock/internal/base/floats"
	"github.com/penstock-llm/penstock/internal/testing/testutil"
	"github.com/penstock-llm/penstock/kernels"
	"github.com/penstock-llm/penstock/kernels/ref"
)

// sampleFrom makes the samples from one row of logits.
func sampleFrom(t *testing.T, backend kernels.Backend, logits []float32, samples []kernels.Sample) []kernels.SampledToken {
	t.Helper()
	table := testutil.Must(backend.LoadMatrix(kernels.MatrixSpec{Parts: []kernels.Tensor{{
		Rows: 1, Cols: len(logits),
		Read: func(dst []byte, _ int) error { floats.Encode(dst, logits, kernels.F32); return nil },
	}}}))
	buffer := testutil.Must(backend.NewBuffer(kernels.BufferSpec{Rows: 1, Width: len(logits), Precise: true}))
	runner := testutil.Must(backend.NewRunner(kernels.RunnerSpec{PageSize: 1, MaxRows: 1}))
	batch := &kernels.Batch{
		Tokens: []int32{0}, Outputs: []int32{0},
		Groups: []kernels.Group{{Branches: []kernels.Branch{{Rows: 1}}}},
	}
	body := func(ops kernels.Ops) { ops.Embed(buffer, table, nil, nil) }
	return testutil.Must(kernels.RunStep(runner, batch, body, samples, func(ops kernels.Ops) { ops.SampleLogits(buffer, 0) })).Tokens
}

func eachBackend(t *testing.T, test func(*testing.T, kernels.Backend)) {
	t.Run("reference", func(t *testing.T) { test(t, ref.New()) })
	for _, set := range instructionSets() {
		t.Run(nameOf(set), func(t *testing.T) { test(t, open(t, set, 2)) })
	}
}

func TestSampledFrequenciesFollowTheExactDistribution(t *testing.T) {
	// The logits are the logarithms of these, so each case's weights can be worked out by hand.
	weights := []float64{4, 16, 1, 9, 25, 0.25}
	logits := make([]float32, len(weights))
	for i, weight := range weights {
		logits[i] = float32(math.Log(weight))
	}
	ln2 := float32(math.Ln2)
	cases := map[string]struct {
		sampling kernels.Sampling
		want     []float64
	}{
		"plain":       {kernels.Sampling{RepetitionPenalty: 1, Temperature: 1, TopP: 1}, weights},
		"temperature": {kernels.Sampling{RepetitionPenalty: 1, Temperature: 2, TopP: 1}, []float64{2, 4, 1, 3, 5, 0.5}},
		"top-k":       {kernels.Sampling{RepetitionPenalty: 1, Temperature: 1, TopK: 3, TopP: 1}, []float64{0, 16, 0, 9, 25, 0}},
		"top-p":       {kernels.Sampling{RepetitionPenalty: 1, Temperature: 1, TopP: 0.92}, []float64{4, 16, 0, 9, 25, 0}},
		"min-p":       {kernels.Sampling{RepetitionPenalty: 1, Temperature: 2, TopP: 1, MinP: 0.5}, []float64{0, 4, 0, 3, 5, 0}},
		// 9 of the top three's 12 is enough, where 9 of all 15.5 would not be.
		"top-p after top-k": {kernels.Sampling{RepetitionPenalty: 1, Temperature: 2, TopK: 3, TopP: 0.7}, []float64{0, 4, 0, 0, 5, 0}},
		// Had min-p come first, 9 of its 12 would have been enough.
		"min-p after top-p": {kernels.Sampling{RepetitionPenalty: 1, Temperature: 2, TopP: 0.7, MinP: 0.5}, []float64{0, 4, 0, 3, 5, 0}},
		"bias, then penalties": {kernels.Sampling{
			Bias: []kernels.Bias{{Token: 0, Value: 2 * ln2}}, RepetitionPenalty: 2, FrequencyPenalty: ln2, PresencePenalty: ln2, Temperature: 1, TopP: 1,
		}, []float64{4, 16, 1, 9, 5.0 / 8, 1.0 / 16}},
	}
	eachBackend(t, func(t *testing.T, backend kernels.Backend) {
		const count = 60000
		for name, c := range cases {
			samples := make([]kernels.Sample, count)
			for i := range samples {
				// Neighbouring seeds, choices and positions must all be independent.
				key := kernels.SampleKey(uint64(i%30), i/30%20, i/600)
				samples[i] = kernels.Sample{Sampling: &c.sampling, Key: key, Prompt: []int32{0, 5}, Generated: []int32{4, 4}}
			}
			seen := make([]float64, len(weights))
			for _, sampled := range sampleFrom(t, backend, logits, samples) {
				seen[sampled.Token]++
				if want := math.Log(weights[sampled.Token] / 55.25); !(math.Abs(float64(sampled.Logprob)-want) <= 1e-5) {
					t.Fatalf("%s: token %d has logprob %v, want the model's own %v", name, sampled.Token, sampled.Logprob, want)
				}
			}
			var total float64
			for _, weight := range c.want {
				total += weight
			}
			for token, weight := range c.want {
				p := weight / total
				if !(math.Abs(seen[token]-count*p) <= 4*math.Sqrt(count*p*(1-p))) {
					t.Errorf("%s: token %d was sampled %v times, over four deviations from %.0f", name, token, seen[token], count*p)
				}
			}
		}
	})
}

func TestBrokenLogitsGiveAValidTokenAndNoFiniteLogprob(t *testing.T) {
	nan, inf := float32(math.NaN()), float32(math.Inf(1))
	eachBackend(t, func(t *testing.T, backend kernels.Backend) {
		for _, logits := range [][]float32{{1, nan, 2}, {1, inf, 2}, {-inf, -inf, -inf}, slices.Repeat([]float32{nan}, 40)} {
			for _, sampled := range sampleFrom(t, backend, logits, []kernels.Sample{
				{Sampling: &kernels.Sampling{RepetitionPenalty: 1, TopP: 1}, TopLogprobs: 2},
				{Sampling: &kernels.Sampling{RepetitionPenalty: 2, Temperature: 1, TopK: 2, TopP: 0.5}, Prompt: []int32{1}},
			}) {
				logprob := float64(sampled.Logprob)
				if sampled.Token < 0 || int(sampled.Token) >= len(logits) || !math.IsNaN(logprob) && !math.IsInf(logprob, 0) {
					t.Errorf("%v gave %+v", logits, sampled)
				}
			}
		}
	})
}
