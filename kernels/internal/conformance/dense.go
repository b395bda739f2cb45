package conformance

import (
	"fmt"
	"math"
	"slices"

	"github.com/penstock-llm/penstock/kernels"
)

// encoding is a stored type and the format that it is loaded in.
type encoding struct {
	dtype  kernels.DType
	format kernels.Format
}

func encodings() (all []encoding) {
	for _, format := range []kernels.Format{kernels.AsStored, kernels.Int8} {
		for _, dtype := range []kernels.DType{kernels.F32, kernels.F16, kernels.BF16} {
			all = append(all, encoding{dtype, format})
		}
	}
	return all
}

func (e encoding) String() string {
	if e.format == kernels.Int8 {
		return e.dtype.String() + " as int8"
	}
	return e.dtype.String()
}

func embedChecks() (checks []Check) {
	for _, e := range encodings() {
		checks = append(checks, Check{fmt.Sprintf("embed/%v", e), exact, func(r *rig) [][]float32 {
			const vocabulary, width = 77, 70
			values := r.normal(vocabulary*width, 1)
			clear(values[5*width : 6*width])
			copy(values[6*width:], r.normal(width, 1e-6)) // subnormal in F16
			tokens := must(r.backend.LoadMatrix(kernels.MatrixSpec{
				Parts: []kernels.Tensor{tensor(values, width, e.dtype)}, Format: e.format,
			}))
			positions := r.table(r.normal(vocabulary*width, 1), width)
			alone, positioned := r.output(vocabulary, width), r.output(vocabulary, width)
			batch := plainBatch(vocabulary)
			slices.Reverse(batch.Tokens)
			r.step(r.plain, batch, func(ops kernels.Ops) {
				ops.Embed(alone, tokens, nil)
				ops.Embed(positioned, tokens, positions)
			})
			return slices.Concat(r.read(alone), r.read(positioned))
		}})
	}
	return checks
}

func normChecks() (checks []Check) {
	for _, width := range []int{5, 70, 576} {
		for _, centered := range []bool{false, true} {
			checks = append(checks, Check{fmt.Sprintf("norm/width %d, centered %t", width, centered), rounding, func(r *rig) [][]float32 {
				const rows = 37
				values := r.normal(rows*width, 1)
				for i := range values {
					values[i] += 3
				}
				residual, delta := r.buffer(values, width), r.buffer(r.normal(rows*width, 1), width)
				alone, added, norm := r.output(rows, width), r.output(rows, width), r.norm(width, centered)
				r.step(r.plain, plainBatch(rows), func(ops kernels.Ops) {
					ops.AddNorm(alone, residual, kernels.Buffer{}, norm)
					ops.AddNorm(added, residual, delta, norm)
				})
				return slices.Concat(r.read(alone), r.read(added), r.read(residual))
			}})
		}
	}
	return checks
}

type linearCase struct {
	heights    []int // of the batches
	inputs     int
	parts      []int
	bias       bool
	activation kernels.Activation
}

func linearChecks() (checks []Check) {
	everyTile := []int{0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15, 29}
	for _, e := range encodings() {
		for _, c := range []linearCase{
			{everyTile, 70, []int{40, 9, 9}, true, kernels.Identity},
			{[]int{7, 45}, 576, []int{300}, false, kernels.Identity},
			{[]int{1, 33}, 20, []int{75}, true, kernels.GELU},
			{[]int{7, 33}, 200, []int{101, 101}, true, kernels.SwiGLU},
			{[]int{150}, 8200, []int{36}, false, kernels.Identity},
		} {
			tolerance := rounding
			if e.format == kernels.Int8 {
				tolerance = int8Rounding
			}
			name := fmt.Sprintf("linear/%v, %d inputs, activation %d", e, c.inputs, c.activation)
			checks = append(checks, Check{name, tolerance, func(r *rig) [][]float32 { return c.run(r, e, r.normal) }})
		}
	}
	// Inputs that 8 bits hold exactly leave no rounding for a small mistake to hide behind.
	whole := linearCase{everyTile, 320, []int{50}, true, kernels.Identity}
	return append(checks, Check{"linear/int8 on whole numbers", rounding, func(r *rig) [][]float32 {
		return whole.run(r, encoding{kernels.F32, kernels.Int8}, func(count int, _ float64) []float32 {
			values := make([]float32, count)
			for i := range values {
				values[i] = float32(r.random.IntN(255) - 127)
				if i%32 == 0 {
					values[i] = -127
				}
				values[i] *= float32(int(1) << (i % whole.inputs / 128)) // a scale for each block
			}
			return values
		})
	}})
}

func (c linearCase) run(r *rig, e encoding, input func(count int, deviation float64) []float32) (rows [][]float32) {
	spec := kernels.MatrixSpec{Activation: c.activation, Format: e.format}
	for _, part := range c.parts {
		spec.Parts = append(spec.Parts, tensor(r.normal(part*c.inputs, 1/math.Sqrt(float64(c.inputs))), c.inputs, e.dtype))
	}
	if c.bias {
		spec.Bias = r.normal(spec.Rows(), 1)
	}
	outputs := spec.Rows()
	if c.activation == kernels.SwiGLU {
		outputs /= 2
	}
	weights := must(r.backend.LoadMatrix(spec))
	for _, height := range c.heights {
		in, out := r.buffer(input(height*c.inputs, 1), c.inputs), r.output(height, outputs)
		r.step(r.plain, plainBatch(max(height, 1)), func(ops kernels.Ops) { ops.Linear(out, in, weights) })
		rows = append(rows, r.read(out)...)
	}
	return rows
}

// stepChecks cover selected rows, and a token carried between two steps in flight.
func stepChecks() []Check {
	return []Check{{"step/carry", exact, func(r *rig) [][]float32 {
		const vocabulary = 40
		logitsOf := r.table(r.normal(vocabulary*vocabulary, 1), vocabulary)
		all, selected := r.output(5, vocabulary), r.output(2, vocabulary)
		forward := func(ops kernels.Ops) {
			ops.Embed(all, logitsOf, nil)
			ops.Select(selected, all)
			ops.Sample(selected, 0)
			ops.Export(selected)
		}
		// Rewarding repetition makes the second step pick the carried token, if it is counted.
		repeat := &kernels.Sampling{RepetitionPenalty: 1, PresencePenalty: -20, TopP: 1}
		batch := plainBatch(5)
		batch.Outputs, batch.Draws = []int32{1, 4}, []kernels.Draw{{Output: 0, Sampling: repeat}, {Output: 1, Sampling: repeat}}
		must(0, r.plain.Submit(batch, forward))
		batch.Carries = []kernels.Carry{{Row: 1, Draw: 1}, {Row: 4, Draw: 0}}
		must(0, r.plain.Submit(batch, forward))

		var rows [][]float32
		for range 2 {
			result := must(r.plain.Collect())
			rows = append(rows, slices.Clone(result.Values), []float32{float32(result.Picks[0].Token), float32(result.Picks[1].Token)})
		}
		return rows
	}}}
}
