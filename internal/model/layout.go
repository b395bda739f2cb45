package model

import (
	"cmp"
	"fmt"
	"strings"

	"github.com/penstock-llm/penstock/kernels"
)

const headName = "lm_head.weight"

// names are those of the model's top-level modules. A family gives the usual ones, but for the head's,
// and [findNames] adapts them to a checkpoint.
type names struct {
	prefix          string // of every tensor but the head
	embedding, head string // whole names, which are equal if the two are tied
	// These follow the prefix. positions is empty unless they are learned.
	positions, layers, finalNorm string
}

func usualNames(c *Config) names {
	n := c.layout.names()
	n.head = headName
	if c.TiedHead {
		n.head = n.embedding
	} else if c.Task == Classify {
		n.head = "score.weight"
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
}

func (p *plan) addHead() {
	m, c, n := p.model, p.model.config, p.names
	if n.head != n.embedding {
		if codes, found := p.codes(strings.TrimSuffix(n.head, ".weight"), logitWidth(c), c.Hidden); found {
			p.matrix(&m.head, n.head, kernels.MatrixSpec{Parts: []kernels.Tensor{codes}, Format: codes.DType.Format()})
			return
		}
	}
	var head kernels.MatrixSpec
	if c.preciseHead || c.Task == Classify { // a classifier's head is too small to be worth rounding
		head.Precise = true
	} else if m.format != kernels.AsStored {
		head.Format = kernels.Int8
	}
	p.table(&m.head, n.head, logitWidth(c), head)
}

func (p *plan) addPositions() {
	if n := p.names; n.positions != "" {
		p.table(&p.model.positions, n.prefix+n.positions, p.model.config.Context, kernels.MatrixSpec{})
	}
}

// addLayers plans the config's layers, which are the checkpoint's from first on, and then the final norm and the buffers.
func (p *plan) addLayers(first int) {
	m, c, n := p.model, p.model.config, p.names
	m.layers = make([]layer, c.Layers)
	for i := range m.layers {
		m.layers[i].attention = kernels.Attention{Layer: i, Scale: c.Attention[i].Scale}
		p.matmuls = append(p.matmuls, nil)
		c.layout.addLayer(p, &m.layers[i], fmt.Sprintf("%s%s.%d.", n.prefix, n.layers, first+i))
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
	// A row of logits is as wide as the vocabulary, so a whole prompt's would take gigabytes. But
	// each pass reads the head again, which a GPU's wide decode steps would notice.
	headRows := 64
	if p.device.Overlap {
		headRows = 256
	}
	p.buffer(&b.logits, kernels.BufferSpec{Rows: min(p.model.maxRows, headRows), Width: logitWidth(c), Precise: true})
}
