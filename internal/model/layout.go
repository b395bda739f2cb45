package model

import (
	"cmp"
	"fmt"
	"strings"

	"github.com/penstock-llm/penstock/kernels"
)

const headName = "lm_head.weight"

// names are the parts of tensors' names that vary between checkpoints of one architecture.
type names struct {
	prefix          string // of every tensor but the head
	embedding, head string // equal if they are tied
}

func usualNames(c *Config) names {
	n := names{prefix: "model.", embedding: "model.embed_tokens.weight", head: headName}
	if c.Architecture == GPT2 {
		n.prefix, n.embedding = "transformer.", "transformer.wte.weight"
	}
	if c.TiedHead {
		n.head = n.embedding
	} else if c.Task == Classify {
		n.head = "score.weight"
	}
	return n
}

func logitWidth(c *Config) int { return cmp.Or(c.Labels, c.Vocabulary) }

// addModel plans the whole model.
func (p *plan) addModel(n names) {
	m, c := p.model, p.model.config
	p.addHead(n)
	if n.head == n.embedding {
		p.then(func() error { m.embedding = m.head; return nil })
	} else {
		// A lookup reads one row a token, so quantizing the table would cost accuracy for no speed.
		p.table(&m.embedding, n.embedding, c.Vocabulary, kernels.MatrixSpec{})
	}
	p.addPositions(n)
	m.layers = make([]layer, c.Layers)
	for i := range m.layers {
		p.addLayer(&m.layers[i], n, i)
	}
	p.addFinalNorm(n)
	p.addBuffers()
}

func (p *plan) addHead(n names) {
	m, c := p.model, p.model.config
	if n.head != n.embedding {
		if codes, found := p.codes(strings.TrimSuffix(n.head, ".weight"), logitWidth(c), c.Hidden); found {
			p.matrix(&m.head, n.head, kernels.MatrixSpec{Parts: []kernels.Tensor{codes}, Format: codes.DType.Format()})
			return
		}
	}
	var head kernels.MatrixSpec
	if c.Architecture == GPT2 || c.Task == Classify {
		// A few inputs of GPT-2's head are hundreds of times the rest, and meet tiny weights: in 8 bits
		// that raises perplexity by a quarter, and even BF16 moves logprobs by 0.08. A classifier's head
		// is too small to be worth rounding.
		head.Precise = true
	} else if m.format != kernels.AsStored {
		head.Format = kernels.Int8
	}
	p.table(&m.head, n.head, logitWidth(c), head)
}

func (p *plan) addPositions(n names) {
	if c := p.model.config; c.Architecture == GPT2 {
		p.table(&p.model.positions, n.prefix+"wpe.weight", c.Context, kernels.MatrixSpec{})
	}
}

func (p *plan) addFinalNorm(n names) {
	if c := p.model.config; c.Architecture == GPT2 {
		p.layerNorm(&p.model.finalNorm, n.prefix+"ln_f")
	} else {
		p.rmsNorm(&p.model.finalNorm, n.prefix+"norm", c.Hidden)
	}
}

func (p *plan) addLayer(l *layer, n names, index int) {
	c := p.model.config
	l.attention = kernels.Attention{Layer: index, Scale: c.Attention[index].Scale, Window: c.Attention[index].Window}
	p.products = append(p.products, nil)
	if c.Architecture == GPT2 {
		p.addGPT2Layer(l, fmt.Sprintf("%sh.%d.", n.prefix, index))
	} else {
		p.addLlamaLayer(l, fmt.Sprintf("%slayers.%d.", n.prefix, index))
	}
}

func (p *plan) addLlamaLayer(l *layer, name string) {
	c, attention, mlp := p.model.config, name+"self_attn.", name+"mlp."
	queries, keys := c.Heads*c.HeadSize, c.KVHeads*c.HeadSize
	p.rmsNorm(&l.attentionNorm, name+"input_layernorm", c.Hidden)
	qkv := p.linear(&l.qkv, linear{inputs: c.Hidden, bias: c.QKVBias},
		part{attention + "q_proj", queries}, part{attention + "k_proj", keys}, part{attention + "v_proj", keys})
	p.scaleTinyKV(l, name+"input_layernorm", qkv)
	if c.QKNorm {
		p.rmsNorm(&l.attention.QueryNorm, attention+"q_norm", c.HeadSize)
		p.rmsNorm(&l.attention.KeyNorm, attention+"k_norm", c.HeadSize)
		l.keyBound = normedBound(p.values(attention+"k_norm.weight", c.HeadSize))
	}
	if c.Sinks {
		p.vector(&l.attention.Sinks, attention+"sinks", c.Heads)
	}
	p.cacheScales(&l.attention, name+"self_attn")
	p.linear(&l.output, linear{inputs: queries, bias: c.OutputBias}, part{attention + "o_proj", c.Hidden})
	p.rmsNorm(&l.mlpNorm, name+"post_attention_layernorm", c.Hidden)
	if c.Experts > 0 {
		p.addMixture(l, mlp)
		return
	}
	p.linear(&l.up, linear{inputs: c.Hidden, bias: c.MLPBias, activation: kernels.SwiGLU},
		part{mlp + "gate_proj", c.Intermediate}, part{mlp + "up_proj", c.Intermediate})
	p.linear(&l.down, linear{inputs: c.Intermediate, bias: c.MLPBias}, part{mlp + "down_proj", c.Hidden})
}

func (p *plan) addGPT2Layer(l *layer, name string) {
	c := p.model.config
	p.layerNorm(&l.attentionNorm, name+"ln_1")
	qkv := p.linear(&l.qkv, linear{inputs: c.Hidden, bias: c.QKVBias, transposed: true}, part{name + "attn.c_attn", 3 * c.Hidden})
	p.scaleTinyKV(l, name+"ln_1", qkv)
	p.linear(&l.output, linear{inputs: c.Hidden, bias: c.OutputBias, transposed: true}, part{name + "attn.c_proj", c.Hidden})
	p.layerNorm(&l.mlpNorm, name+"ln_2")
	p.linear(&l.up, linear{inputs: c.Hidden, bias: c.MLPBias, transposed: true, activation: kernels.GELU},
		part{name + "mlp.c_fc", c.Intermediate})
	p.linear(&l.down, linear{inputs: c.Intermediate, bias: c.MLPBias, transposed: true}, part{name + "mlp.c_proj", c.Hidden})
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
	if p.device.RunsAhead {
		headRows = 256
	}
	p.buffer(&b.logits, kernels.BufferSpec{Rows: min(p.model.maxRows, headRows), Width: logitWidth(c), Precise: true})
}
