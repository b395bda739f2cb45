package model

import (
	"bytes"
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/penstock-llm/penstock/internal/weights/checkpoint"
	"github.com/penstock-llm/penstock/kernels"
)

// Options say how to load a model.
type Options struct {
	// Format applies to the layers' matrices, unless the checkpoint has quantized them. Either way the
	// head and a tied embedding are then held in Int8, unless the family or the task needs them precise.
	// Experts take only Int4, which makes them MXFP4.
	Format kernels.Format
	// Arithmetic applies to the layers' matrices that can use it. At least one must.
	Arithmetic kernels.Arithmetic
	// RandomWeights makes up the weights, so that the folder needs only config.json.
	RandomWeights bool
	// MaxRows is the most tokens in a step.
	MaxRows int
	// MaxInput is the most tokens in an encoder's input, or zero for its context. A step has room for one such.
	MaxInput int
}

// Load puts the model in a Hugging Face folder on a backend. It accounts for every tensor before
// it loads the first, and leaves no file open or mapped.
func Load(backend kernels.Backend, dir string, o Options) (*Model, error) {
	if o.MaxRows < 1 {
		return nil, fmt.Errorf("a step must hold at least one token, not %d", o.MaxRows)
	}
	config, err := ReadConfig(dir)
	if err != nil {
		return nil, err
	}
	m := &Model{config: config, maxRows: o.MaxRows, format: cmp.Or(o.Format, config.Quantization.Format), arithmetic: o.Arithmetic}
	if config.Encoder {
		m.maxRows = max(m.maxRows, min(cmp.Or(o.MaxInput, config.Context), config.Context))
	}
	p := &plan{backend: backend, device: backend.Device(), model: m}
	switch q := config.Quantization; {
	case q.Format == kernels.MXFP4: // which covers only the experts, so the rest can still be converted
		m.format, p.format = q.Format, o.Format
	case q.Format == kernels.AsStored || o.RandomWeights:
		p.format = m.format
	case m.format != q.Format:
		return nil, fmt.Errorf("%s is already quantized (%s, %v), so it can't be converted to %v; "+
			"serve it as it is, with the profile none, or give the unquantized model", dir, q.Method, q.Format, o.Format)
	}
	if o.RandomWeights {
		p.source, p.names = newRandomWeights(p.format), usualNames(config)
		p.addModel()
		return p.run()
	}

	weights, err := checkpoint.Open(dir)
	if err != nil {
		return nil, err
	}
	if err = p.addCheckpoint(weights, dir); err == nil {
		_, err = p.run()
	}
	// A file that changed is the cause of whatever else went wrong.
	if err := cmp.Or(weights.Close(), err); err != nil {
		return nil, err
	}
	return m, nil
}

// addCheckpoint plans the whole model, which must use every tensor.
func (p *plan) addCheckpoint(weights *checkpoint.Weights, dir string) (err error) {
	if p.names, err = findNames(p.model.config, weights); err != nil {
		return err
	}
	if err := checkHead(p.model.config, p.names, weights); err != nil {
		return fmt.Errorf("%s: %w", dir, err)
	}
	p.source = weights
	p.addModel()
	if extra := slices.DeleteFunc(weights.Unused(), p.names.isNeedless); p.err == nil && len(extra) > 0 {
		return fmt.Errorf("%s: tensor %q is unexpected (%d in all): the %s model in config.json has no use for it; "+
			"check that config.json and the weights are of the same model", dir, extra[0], len(extra), p.model.config.Architecture)
	}
	if q := p.model.config.Quantization; p.err == nil && q.Format != kernels.AsStored && !p.foundCodes {
		return fmt.Errorf("%s is said to be quantized (%s, %v), but no layer is; if it was merged or dequantized, "+
			"remove quantization_config from config.json, and any quantize_config.json", dir, q.Method, q.Format)
	}
	return p.err
}

// checkHead refuses a classifier whose weights are those of its base model.
func checkHead(c *Config, n names, weights *checkpoint.Weights) error {
	for _, module := range []string{strings.TrimSuffix(n.head, ".weight"), n.pooler} {
		if c.Task == Classify && module != "" && !weights.HasModule(module) {
			return fmt.Errorf("the model has no classification head: tensor %s.weight is missing; use one that was fine-tuned to classify", module)
		}
	}
	return nil
}

// recomputed is how the names end of constant buffers, such as masks, that old versions of transformers saved beside the weights.
var recomputed = []string{".rotary_emb.inv_freq", ".attn.bias", ".attn.masked_bias", "embeddings.position_ids", "embeddings.token_type_ids"}

// isNeedless reports a tensor that may go unused.
func (n names) isNeedless(tensor string) bool {
	return slices.ContainsFunc(recomputed, func(end string) bool { return strings.HasSuffix(tensor, end) }) ||
		slices.ContainsFunc(n.leftovers, func(start string) bool { return strings.HasPrefix(strings.TrimPrefix(tensor, n.prefix), start) })
}

// findNames adapts the usual names to a checkpoint, as transformers does.
func findNames(c *Config, weights *checkpoint.Weights) (names, error) {
	n := usualNames(c)
	if bare := strings.TrimPrefix(n.embedding, n.prefix); weights.Has(bare) {
		n.prefix, n.embedding, n.pooler = "", bare, strings.TrimPrefix(n.pooler, n.prefix)
	}
	if c.valueHead && !weights.Has(n.embedding) && weights.Has(headName) { // tied, and saved under the other name
		n.embedding = headName
	}
	if !c.TiedHead {
		return n, nil
	}
	// Tied weights may be saved under either name, or both. Two that differ are not tied.
	n.head = n.embedding
	if !weights.Has(headName) {
		return n, nil
	}
	if !weights.Has(n.embedding) {
		n.embedding, n.head = headName, headName
		return n, nil
	}
	embedding, embeddingErr := weights.Matrix(n.embedding, c.Vocabulary, c.Hidden)
	head, headErr := weights.Matrix(headName, c.Vocabulary, c.Hidden)
	if err := cmp.Or(embeddingErr, headErr); err != nil {
		return n, err
	}
	same, err := equalTensors(embedding, head)
	if !same {
		n.head = headName
	}
	return n, err
}

// equalTensors compares two tensors of one shape.
func equalTensors(a, b kernels.Tensor) (bool, error) {
	if a.DType != b.DType {
		return false, nil
	}
	const stripRows = 256
	rowBytes := a.RowBytes()
	x, y := make([]byte, stripRows*rowBytes), make([]byte, stripRows*rowBytes)
	for first := 0; first < a.Rows; first += stripRows {
		size := min(stripRows, a.Rows-first) * rowBytes
		if err := cmp.Or(a.Read(x[:size], first), b.Read(y[:size], first)); err != nil || !bytes.Equal(x[:size], y[:size]) {
			return false, err
		}
	}
	return true, nil
}
