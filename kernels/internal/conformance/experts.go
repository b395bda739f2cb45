package conformance

import (
	"fmt"
	"math"
	"slices"

	"github.com/penstock-llm/penstock/kernels"
)

type expertsCase struct {
	heights       []int // of the batches
	count, chosen int
	hidden, inner int
}

func expertsChecks() (checks []Check) {
	mx4 := codes(kernels.MX4, 0)
	for _, e := range []encoding{mx4, {dtype: kernels.BF16}} {
		checks = append(checks,
			expertsCase{everyTile, 2, 2, 96, 160}.check(e),
			expertsCase{[]int{1, 7, 40}, 37, 4, 288, 96}.check(e),
			expertsCase{[]int{64, 65, 150}, 3, 1, 64, 32}.check(e),
			expertsCase{[]int{3, 300}, 130, 8, 32, 32}.check(e),
			expertsCase{[]int{2}, 2, 1, 2880, 64}.check(e),
			expertsCase{[]int{2}, 2, 1, 64, 2880}.check(e),
			expertsCase{[]int{12, 30, 64, 150, 170, 200}, 1, 1, 1056, 32}.check(e),
			expertsCase{[]int{290}, 2, 1, 32, 288}.check(e),
			confinedExpertsNaN(e), reroutedDecode(e))
	}
	checks = append(checks, expertsCase{everyTile, 3, 2, 96, 288}.exactDown(mx4), farScales(mx4, 40), everyScale(mx4))
	for _, dtype := range []kernels.DType{kernels.BF16, kernels.F16, kernels.F32} {
		checks = append(checks, expertsCase{[]int{1, 33}, 5, 3, 70, 41}.check(encoding{dtype: dtype}))
	}
	return checks
}

func (c expertsCase) check(e encoding) Check {
	return Check{fmt.Sprintf("experts/%v, %+v", e, c), e.tolerance(), func(r *rig) (rows [][]float32) {
		experts := c.load(r, e)
		for _, height := range c.heights {
			rows = append(rows, c.moe(r, experts, r.eightBitInputs(height*c.hidden), c.scores(r, height))...)
		}
		return rows
	}}
}

// eightBitInputs are near normal, and survive rounding to 8 bits. The tolerance allows for one
// rounding, and that is spent on the activations between an expert's two matmuls.
func (r *rig) eightBitInputs(count int) []float32 {
	inputs := r.normal(count, 1)
	for i, x := range inputs {
		if inputs[i] = float32(math.Round(64*float64(min(max(x, -1.9), 1.9)))) / 64; i%kernels.MXBlock == 0 {
			inputs[i] = float32(math.Copysign(127.0/64, float64(x)))
		}
	}
	return inputs
}

// exactDown leaves no rounding for a small mistake to hide behind. Its inputs are zeros, and its
// biases make activations that 8 bits hold exactly: 64 times an integer of at most 127.
func (c expertsCase) exactDown(e encoding) Check {
	const limit = 126
	return Check{fmt.Sprintf("experts/%v, exact activations", e), rounding, func(r *rig) (rows [][]float32) {
		spec := c.spec(r, e)
		spec.Limit = limit
		for i := range spec.UpBias {
			if spec.GateBias[i], spec.UpBias[i] = 64, float32(r.random.IntN(2*limit+1)-limit); i%kernels.MXBlock == 0 {
				spec.UpBias[i] = 2 * limit
			}
		}
		experts := must(r.backend.LoadExperts(spec))
		for _, height := range c.heights {
			rows = append(rows, c.moe(r, experts, make([]float32, height*c.hidden), c.scores(r, height))...)
		}
		return rows
	}}
}

// farScales makes the weights 2^shift times as large, and the inputs as many times smaller.
func farScales(e encoding, shift int) Check {
	const rows = 5
	c := expertsCase{[]int{rows}, 3, 2, 96, 64}
	return Check{fmt.Sprintf("experts/%v, scales times 2^%d", e, shift), e.tolerance(), func(r *rig) [][]float32 {
		spec, inputs := c.spec(r, e), r.eightBitInputs(rows*c.hidden)
		for _, t := range []*kernels.Tensor{&spec.Gate, &spec.Up, &spec.Down} {
			*t = edited(*t, func(_ int, scales, _ []byte) {
				for i := range scales {
					scales[i] += byte(shift)
				}
			})
		}
		for i, x := range inputs {
			inputs[i] = float32(math.Ldexp(float64(x), -shift))
		}
		clear(spec.DownBias)
		return c.moe(r, must(r.backend.LoadExperts(spec)), inputs, c.scores(r, rows))
	}}
}

