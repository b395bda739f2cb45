package cpu

import (
	"fmt"
	"time"

	"github.com/penstock-llm/penstock/kernels"
)

// Operation is one operation of a step, and for matmuls and attention the minimum traffic and arithmetic that it needed.
type Operation struct {
	Name string // a matmul's has its shape: "linear 576×3072"
	// Decode says that every branch of the step had one row.
	Decode            bool
	Time              time.Duration
	Bytes, Operations float64
}

// timedOps reports a step's operations to [Options.OnOperation].
type timedOps struct{ *runner }

func (t timedOps) report(op Operation, began time.Time) {
	op.Decode, op.Time = t.IsDecode(), time.Since(began)
	t.backend.onOperation(op)
}

func (t timedOps) Embed(out kernels.Buffer, tokens, positions, types kernels.Matrix) {
	defer t.report(Operation{Name: "embed"}, time.Now())
	t.runner.Embed(out, tokens, positions, types)
}

func (t timedOps) AddNorm(out, residual, delta kernels.Buffer, norm kernels.Norm) {
	defer t.report(Operation{Name: "norm"}, time.Now())
	t.runner.AddNorm(out, residual, delta, norm)
}

func (t timedOps) Linear(out, in kernels.Buffer, weights kernels.Matrix) {
	m := weights.(*matrix)
	defer t.report(Operation{
		Name:       fmt.Sprintf("linear %d×%d", in.Width, m.rows),
		Bytes:      float64(m.bytes),
		Operations: 2 * float64(in.Rows*in.Width*m.rows),
	}, time.Now())
	t.runner.Linear(out, in, weights)
}

// MoE counts the bytes of only the experts that have rows.
func (t timedOps) MoE(out, in, scores kernels.Buffer, weights kernels.Experts) {
	e, began := weights.(*experts), time.Now()
	used := t.moe(out, in, scores, e)
	t.report(Operation{
		Name:       "experts",
		Bytes:      float64(e.Bytes()) / float64(len(e.up)) * float64(used),
		Operations: 2 * float64(in.Rows*e.topK) * 3 * float64(in.Width*e.up[0].outputs),
	}, began)
}

func (t timedOps) RotateStore(qkv kernels.Buffer, layer kernels.Attention) {
	defer t.report(Operation{Name: "rotate"}, time.Now())
	t.runner.RotateStore(qkv, layer)
}

func (t timedOps) Attend(out, qkv kernels.Buffer, layer kernels.Attention) {
	if t.Spec.Encoder {
		defer t.report(t.encoderWork(layer), time.Now())
	} else {
		defer t.report(t.attentionWork(t.cacheOf(layer)), time.Now())
	}
	t.runner.Attend(out, qkv, layer)
}

func (t timedOps) encoderWork(layer kernels.Attention) Operation {
	spec := t.Spec.Layers[layer.Layer]
	pairs, width, reach := 0, spec.Heads*spec.HeadSize, t.reach(spec.Window)
	for _, b := range t.planEncoder(layer.OnlyOutputs) {
		for row := int(b.first); row < int(b.first+b.count); row++ {
			pairs += min(row+reach+1, int(b.input_end)) - max(row-reach, int(b.input_first))
		}
	}
	return Operation{Name: "attend", Bytes: float64(t.Rows() * 2 * width * 4), Operations: 4 * float64(pairs*width)}
}

func (t timedOps) attentionWork(c *cacheGroup) Operation {
	pairs, tokens := 0, 0
	for _, position := range t.Positions {
		pairs += int(position) + 1 - firstSeen(int(position), c.Window)
	}
	for _, group := range t.Batch.Groups {
		read := 0 // by an earlier branch
		for _, branch := range group.Branches {
			tokens += branch.Position + branch.Rows - max(firstSeen(branch.Position, c.Window), read)
			read = group.SharedPages * t.Spec.PageSize
		}
	}
	return Operation{
		Name:       "attend",
		Bytes:      float64(tokens * c.KVHeads * 2 * c.HeadSize * t.cacheType.Size()),
		Operations: 4 * float64(pairs*c.Heads*c.HeadSize),
	}
}

func (t timedOps) SampleLogits(logits kernels.Buffer, first int) {
	defer t.report(Operation{Name: "sample"}, time.Now())
	t.runner.SampleLogits(logits, first)
}
