package conformance

import (
	"slices"

	"github.com/penstock-llm/penstock/kernels"
)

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
			ops.Embed(in, table, nil)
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
