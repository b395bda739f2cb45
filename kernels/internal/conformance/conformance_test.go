package conformance

import (
	"slices"
	"strings"
	"testing"

	"github.com/penstock-llm/penstock/kernels"
	"github.com/penstock-llm/penstock/kernels/ref"
)

// faulty is the reference with a planted fault.
type faulty struct {
	kernels.Backend
	layer func(*kernels.LayerSpec)
	batch func(*kernels.Batch)
	ops   func(kernels.Ops) kernels.Ops
}

func (f faulty) NewRunner(spec kernels.RunnerSpec) (kernels.Runner, error) {
	if f.layer != nil {
		spec.Layers = slices.Clone(spec.Layers)
		for i := range spec.Layers {
			f.layer(&spec.Layers[i])
		}
	}
	runner, err := f.Backend.NewRunner(spec)
	return faultyRunner{runner, f}, err
}

type faultyRunner struct {
	kernels.Runner
	fault faulty
}

func (f faultyRunner) Forward(batch *kernels.Batch, body func(kernels.Ops)) error {
	if f.fault.batch != nil {
		f.fault.batch(batch)
	}
	if f.fault.ops == nil {
		return f.Runner.Forward(batch, body)
	}
	return f.Runner.Forward(batch, func(ops kernels.Ops) { body(f.fault.ops(ops)) })
}

func widenWindow(l *kernels.LayerSpec) {
	if l.Window > 0 {
		l.Window++
	}
}

func rotateAlways(l *kernels.LayerSpec) {
	if l.Frequencies == nil {
		l.Frequencies = frequencies(l.HeadSize, 1e4)
	}
}

func useFirstTable(b *kernels.Batch) {
	for _, group := range b.Groups {
		for _, branch := range group.Branches {
			for cache := range branch.Tables {
				branch.Tables[cache] = branch.Tables[0]
			}
		}
	}
}

type sinkless struct{ kernels.Ops }

func (s sinkless) Attend(out, qkv kernels.Buffer, layer kernels.Attention) {
	layer.Sinks = kernels.Vector{}
	s.Ops.Attend(out, qkv, layer)
}

type overrun struct{ kernels.Ops }

func (o overrun) Linear(out, in kernels.Buffer, weights kernels.Matrix) {
	out.Rows++
	in.Rows++
	o.Ops.Linear(out, in, weights)
}

func TestPlantedFaultsAreCaught(t *testing.T) {
	for _, c := range []struct {
		check, complaint string
		fault            faulty
	}{
		{"window:5", "is off by", faulty{layer: widenWindow}},
		{"cache groups", "is off by", faulty{layer: rotateAlways}},
		{"cache groups", "is off by", faulty{batch: useFirstTable}},
		{"sinks:true", "is off by", faulty{ops: func(ops kernels.Ops) kernels.Ops { return sinkless{ops} }}},
		{"linear/F32, 70", "outside its buffer", faulty{ops: func(ops kernels.Ops) kernels.Ops { return overrun{ops} }}},
		{"window:5", "NaN", faulty{batch: func(b *kernels.Batch) {
			if len(b.Tokens) > 0 {
				b.Copies = nil
			}
		}}},
		{"step/overlap", "is off by", faulty{batch: func(b *kernels.Batch) { b.Placeholders = nil }}},
	} {
		c.fault.Backend = ref.New()
		var err error
		for _, check := range Checks() {
			if strings.Contains(check.Name, c.check) {
				err = check.Run(c.fault)
				break
			}
		}
		if err == nil || !strings.Contains(err.Error(), c.complaint) {
			t.Errorf("%s: got %v, want an error with %q", c.check, err, c.complaint)
		}
	}
}
