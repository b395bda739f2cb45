package model

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/penstock-llm/penstock/internal/base/floats"
	"github.com/penstock-llm/penstock/internal/weights/checkpoint"
	"github.com/penstock-llm/penstock/kernels"
)

// Source is an unquantized checkpoint as a quantizer sees it: every tensor is accounted for, and
// none is loaded.
type Source struct {
	Config *Config
	// Layers lists each layer's matmuls, in the order they run.
	Layers [][]Matmul
	// Others are the rest of the tensors that the model uses.
	Others []checkpoint.Named

	weights *checkpoint.Weights
	names   names
}

// Matmul is the linear layers that read one input, and so are fused into one matrix.
type Matmul []checkpoint.Named

// OpenSource refuses a folder that [Load] would, and one that is quantized or has experts.
func OpenSource(dir string) (*Source, error) {
	config, err := ReadConfig(dir)
	if err != nil {
		return nil, err
	}
	if config.Experts > 0 {
		return nil, fmt.Errorf("%s has experts, which can't be written quantized; serve it as it is or, if they are floats, with --quantize int4", dir)
	}
	if method := config.Quantization.Method; method != "" {
		return nil, fmt.Errorf("%s is already quantized (%s); give the unquantized model", dir, method)
	}
	weights, err := checkpoint.Open(dir)
	if err != nil {
		return nil, err
	}
	p := &plan{model: &Model{config: config}}
	if err := p.addCheckpoint(weights, dir); err != nil {
		return nil, errors.Join(err, weights.Close())
	}
	s := &Source{Config: config, Layers: p.matmuls, weights: weights, names: p.names}
	linear := map[string]bool{}
	for _, l := range s.Linears() {
		linear[l.Name+".weight"] = true
	}
	s.Others = slices.DeleteFunc(weights.Used(), func(t checkpoint.Named) bool { return linear[t.Name] })
	return s, nil
}

// Linears lists the linear layers of every matmul, in order.
func (s *Source) Linears() []checkpoint.Named { return slices.Concat(slices.Concat(s.Layers...)...) }

// Heads names the linear modules outside the layers, which stay as they are.
func (s *Source) Heads() []string {
	head := strings.TrimSuffix(s.names.head, ".weight")
	switch c := s.Config; {
	case c.Encoder:
		return []string{c.layout.names().pooler, head}
	case c.valueHead:
		return []string{"lm_head", head}
	case c.Task == Classify:
		return []string{head}
	}
	return []string{"lm_head"}
}

// Close ends all reading. An error means that what was read can't be trusted.
func (s *Source) Close() error { return s.weights.Close() }

// LoadLayer makes a model of one layer, to be run with [Model.Trace]. Layer 0 embeds tokens as usual,
// and ignores residuals. Any other has residuals in place of the embedding, so a token is an index of its rows.
func (s *Source) LoadLayer(backend kernels.Backend, index int, residuals []float32, maxRows int) (*Model, error) {
	config := *s.Config
	config.Layers, config.Attention = 1, config.Attention[index:index+1]
	config.pooling = pooling{}
	m := &Model{config: &config, maxRows: maxRows}
	p := &plan{backend: backend, device: backend.Device(), source: s.weights, names: s.names, model: m}
	if index == 0 {
		p.table(&m.embedding, s.names.embedding, config.Vocabulary, kernels.MatrixSpec{})
		p.addPositions()
	} else {
		rows := kernels.Tensor{DType: kernels.F32, Rows: len(residuals) / config.Hidden, Cols: config.Hidden}
		rows.Read = func(dst []byte, first int) error {
			floats.Encode(dst, residuals[first*rows.Cols:][:len(dst)/4], kernels.F32)
			return nil
		}
		p.matrix(&m.embedding, "the layer's input", kernels.MatrixSpec{Parts: []kernels.Tensor{rows}})
	}
	p.addLayers(index)
	return p.run()
}

// Trace runs a step whose every row is an output, without the head. It exports the input of each
// matmul, and then the residuals.
func (m *Model) Trace(ops kernels.Ops) {
	m.Forward(tracingOps{ops})
	ops.Export(m.buffers.selectedResidual.Slice(0, ops.Outputs()))
}

type tracingOps struct{ kernels.Ops }

func (t tracingOps) Linear(out, in kernels.Buffer, weights kernels.Matrix) {
	t.Export(in)
	t.Ops.Linear(out, in, weights)
}
