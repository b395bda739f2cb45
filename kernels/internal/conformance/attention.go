package conformance

import (
	"fmt"
	"math"
	"slices"

	"github.com/penstock-llm/penstock/kernels"
)

type attentionCase struct {
	heads, kvHeads, headSize, pageSize int
	prompt, branches, window           int
	rotate, normalize, fp8, sinks      bool
	bf16                               bool // is allowed
}

func attentionChecks() (checks []Check) {
	for _, c := range []attentionCase{
		{heads: 9, kvHeads: 3, headSize: 64, pageSize: 32, prompt: 540, branches: 7, rotate: true},
		{heads: 4, kvHeads: 1, headSize: 128, pageSize: 16, prompt: 253, branches: 19, rotate: true, normalize: true},
		{heads: 2, kvHeads: 2, headSize: 64, pageSize: 64, prompt: 256, branches: 2},
		{heads: 2, kvHeads: 1, headSize: 64, pageSize: 32, prompt: 530, branches: 3, window: 128, rotate: true},
		{heads: 6, kvHeads: 2, headSize: 10, pageSize: 8, prompt: 262, branches: 4, window: 5, rotate: true},
		{heads: 2, kvHeads: 1, headSize: 40, pageSize: 50, prompt: 270, branches: 3, rotate: true, normalize: true},
		{heads: 1, kvHeads: 1, headSize: 256, pageSize: 1, prompt: 21, branches: 70, rotate: true},
		{heads: 9, kvHeads: 3, headSize: 64, pageSize: 32, prompt: 300, branches: 7, rotate: true, fp8: true},
		{heads: 4, kvHeads: 1, headSize: 128, pageSize: 16, prompt: 253, branches: 19, window: 100, rotate: true, normalize: true, fp8: true},
		{heads: 6, kvHeads: 2, headSize: 10, pageSize: 50, prompt: 262, branches: 4, rotate: true, fp8: true},
		{heads: 1, kvHeads: 1, headSize: 200, pageSize: 1, prompt: 90, branches: 3, fp8: true},
		{heads: 8, kvHeads: 1, headSize: 64, pageSize: 32, prompt: 530, branches: 3, window: 128, rotate: true, sinks: true},
		{heads: 6, kvHeads: 2, headSize: 10, pageSize: 8, prompt: 30, branches: 2, window: 5, fp8: true, sinks: true},
		{heads: 3, kvHeads: 1, headSize: 22, pageSize: 2, prompt: 261, branches: 3, window: 37, rotate: true},
		{heads: 9, kvHeads: 3, headSize: 64, pageSize: 32, prompt: 300, branches: 7, rotate: true, bf16: true},
		{heads: 4, kvHeads: 1, headSize: 96, pageSize: 64, prompt: 253, branches: 19, window: 101, rotate: true, sinks: true, bf16: true},
		{heads: 6, kvHeads: 2, headSize: 42, pageSize: 50, prompt: 262, branches: 4, window: 5, rotate: true, bf16: true},
	} {
		checks = append(checks, c.check())
	}
	nan := float32(math.NaN())
	for _, c := range []attentionCase{{pageSize: 8}, {pageSize: 7}, {pageSize: 32, bf16: true}} {
		checks = append(checks, c.confinedNaN("NaN", nan, 5, -6), c.confinedNaN("a value overflows F16", -0x1p16, 5, -6),
			c.confinedNaN("a key overflows F16", 0x1p16, 70), c.confinedNaN("a value overflows F16 once scaled", 0x1p14, 5))
	}
	return append(checks, farPositions(), wideDecode(), cacheGroups(false), cacheGroups(true), largestSums(),
		Check{"attention/FP8 saturates", halfRounding, saturation}, attentionCase{pageSize: 8, fp8: true}.confinedNaN("NaN", nan, 5, -6))
}

