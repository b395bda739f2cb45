package model

import (
	"cmp"
	"fmt"
	"strings"

	"github.com/penstock-llm/penstock/kernels"
)

const headName = "lm_head.weight"

// names are those of the model's top-level modules. A family gives the usual ones, but for a decoder's
// head, and [findNames] adapts them to a checkpoint.
type names struct {
	prefix          string // of every tensor but the head
	embedding, head string // whole names, which are equal if the two are tied
	headBias        string // a whole name, if there is one
	// These follow the prefix. positions and types are empty unless they are learned.
	positions, types, layers, finalNorm string

	pooler, poolerNorm string   // whole names of the modules before an encoder's head; the norm is optional
	leftovers          []string // how the names start of other tasks' heads, which a checkpoint may still hold
}

// layer is how the names of a layer's tensors start, such as "model.layers.3.".
func (n names) layer(index int) string { return fmt.Sprintf("%s%s.%d.", n.prefix, n.layers, index) }

func usualNames(c *Config) names {
	n := c.layout.names()
	switch {
	case c.Encoder:
	case c.valueHead:
		n.head, n.headBias, n.leftovers = valueHead+".weight", valueHead+".bias", []string{"lm_head."}
	case c.TiedHead:
		n.head = n.embedding
	case c.Task == Classify:
		n.head = "score.weight"
	default:
		n.head = headName
	}
	return n
}

func logitWidth(c *Config) int { return cmp.Or(len(c.Labels.Names), c.Vocabulary) }

// addModel plans the whole model.
func (p *plan) addModel() {
	m, c, n := p.model, p.model.config, p.names
	p.addHead()
	if n.head == n.embedding {
		p.then(func() error { m.embedding = m.head; return nil })
	} else {
		// A lookup reads one row a token, so quantizing the table would cost accuracy for no speed.
		p.table(&m.embedding, n.embedding, c.Vocabulary, kernels.MatrixSpec{})
	}
	p.addPositions()
	p.addLayers(0)
	if c.Encoder {
		p.addPooler()
	}
}

func (p *plan) addHead() {
	m, c, n := p.model, p.model.config, p.names
	var head kernels.MatrixSpec
	if n.headBias != "" {
		head.Bias = p.values(n.headBias, logitWidth(c))
	}
	if n.head != n.embedding {
		if codes, found := p.codes(strings.TrimSuffix(n.head, ".weight"), logitWidth(c), c.Hidden); found {
			head.Parts, head.Format = []kernels.Tensor{codes}, codes.DType.Format()
			p.matrix(&m.head, n.head, head)
			return
		}
	}
	if c.preciseHead || c.Task == Classify { // a classifier's head is too small to be worth rounding
		head.Precise = true
	} else if m.format != kernels.AsStored {
		head.Format = kernels.Int8
	}
	p.table(&m.head, n.head, logitWidth(c), head)
}

// addPositions plans the tables whose rows are added to the tokens': of positions, and of types.
func (p *plan) addPositions() {
	m, c, n := p.model, p.model.config, p.names
	if n.positions != "" {
		all := p.findTable(n.prefix+n.positions, c.firstPosition+c.Context)
		p.matrix(&m.positions, n.prefix+n.positions, kernels.MatrixSpec{Parts: []kernels.Tensor{someRows(all, c.firstPosition, c.Context)}})
	}
	if n.types != "" { // a model with one type reads both texts of a pair as that
		all := p.findTable(n.prefix+n.types, c.tokenTypes)
		p.matrix(&m.types, n.prefix+n.types, kernels.MatrixSpec{Parts: []kernels.Tensor{someRows(all, 0, 1), someRows(all, min(1, c.tokenTypes-1), 1)}})
	}
}

func someRows(t kernels.Tensor, start, count int) kernels.Tensor {
	read := t.Read
	t.Rows, t.Read = count, func(dst []byte, first int) error { return read(dst, start+first) }
	return t
}

// addLayers plans the config's layers, which are the checkpoint's from first on, and then the final norm and the buffers.
func (p *plan) addLayers(first int) {
	m, c, n := p.model, p.model.config, p.names
	m.layers = make([]layer, c.Layers)
	for i := range m.layers {
		m.layers[i].attention = kernels.Attention{Layer: i, Scale: c.Attention[i].Scale}
		p.matmuls = append(p.matmuls, nil)
		c.layout.addLayer(p, &m.layers[i], first+i)
	}
	p.norm(&m.finalNorm, n.prefix+n.finalNorm, c.Hidden)
	p.addBuffers()
}

// bufferRows has room for any step, and for the one that measures an FP8 cache's scales.
func (p *plan) bufferRows() int { return max(p.model.maxRows, sampleTokens) }

func (p *plan) addBuffers() {
	b, c, rows := &p.model.buffers, p.model.config, p.bufferRows()
	queries := c.Heads * c.HeadSize
	p.buffer(&b.residual, kernels.BufferSpec{Rows: rows, Width: c.Hidden, Precise: true})
	p.buffer(&b.normed, kernels.BufferSpec{Rows: rows, Width: c.Hidden})
	p.buffer(&b.qkv, kernels.BufferSpec{Rows: rows, Width: queries + 2*c.KVHeads*c.HeadSize})
	p.buffer(&b.attended, kernels.BufferSpec{Rows: rows, Width: queries})
	p.buffer(&b.inner, kernels.BufferSpec{Rows: rows, Width: cmp.Or(c.Experts, c.Intermediate), Precise: c.Experts > 0})
	p.buffer(&b.delta, kernels.BufferSpec{Rows: rows, Width: c.Hidden})
	p.buffer(&b.selectedResidual, kernels.BufferSpec{Rows: rows, Width: c.Hidden, Precise: true})
	p.buffer(&b.selectedAttended, kernels.BufferSpec{Rows: rows, Width: queries})
	if c.Encoder {
		p.buffer(&b.pooled, kernels.BufferSpec{Rows: rows, Width: c.Hidden})
	} else {
		p.then(func() error { b.pooled = b.normed; return nil })
	}
	// A row of logits is as wide as the vocabulary, so a whole prompt's would take gigabytes. But
	// each pass reads the head again, which a GPU's wide decode steps would notice.
	headRows := 64
	if c.Encoder { // its head reads a matmul's result, which is good for one use
		headRows = rows
	} else if p.device.Overlap {
		headRows = 256
	}
	p.buffer(&b.logits, kernels.BufferSpec{Rows: min(p.model.maxRows, headRows), Width: logitWidth(c), Precise: true})
}
