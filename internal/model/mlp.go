package model

import "github.com/penstock-llm/penstock/kernels"

// mlp is the block that follows a layer's attention. A family chooses one of those here, or writes its own.
type mlp interface {
	// forward may overwrite inner, which is as wide as the config's Experts or else its Intermediate.
	forward(ops kernels.Ops, out, in, inner kernels.Buffer)
}

type denseMLP struct {
	up   kernels.Matrix // with its activation, and its gate if it has one
	down kernels.Matrix
}

func (m *denseMLP) forward(ops kernels.Ops, out, in, inner kernels.Buffer) {
	ops.Linear(inner, in, m.up)
	ops.Linear(out, inner, m.down)
}

// moe is a mixture of experts.
type moe struct {
	router  kernels.Matrix
	experts kernels.Experts
}

func (m *moe) forward(ops kernels.Ops, out, in, scores kernels.Buffer) {
	ops.Linear(scores, in, m.router)
	ops.MoE(out, in, scores, m.experts)
}