// everyScale sends a row to an expert for each scale, in whose down projection a smaller one follows
// it. The biases alone make the activations, powers of two that keep every result a normal number.
func everyScale(e encoding) Check {
	const least, count = 2, kernels.MaxMXScale - 1
	c := expertsCase{[]int{count}, count, 1, 32, 64}
	return Check{fmt.Sprintf("experts/%v, every scale", e), rounding, func(r *rig) [][]float32 {
		spec, scores := c.spec(r, e), make([]float32, count*count)
		spec.Limit = 0x1p20
		clear(spec.DownBias)
		for i := range spec.UpBias {
			if spec.GateBias[i], spec.UpBias[i] = 32, 0x1p20-1; least+i/c.inner > 127 {
				spec.UpBias[i] = 0x1p-20 - 1
			}
		}
		spec.Down = edited(spec.Down, func(row int, scales, _ []byte) {
			scale := least + row/c.hidden
			scales[0], scales[1] = byte(scale), byte(max(scale-2, least))
		})
		for i := range count {
			scores[i*count+i] = 1
		}
		return c.moe(r, must(r.backend.LoadExperts(spec)), make([]float32, count*c.hidden), scores)
	}}
}

// edited changes each row of a quantized tensor as it is read.
func edited(t kernels.Tensor, edit func(row int, scales, codes []byte)) kernels.Tensor {
	read := t.Read
	t.Read = func(dst []byte, first int) error {
		err := read(dst, first)
		for i := range len(dst) / t.RowBytes() {
			row := dst[i*t.RowBytes():][:t.RowBytes()]
			edit(first+i, row[:t.ScaleBytes()], row[t.ScaleBytes():])
		}
		return err
	}
	return t
}

func (c expertsCase) load(r *rig, e encoding) kernels.Experts {
	return must(r.backend.LoadExperts(c.spec(r, e)))
}

// spec makes experts whose limit is often reached.
func (c expertsCase) spec(r *rig, e encoding) kernels.ExpertsSpec {
	inner, hidden := c.count*c.inner, c.count*c.hidden
	return kernels.ExpertsSpec{
		Count: c.count, TopK: c.chosen, Limit: 1.5, MaxRows: slices.Max(c.heights),
		Gate: r.weights(inner, c.hidden, e), Up: r.weights(inner, c.hidden, e), Down: r.weights(hidden, c.inner, e),
		GateBias: r.normal(inner, 1), UpBias: r.normal(inner, 1), DownBias: r.normal(hidden, 1),
	}
}

// scores often tie, are too large for a careless softmax, and favour the later experts, so that
// some have many rows and some none.
func (c expertsCase) scores(r *rig, rows int) []float32 {
	scores := make([]float32, rows*c.count)
	for i := range scores {
		scores[i] = 96 + float32(r.random.IntN(6)+4*(i%c.count)/c.count)/2
	}
	return scores
}

func (c expertsCase) moe(r *rig, experts kernels.Experts, inputs, scores []float32) [][]float32 {
	in, routing := r.buffer(inputs, c.hidden, ordinary), r.buffer(scores, c.count, precise)
	out := r.output(in.Rows, c.hidden, ordinary)
	r.step(r.plain, plainBatch(max(in.Rows, 1)), func(ops kernels.Ops) { ops.MoE(out, in, routing, experts) })
	return r.read(out)
}

// confinedExpertsNaN gives some rows numbers that are not finite, as a row of padding may have.
func confinedExpertsNaN(e encoding) Check {
	const rows, broken = 9, 3
	c := expertsCase{[]int{rows}, 4, 2, 64, 32}
	return Check{fmt.Sprintf("experts/%v, NaN", e), e.tolerance(), func(r *rig) [][]float32 {
		inputs, scores := r.normal(rows*c.hidden, 1), c.scores(r, rows)
		for i, x := range [broken]float64{math.NaN(), math.Inf(-1), math.Inf(1)} {
			inputs[i*c.hidden] = float32(x)
			copy(scores[i*c.count:], slices.Repeat([]float32{float32(x)}, c.count))
		}
		return c.moe(r, c.load(r, e), inputs, scores)[broken:]
	}}
}

// reroutedDecode runs steps that a backend may replay as one graph, but whose rows go to other experts.
func reroutedDecode(e encoding) Check {
	const vocabulary, rows = 40, 4
	c := expertsCase{[]int{rows}, 9, 2, 64, 32}
	return Check{fmt.Sprintf("experts/%v, decode", e), e.tolerance(), func(r *rig) (results [][]float32) {
		experts, inputs, routing := c.load(r, e), r.table(r.normal(vocabulary*c.hidden, 1), c.hidden), r.table(c.scores(r, vocabulary), c.count)
		in, scores, out := r.output(rows, c.hidden, ordinary), r.output(rows, c.count, precise), r.output(rows, c.hidden, ordinary)
		forward := func(ops kernels.Ops) {
			ops.Embed(in, inputs, nil, nil)
			ops.Embed(scores, routing, nil, nil)
			ops.MoE(out, in, scores, experts)
		}
		for range 4 {
			batch := &kernels.Batch{}
			for range rows {
				batch.Tokens = append(batch.Tokens, int32(r.random.IntN(vocabulary)))
				batch.Groups = append(batch.Groups, kernels.Group{Branches: []kernels.Branch{{Rows: 1}}})
			}
			r.step(r.plain, batch, forward)
			results = append(results, r.read(out)...)
		}
		return results
	}}
}
