package conformance

import (
	"fmt"
	"math"
	"slices"

	"github.com/penstock-llm/penstock/kernels"
)

// encoderCase is one step of an encoder's attention, in a layer that sees everything and one with the window.
type encoderCase struct {
	heads, headSize, window int
	lengths                 []int // of the inputs
	rotate, bf16            bool
}

func encoderChecks() (checks []Check) {
	for _, c := range []encoderCase{
		{heads: 3, headSize: 32, window: 65, lengths: []int{256, 1, 37, 300}},
		{heads: 2, headSize: 64, window: 65, lengths: []int{2, 530, 129}, rotate: true},
		{heads: 3, headSize: 26, window: 3, lengths: []int{17, 16, 15, 70}, rotate: true},
		{heads: 2, headSize: 8, window: 1, lengths: []int{1, 1, 1}},
		{heads: 1, headSize: 128, window: 20, lengths: []int{65, 140}},
		{heads: 2, headSize: 32, window: 40, lengths: []int{270, 3, 64}, rotate: true, bf16: true},
	} {
		checks = append(checks, c.check())
	}
	for _, bf16 := range []bool{false, true} {
		checks = append(checks, encoderCase{heads: 2, headSize: 32, window: 4, lengths: []int{9, 40, 21, 5}, bf16: bf16}.confinedNaN())
	}
	return slices.Concat(checks, []Check{typesCheck(), postNormCheck(70), postNormCheck(384), meanCheck(70)}, activationChecks())
}

// activationChecks has the activations that only encoders use.
func activationChecks() (checks []Check) {
	for _, activation := range []kernels.Activation{kernels.ExactGELU, kernels.Tanh, kernels.ReLU} {
		checks = append(checks, linearCase{[]int{1, 33}, 20, []int{75}, true, activation, precise}.check(encoding{dtype: kernels.F32}),
			activationRange(activation))
	}
	checks = append(checks, linearCase{[]int{7, 33}, 200, []int{101, 101}, true, kernels.GeGLU, precise}.check(encoding{dtype: kernels.F32}))
	for _, e := range []encoding{{dtype: kernels.BF16}, codes(kernels.I8, 0), codes(kernels.F8, 0), codes(kernels.U4, 32)} {
		gated := linearCase{[]int{3, 130}, 96, []int{50, 50}, false, kernels.GeGLU, ordinary}
		// With more rows a GPU rounds the inputs to FP8, and the gate magnifies that. In [ArithmeticChecks] the reference does too.
		if e.format == kernels.FP8 {
			gated.heights = []int{3, 64}
		}
		checks = append(checks, linearCase{[]int{3, 130}, 96, []int{75}, true, kernels.ExactGELU, ordinary}.check(e), gated.gatedCheck(e))
	}
	return checks
}

// activationRange reaches an activation's tails, where an approximation may overflow. A row has one size of input.
func activationRange(activation kernels.Activation) Check {
	return Check{fmt.Sprintf("linear/the range of %v", activation), rounding, func(r *rig) [][]float32 {
		weights := must(r.backend.LoadMatrix(kernels.MatrixSpec{Parts: []kernels.Tensor{r.tensor(r.normal(40, 1), 1, kernels.F32)}, Activation: activation}))
		return r.multiply([]float32{0.125, 1, 4, 16, 256, 0x1p40}, weights, linearCase{inputs: 1, parts: []int{40}, precise: true})
	}}
}

func (c encoderCase) tolerance() float64 { return attentionCase{bf16: c.bf16}.tolerance() }

func (c encoderCase) rows() (rows int) {
	for _, length := range c.lengths {
		rows += length
	}
	return rows
}

func (c encoderCase) check() Check {
	return Check{fmt.Sprintf("encoder/%+v", c), c.tolerance(), func(r *rig) [][]float32 {
		return c.run(r, r.normal(c.rows()*3*c.heads*c.headSize, 1))
	}}
}

// confinedNaN spoils the second and the last input, and gives the others' rows.
func (c encoderCase) confinedNaN() Check {
	return Check{fmt.Sprintf("encoder/NaN, bf16:%t", c.bf16), c.tolerance(), func(r *rig) (kept [][]float32) {
		var values []float32
		var spoilt []bool
		for i, length := range c.lengths {
			deviation := [2]float64{1, math.NaN()}[i%2]
			values = append(values, r.normal(length*3*c.heads*c.headSize, deviation)...)
			spoilt = append(spoilt, slices.Repeat([]bool{i%2 == 1}, length)...)
		}
		for i, row := range c.run(r, values) {
			if !spoilt[i%len(spoilt)] {
				kept = append(kept, row)
			}
		}
		return kept
	}}
}