// largestSums has queries that lie along their keys, and equal weights on equal values: the worst case for sums of integers.
// The last rows are zeros, and then a single number in each head.
func largestSums() Check {
	const size, rows = 256, 260
	return Check{"attention/largest sums", halfRounding, func(r *rig) [][]float32 {
		a := attentionCase{heads: 1, kvHeads: 1, headSize: size, pageSize: 32}.start(r, 9)
		values := slices.Repeat([]float32{-0.75}, rows*a.width)
		clear(values[(rows-2)*a.width:])
		for i := (rows - 1) * a.width; i < len(values); i += size {
			values[i] = 12
		}
		return a.step(values, nil, []*sequence{a.grow(&sequence{}, rows)})[:rows]
	}}
}

func saturation(r *rig) [][]float32 {
	a := attentionCase{heads: 1, kvHeads: 1, headSize: 64, pageSize: 32, fp8: true}.start(r, 1)
	values := r.normal(3*64, 1e4)
	for i := range values { // down through the subnormals too
		values[i] /= float32(int(1) << (i % 25))
	}
	return a.step(values, nil, []*sequence{a.grow(&sequence{}, 1)})
}

func (c attentionCase) tolerance() float64 {
	if c.fp8 {
		return fp8Flips
	}
	if c.bf16 {
		return bf16Attention
	}
	return halfRounding
}

func (c attentionCase) check() Check {
	return Check{fmt.Sprintf("attention/%+v", c), c.tolerance(), func(r *rig) [][]float32 { return c.run(r, c.layers()...) }}
}

// cacheGroups alternates layers of two KV shapes and windows. Those of one group differ in RoPE.
func cacheGroups(fp8 bool) Check {
	c := attentionCase{pageSize: 16, prompt: 150, branches: 3, normalize: true, fp8: fp8}
	partial := append(frequencies(32, 1e6), make([]float32, 48)...)
	return Check{fmt.Sprintf("attention/cache groups, fp8:%t", fp8), c.tolerance(), func(r *rig) [][]float32 {
		return c.run(r,
			kernels.LayerSpec{Heads: 4, KVHeads: 2, HeadSize: 40, Window: 24, Frequencies: frequencies(40, 1e4)},
			kernels.LayerSpec{Heads: 3, KVHeads: 1, HeadSize: 128, Frequencies: partial},
			kernels.LayerSpec{Heads: 4, KVHeads: 2, HeadSize: 40, Window: 24},
			kernels.LayerSpec{Heads: 3, KVHeads: 1, HeadSize: 128, Frequencies: frequencies(128, 100)},
		)
	}}
}

func frequencies(headSize int, theta float64) (angles []float32) {
	for i := 0; i < headSize; i += 2 {
		angles = append(angles, float32(math.Pow(theta, -float64(i)/float64(headSize))))
	}
	return angles
}

// layers are one that sees every position, and one with the case's window.
func (c attentionCase) layers() []kernels.LayerSpec {
	full := kernels.LayerSpec{Heads: c.heads, KVHeads: c.kvHeads, HeadSize: c.headSize}
	if c.rotate {
		full.Frequencies = frequencies(c.headSize, 1e4)
	}
	windowed := full
	windowed.Window = c.window
	return []kernels.LayerSpec{full, windowed}
}

// confinedNaN gives one token a bad number, which must be NaN in the rows that see it and no others.
// Earlier rows' pages go into the prefix cache, where they would fail other requests. Negative columns
// count from the end of the row: a query's becomes a value's in the layer that reverses the numbers.
func (c attentionCase) confinedNaN(what string, bad float32, columns ...int) Check {
	const rows, broken = 21, 10
	c.heads, c.kvHeads, c.headSize, c.window = 1, 1, 64, 3
	name := fmt.Sprintf("attention/%s, pages of %d, fp8:%t, bf16:%t", what, c.pageSize, c.fp8, c.bf16)
	return Check{name, exact, func(r *rig) (isNaN [][]float32) {
		a := c.start(r, 3)
		values := r.normal(rows*a.width, 1)
		for _, column := range columns {
			values[broken*a.width+(column+a.width)%a.width] = bad
		}
		for _, row := range a.step(values, nil, []*sequence{a.grow(&sequence{}, rows)}) {
			flag := float32(0)
			if slices.ContainsFunc(row, func(x float32) bool { return math.IsNaN(float64(x)) }) {
				flag = 1
			}
			isNaN = append(isNaN, []float32{flag})
		}
		return isNaN
	}}
}

