package conformance

import (
	"fmt"
	"maps"
	"math"
	"slices"

	"github.com/penstock-llm/penstock/kernels"
)

var bias = []kernels.Bias{{Token: 1, Value: 6}, {Token: 4, Value: -100}}

var samplings = map[string]*kernels.Sampling{
	"scored":        nil,
	"greedy":        {RepetitionPenalty: 1, TopP: 1},
	"plain":         {RepetitionPenalty: 1, Temperature: 1, TopP: 1},
	"chat":          {RepetitionPenalty: 1, Temperature: 0.9, TopK: 80, TopP: 1, MinP: 0.05},
	"top-k":         {RepetitionPenalty: 1, Temperature: 3, TopK: 3, TopP: 1},
	"top-p":         {RepetitionPenalty: 1, Temperature: 0.8, TopP: 0.7},
	"all filters":   {RepetitionPenalty: 1, Temperature: 2, TopK: 40, TopP: 0.8, MinP: 0.4},
	"top-p of zero": {RepetitionPenalty: 1, Temperature: 1},
	"min-p of one":  {RepetitionPenalty: 1, Temperature: 1, TopP: 1, MinP: 1},
	"cold":          {RepetitionPenalty: 1, Temperature: 2e-5, TopP: 0.9},
	"hot":           {RepetitionPenalty: 1, Temperature: math.MaxFloat32, TopK: 4, TopP: 1},
	"penalties":     {Bias: bias, RepetitionPenalty: 1.5, FrequencyPenalty: -1, PresencePenalty: -2, Temperature: 1, TopP: 1},
	"tiny penalty":  {RepetitionPenalty: math.SmallestNonzeroFloat32, Temperature: 1, TopK: 1 << 40, TopP: 1},
}

// samplingChecks demand the same tokens, which holds because every backend has the same noise.
func samplingChecks() (checks []Check) {
	for _, vocabulary := range []int{7, 517, 5003} {
		for _, name := range slices.Sorted(maps.Keys(samplings)) {
			checks = append(checks, samplingCheck(name, vocabulary))
		}
	}
	return append(checks, samplingCheck("chat", 20011), samplingCheck("top-p", 20011))
}

func samplingCheck(name string, vocabulary int) Check {
	return Check{fmt.Sprintf("sample/%s, vocabulary %d", name, vocabulary), rounding, func(r *rig) [][]float32 {
		return sampleMany(r, vocabulary, samplings[name])
	}}
}

func sampleMany(r *rig, vocabulary int, sampling *kernels.Sampling) (rows [][]float32) {
	const outputs, samplesEach = 3, 8
	values := r.normal(outputs*vocabulary, 2)
	for i := range vocabulary {
		values[i] = float32(math.Round(float64(values[i]))) // ties
	}
	logits, batch := r.buffer(values, vocabulary, precise), plainBatch(outputs)
	batch.Outputs = countTo(outputs)
	var samples []kernels.Sample
	for i := range outputs * samplesEach {
		samples = append(samples, kernels.Sample{
			Output: int32(i / samplesEach), Sampling: sampling, Token: int32(r.random.IntN(vocabulary)), Key: r.random.Uint64(),
			Prompt: []int32{0, 2, 2}, Generated: []int32{2, 3, 3, 5}, Banned: []int32{6}[:i%2], TopLogprobs: i % 3 * 10,
		})
	}
	result := must(kernels.RunStep(r.plain, batch, func(kernels.Ops) {}, samples, func(ops kernels.Ops) {
		ops.SampleLogits(logits.Slice(0, 1), 0)
		ops.SampleLogits(logits.Slice(1, outputs), 1)
	}))
	return append(rowsOf(result.Tokens), r.read(logits)...)
}

func rowsOf(tokens []kernels.SampledToken) (rows [][]float32) {
	for _, sampled := range tokens {
		for _, candidate := range append([]kernels.Candidate{sampled.Candidate}, sampled.TopLogprobs...) {
			rows = append(rows, []float32{float32(candidate.Token)}, []float32{candidate.Logprob})
		}
	}
	return rows
}
