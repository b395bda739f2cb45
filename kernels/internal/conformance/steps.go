package conformance

import (
	"slices"

	"github.com/penstock-llm/penstock/kernels"
)

// stepChecks cover selected rows, and what passes from one step to the next.
func stepChecks() []Check {
	return []Check{{"step/overlap", exact, overlappedSteps}, {"step/decode", rounding, repeatedDecode}}
}

// overlappedSteps runs as overlap scheduling does. Each step after the first takes its tokens from
// placeholders, and its samples depend on the results of the step before.
func overlappedSteps(r *rig) (rows [][]float32) {
	const vocabulary = 40
	logitsOf := r.table(r.normal(vocabulary*vocabulary, 1), vocabulary)
	all, selected := r.output(5, vocabulary, precise), r.output(2, vocabulary, precise)
	body := func(ops kernels.Ops) {
		ops.Embed(all, logitsOf, nil, nil)
		ops.Select(selected, all)
	}
	head := func(ops kernels.Ops) {
		ops.SampleLogits(selected, 0)
		ops.Export(selected)
	}
	// Rewarding repetition makes a sample choose the token that it lists as generated.
	repeat := &kernels.Sampling{RepetitionPenalty: 1, PresencePenalty: -20, TopP: 1}
	samples := []kernels.Sample{{Output: 0, Sampling: repeat}, {Output: 1, Sampling: repeat}}
	collect := func() {
		result := must(r.plain.Collect())
		first, second := result.Tokens[0].Token, result.Tokens[1].Token
		rows = append(rows, slices.Clone(result.Values), []float32{float32(first), float32(second)})
		samples[0].Generated, samples[1].Generated = []int32{second}, []int32{first}
	}

	batch := plainBatch(5)
	batch.Outputs = []int32{1, 4}
	for step := range 3 {
		must(0, r.plain.Forward(batch, body))
		if step > 0 {
			collect()
		}
		must(0, r.plain.Sample(samples, head))
		batch.Placeholders = []kernels.Placeholder{{Row: 1, Sample: 1}, {Row: 4, Sample: 0}}
	}
	collect()
	return rows
}

// repeatedDecode runs steps that differ only in their data, which a backend may replay as graphs.
func repeatedDecode(r *rig) (rows [][]float32) {
	const vocabulary, branches = 40, 7
	logitsOf := r.table(r.normal(vocabulary*vocabulary, 1), vocabulary)
	all, selected := r.output(2*branches, vocabulary, precise), r.output(2*branches, vocabulary, precise)
	body := func(ops kernels.Ops) {
		ops.Embed(all.Slice(0, ops.Rows()), logitsOf, nil, nil)
		ops.Select(selected.Slice(0, ops.Outputs()), all)
	}
	head := func(ops kernels.Ops) { ops.SampleLogits(selected.Slice(0, ops.Outputs()), 0) }
	sampling := &kernels.Sampling{RepetitionPenalty: 2, FrequencyPenalty: -1, Temperature: 1, TopP: 1}
	for step := range 5 {
		count := branches - step/2
		batch := &kernels.Batch{Tokens: countTo(count), Outputs: countTo(count)}
		var samples []kernels.Sample
		for i := range int32(count) {
			batch.Groups = append(batch.Groups, kernels.Group{Branches: []kernels.Branch{{Position: step, Rows: 1}}})
			samples = append(samples, kernels.Sample{Output: i, Sampling: sampling, Key: r.random.Uint64(), Generated: countTo(vocabulary / 2)})
			if step > 0 && i > 0 {
				batch.Placeholders = append(batch.Placeholders, kernels.Placeholder{Row: i, Sample: i - 1})
			}
		}
		rows = append(rows, rowsOf(must(kernels.RunStep(r.plain, batch, body, samples, head)).Tokens)...)
	}
	return rows
}
