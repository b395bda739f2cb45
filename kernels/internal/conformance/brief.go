package conformance

import (
	"fmt"
	"slices"

	"github.com/penstock-llm/penstock/kernels"
)

// Brief takes about ten milliseconds, and reaches each kind of kernel in which a processor's instruction sets differ.
func Brief(device kernels.Device) (checks []Check) {
	heights, stored := []int{1, 7, 33}, encoding{dtype: kernels.BF16}
	matmuls := []encoding{codes(kernels.I8, 0), codes(kernels.U4, 32), codes(kernels.U4, 128), stored}
	if slices.Contains(device.Arithmetics[kernels.AsStored], kernels.InBF16) {
		matmuls = append(matmuls, stored.in(kernels.InBF16))
	}
	for _, e := range matmuls {
		checks = append(checks, linearCase{heights, 128, []int{36}, true, kernels.Identity, precise}.exactCheck(e))
	}
	checks = append(checks,
		linearCase{[]int{15}, 704, []int{4}, false, kernels.Identity, precise}.exactCheck(codes(kernels.I8, 0)), // deep enough to be cut into blocks
		linearCase{[]int{48}, 64, []int{4}, false, kernels.Identity, precise}.exactCheck(codes(kernels.U4, 64)), // tall enough to unpack the codes first
		expertsCase{heights, 1, 1, 32, 64}.exactDown(codes(kernels.MX4, 0)))
	for _, c := range []attentionCase{{}, {bf16: true}, {fp8: true}} {
		checks = append(checks, c.briefCheck())
	}
	return append(checks, encoderCase{heads: 1, headSize: 18, window: 3, lengths: []int{3, 34}}.check())
}

// briefCheck prefills a prompt's last rows, and decodes a step of its branches. They lie just beyond
// position 256, where a backend may divide the work, and a window spares the reference the rest.
func (c attentionCase) briefCheck() Check {
	const start, stored = 224, 24
	c.heads, c.kvHeads, c.headSize, c.pageSize, c.prompt, c.branches, c.window = 2, 1, 64, 32, 18, 3, 25
	return Check{fmt.Sprintf("attention/fp8:%t, bf16:%t", c.fp8, c.bf16), c.tolerance(), func(r *rig) [][]float32 {
		a := c.startWith(r, 3+c.branches, c.layers()[1])
		prompt := &sequence{position: start, pages: slices.Repeat(a.free[:1], start/c.pageSize)}
		a.free = a.free[1:]
		a.store(a.grow(prompt, stored))
		rows := a.step(r.normal(c.prompt*a.width, 1), nil, []*sequence{a.grow(prompt, c.prompt)})
		branches, copies := a.fork(prompt, c.branches)
		return append(rows, a.step(r.normal(c.branches*a.width, 1), copies, branches)...)
	}}
}

// store fills the cache for a sequence's rows, in a rig of one layer.
func (a *attentionRig) store(s *sequence) {
	qkv := a.buffer(a.normal(s.rows*a.width, 1), a.width, ordinary)
	batch := &kernels.Batch{Tokens: make([]int32, s.rows), Groups: []kernels.Group{a.group(s)}}
	a.rig.step(a.runner, batch, func(ops kernels.Ops) { ops.RotateStore(qkv, a.layers[0]) })
}