// run prefills a prompt in chunks, forks it, and continues the branches beside another sequence.
func (c attentionCase) run(r *rig, layers ...kernels.LayerSpec) (rows [][]float32) {
	a := c.startWith(r, (c.prompt+100)/c.pageSize+c.branches*(20/c.pageSize+2)+4, layers...)
	step := func(copies []kernels.PageCopy, groups ...[]*sequence) {
		count := 0
		for _, s := range slices.Concat(groups...) {
			count += s.rows
		}
		rows = append(rows, a.step(r.normal(count*a.width, 1), copies, groups...)...)
	}
	prompt, other := &sequence{}, &sequence{}
	step(nil, []*sequence{a.grow(prompt, c.prompt-17)})
	step(nil, []*sequence{a.grow(other, 41)}, []*sequence{a.grow(prompt, 17)})

	branches, copies := a.fork(prompt, c.branches)
	step(copies, branches)
	for i, branch := range branches {
		a.grow(branch, 1+i*5%11) // as when candidates of different lengths are scored
	}
	step(nil, []*sequence{a.grow(other, 1)}, branches)
	for _, branch := range branches {
		a.grow(branch, 1)
	}
	step(nil, branches[1:], []*sequence{a.grow(other, 30)})
	step(nil, branches[:1])
	return rows
}

// farPositions rotates by angles of thousands of turns, and has a window that starts inside a
// step's first block of keys for one row and not for the next.
func farPositions() Check {
	const start, window, pageSize = 100000, 100, 50
	return Check{"attention/far positions", halfRounding, func(r *rig) [][]float32 {
		c := attentionCase{heads: 1, kvHeads: 1, headSize: 64, pageSize: pageSize, window: window, rotate: true}
		windowed := c.layers()[1]
		a := c.startWith(r, 4, windowed, windowed)
		s := &sequence{position: start, pages: slices.Repeat(a.free[:1], start/pageSize)}
		a.free = a.free[1:]
		a.step(r.normal(window*a.width, 1), nil, []*sequence{a.grow(s, window)}) // these see poison
		return a.step(r.normal(2*a.width, 1), nil, []*sequence{a.grow(s, 2)})
	}}
}

// wideDecode repeats a step of a matmul and attention over many small groups, as a busy server does.
func wideDecode() Check {
	const rows, capacity, steps, inputs = 130, 144, 3, 32
	return Check{"attention/wide decode", halfRounding, func(r *rig) (results [][]float32) {
		a := attentionCase{heads: 1, kvHeads: 1, headSize: 16, pageSize: 1, rotate: true}.start(r, rows*steps)
		table := r.table(r.normal(rows*inputs, 1), inputs)
		weights := must(r.backend.LoadMatrix(kernels.MatrixSpec{Parts: []kernels.Tensor{r.weights(a.width, inputs, encoding{dtype: kernels.BF16})}}))
		in, qkv, out := r.output(capacity, inputs, ordinary), r.output(capacity, a.width, ordinary), r.output(capacity, a.outWidth, ordinary)
		forward := func(ops kernels.Ops) {
			in, qkv := in.Slice(0, ops.Rows()), qkv.Slice(0, ops.Rows())
			ops.Embed(in, table, nil, nil)
			ops.Linear(qkv, in, weights)
			ops.RotateStore(qkv, a.layers[0])
			ops.Attend(out.Slice(0, ops.Rows()), qkv, a.layers[0])
		}
		sequences := make([]sequence, rows)
		for step := range steps {
			batch := &kernels.Batch{}
			for i := 0; i < rows; i += 2 {
				first, second := a.grow(&sequences[i], 1), a.grow(&sequences[i+1], 1)
				first.shared = min(step, 1)
				copy(second.pages[:first.shared], first.pages)
				batch.Groups = append(batch.Groups, a.group(first, second))
				batch.Tokens = append(batch.Tokens, int32(r.random.IntN(rows)), int32(r.random.IntN(rows)))
			}
			r.step(a.runner, batch, forward)
			results = append(results, r.read(out.Slice(0, rows))...)
		}
		return results
	}}
}