// run gives both layers' results for rows of queries, keys and values. A step of NaN comes first, so
// that using what it left shows.
func (c encoderCase) run(r *rig, values []float32) [][]float32 {
	layers := attentionCase{heads: c.heads, kvHeads: c.heads, headSize: c.headSize, window: c.window, rotate: c.rotate}.layers()
	runner := must(r.backend.NewRunner(kernels.RunnerSpec{Layers: layers, MaxRows: max(c.rows(), plainRows), BF16: c.bf16, Encoder: true}))
	step := func(values []float32, lengths ...int) (results [][]float32) {
		batch := encoderBatch(lengths...)
		var inputs, outputs []kernels.Buffer
		for _, l := range layers {
			inputs = append(inputs, r.buffer(values, qkvWidth(l), ordinary))
			outputs = append(outputs, r.output(len(batch.Tokens), l.Heads*l.HeadSize, ordinary))
		}
		r.step(runner, batch, func(ops kernels.Ops) {
			for i := range layers {
				layer := kernels.Attention{Layer: i, Scale: float32(float64(1+i) / math.Sqrt(float64(c.headSize)))}
				ops.RotateStore(inputs[i], layer)
				ops.Attend(outputs[i], inputs[i], layer)
			}
		})
		return slices.Concat(r.read(outputs[0]), r.read(outputs[1]))
	}
	const poisonRows = 80
	step(r.normal(poisonRows*qkvWidth(layers[0]), math.NaN()), poisonRows)
	return step(values, c.lengths...)
}

// encoderBatch has inputs in groups of two, and the first row of each as an output. Tokens count up from zero.
func encoderBatch(lengths ...int) *kernels.Batch {
	batch, rows := &kernels.Batch{}, 0
	for lengths := range slices.Chunk(lengths, 2) {
		var group kernels.Group
		for _, length := range lengths {
			group.Branches, batch.Outputs = append(group.Branches, kernels.Branch{Rows: length}), append(batch.Outputs, int32(rows))
			rows += length
		}
		batch.Groups = append(batch.Groups, group)
	}
	batch.Tokens = countTo(rows)
	return batch
}

func (r *rig) plainEncoder() kernels.Runner {
	return must(r.backend.NewRunner(kernels.RunnerSpec{MaxRows: plainRows, Encoder: true}))
}

func typesCheck() Check {
	return Check{"encoder/token types", rounding, func(r *rig) [][]float32 {
		const rows, width = 30, 70
		batch := encoderBatch(11, 4, 15)
		batch.Groups[0].Branches[0].Second, batch.Groups[1].Branches[0].Second = 3, 14
		tokens, positions, types := r.table(r.normal(rows*width, 1), width), r.table(r.normal(15*width, 1), width), r.table(r.normal(2*width, 1), width)
		out := r.output(rows, width, precise)
		r.step(r.plainEncoder(), batch, func(ops kernels.Ops) { ops.Embed(out, tokens, positions, types) })
		return r.read(out)
	}}
}

// postNormCheck holds the residual to float32 on every device, by leaving the other result out.
func postNormCheck(width int) Check {
	return Check{fmt.Sprintf("encoder/post-norm, width %d", width), rounding, func(r *rig) [][]float32 {
		const rows = 37
		residual, delta := r.buffer(r.normal(rows*width, 1), width, precise), r.buffer(r.normal(rows*width, 1), width, ordinary)
		out, norm := r.buffer(make([]float32, rows*width), width, ordinary), r.norm(width, true)
		norm.Post = true
		r.step(r.plain, plainBatch(rows), func(ops kernels.Ops) {
			ops.AddNorm(out, residual, kernels.Buffer{}, norm)
			ops.AddNorm(out, residual, delta, norm)
		})
		if r.bf16 {
			return r.read(residual)
		}
		return slices.Concat(r.read(residual), r.read(out))
	}}
}

func meanCheck(width int) Check {
	return Check{fmt.Sprintf("encoder/mean, width %d", width), rounding, func(r *rig) [][]float32 {
		batch := encoderBatch(5, 1, 300, 33)
		batch.Outputs = slices.Delete(batch.Outputs, 1, 2)
		in, out := r.buffer(r.normal(len(batch.Tokens)*width, 1), width, ordinary), r.output(len(batch.Outputs), width, ordinary)
		r.step(r.plainEncoder(), batch, func(ops kernels.Ops) {
			ops.Mean(out, in)
			ops.Export(out) // so that the rows are not rounded up
		})
		return r.read(out)
	}}
}
