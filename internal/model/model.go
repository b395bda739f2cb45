// Package model loads a Hugging Face checkpoint onto a backend, and expresses its forward pass in the
// backend's operations.
//
// Each model family has one file, family_NAME.go, with its config's keys and defaults, its tensors'
// names and the blocks that it makes of them. The rest is shared:
//
//   - family.go is the registry, and says what a family provides. decoder.go serves those like Llama,
//     and encoder.go those like BERT.
//   - config.go, task.go and valuehead.go describe a model in the same terms for every family.
//   - load.go, layout.go, plan.go and linear.go find and check every tensor, and then load them.
//     random.go makes up tensors instead, and source.go hands them to a quantizer.
//   - model.go is the forward pass.
//   - cache.go chooses the scales of the KV cache.
package model

import "github.com/penstock-llm/penstock/kernels"

// Model is a transformer on one backend, either a decoder or an encoder. It runs one step at a time.
type Model struct {
	config      *Config
	maxRows     int
	format      kernels.Format
	arithmetic  kernels.Arithmetic
	weightBytes int64

	embedding kernels.Matrix
	positions kernels.Matrix // nil with RoPE
	types     kernels.Matrix // nil unless the two texts of a pair are told apart
	layers    []layer
	finalNorm kernels.Norm
	pooler    *pooler // nil in a decoder
	head      kernels.Matrix

	buffers buffers
}

// layer has a norm before each of its two blocks. Where a family has them after, as BERT does, each
// is the next block's norm, and replaces the residual.
type layer struct {
	attentionNorm kernels.Norm
	qkv           kernels.Matrix
	attention     kernels.Attention
	keyBound      float64 // on every number of a key, if keys are normalised
	output        kernels.Matrix
	mlpNorm       kernels.Norm
	mlp           mlp
}

type pooler struct {
	dense kernels.Matrix // with its activation
	norm  *kernels.Norm  // or nil
}

// buffers hold a step's activations.
type buffers struct {
	residual, normed, qkv, attended, delta kernels.Buffer
	// inner is inside the MLP, or else has the router's scores.
	inner kernels.Buffer
	// The rows of residual and attended that are outputs.
	selectedResidual, selectedAttended kernels.Buffer
	// pooled is what the head reads. In a decoder it is normed.
	pooled, logits kernels.Buffer
}

// Config describes the model. The caller must not change it.
func (m *Model) Config() *Config { return m.config }

// Format is the profile that the layers are held in, whether the checkpoint or the caller chose it.
func (m *Model) Format() kernels.Format { return m.format }

// WeightBytes is the memory that the weights take on the device.
func (m *Model) WeightBytes() int64 { return m.weightBytes }

// RunnerSpec describes a runner for the model. The caller adds PageSize and Pages, and may add
// FP8Cache after [Model.MeasureCacheScales].
func (m *Model) RunnerSpec() kernels.RunnerSpec {
	c, spec := m.config, kernels.RunnerSpec{MaxRows: m.maxRows, Encoder: m.config.Encoder}
	// Beside the error of integer weights, that of BF16 is small.
	spec.BF16 = m.format != kernels.AsStored && m.format != kernels.FP8 || m.arithmetic == kernels.InBF16
	for _, a := range c.Attention {
		spec.Layers = append(spec.Layers, kernels.LayerSpec{
			Heads: c.Heads, KVHeads: c.KVHeads, HeadSize: c.HeadSize, Window: a.Window, Frequencies: a.Frequencies,
		})
	}
	return spec
}

// Sample is the head of a step that generates: it answers the step's samples.
func (m *Model) Sample(ops kernels.Ops) { m.runHead(ops, kernels.Ops.SampleLogits) }

// ExportLogits is the head of a step that wants its outputs' logits: for a sequence classifier, one
// for each label.
func (m *Model) ExportLogits(ops kernels.Ops) {
	m.runHead(ops, func(ops kernels.Ops, logits kernels.Buffer, _ int) { ops.Export(logits) })
}

// runHead hands the logits to use a few outputs at a time, with the index of the first.
func (m *Model) runHead(ops kernels.Ops, use func(ops kernels.Ops, logits kernels.Buffer, first int)) {
	b, outputs := &m.buffers, ops.Outputs()
	for first := 0; first < outputs; first += b.logits.Rows {
		logits := b.logits.Slice(0, min(b.logits.Rows, outputs-first))
		ops.Linear(logits, b.pooled.Slice(first, first+logits.Rows), m.head)
		use(ops, logits, first)
	}
}

// Forward is the body of a step: every layer, and an encoder's pooler. It leaves a row for each output
// where the head reads it. Without a pooler, that is the final norm of a row in selectedResidual.
func (m *Model) Forward(ops kernels.Ops) {
	b := &m.buffers
	rows, outputs := ops.Rows(), ops.Outputs()
	residual, normed := b.residual.Slice(0, rows), b.normed.Slice(0, rows)
	qkv, attended := b.qkv.Slice(0, rows), b.attended.Slice(0, rows)
	var delta kernels.Buffer // what the last block adds to the residual; the next norm adds it

	ops.Embed(residual, m.embedding, m.positions, m.types)
	for i := range m.layers {
		layer, last := &m.layers[i], i == len(m.layers)-1
		attention := layer.attention
		attention.OnlyOutputs = last && !m.config.pooling.mean // no row reads another again
		ops.AddNorm(normed, residual, delta, layer.attentionNorm)
		ops.Linear(qkv, normed, layer.qkv)
		ops.RotateStore(qkv, attention)
		if last && outputs == 0 {
			return
		}
		ops.Attend(attended, qkv, attention)
		if attention.OnlyOutputs {
			rows, normed = outputs, b.normed.Slice(0, outputs)
			residual = selectOutputs(ops, b.selectedResidual, residual)
			attended = selectOutputs(ops, b.selectedAttended, attended)
		}
		delta = b.delta.Slice(0, rows)
		ops.Linear(delta, attended, layer.output)
		ops.AddNorm(normed, residual, delta, layer.mlpNorm)
		layer.mlp.forward(ops, delta, normed, b.inner.Slice(0, rows))
	}
	ops.AddNorm(normed, residual, delta, m.finalNorm)
	if m.pooler != nil {
		m.pool(ops, normed)
	}
}

// pool is the part of an encoder's classifier that comes before the head.
func (m *Model) pool(ops kernels.Ops, in kernels.Buffer) {
	b, outputs := &m.buffers, ops.Outputs()
	if m.config.pooling.mean {
		mean := b.selectedAttended.Slice(0, outputs)
		ops.Mean(mean, in)
		in = mean
	}
	pooled := b.pooled.Slice(0, outputs)
	if m.pooler.norm == nil {
		ops.Linear(pooled, in, m.pooler.dense)
		return
	}
	dense := b.selectedResidual.Slice(0, outputs)
	ops.Linear(dense, in, m.pooler.dense)
	ops.AddNorm(pooled, dense, kernels.Buffer{}, *m.pooler.norm)
}

func selectOutputs(ops kernels.Ops, room, in kernels.Buffer) kernels.Buffer {
	out := room.Slice(0, ops.Outputs())
	ops.Select(out, in)
	return out
}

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
