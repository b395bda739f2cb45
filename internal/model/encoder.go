package model

import (
	"fmt"
	"slices"

	"github.com/penstock-llm/penstock/internal/weights/checkpoint"
	"github.com/penstock-llm/penstock/kernels"
)

// encoder is the layout that BERT introduced: learned positions, biases everywhere, an MLP with no gate,
// and a layer norm after the embeddings and after each block. Its families differ mostly in their names.
type encoder struct {
	top        names
	modules    encoderModules
	activation kernels.Activation
}

// encoderModules names the modules in a layer.
type encoderModules struct {
	query, key, value, output, afterAttention string
	up, down, afterMLP                        string
}

// newEncoder completes the names that all such families share.
func newEncoder(c *Config, top names, modules encoderModules, activation kernels.Activation) encoder {
	top.embedding, top.positions = top.prefix+"embeddings.word_embeddings.weight", "embeddings.position_embeddings.weight"
	top.finalNorm = fmt.Sprintf("%s.%d.%s", top.layers, c.Layers-1, modules.afterMLP)
	return encoder{top, modules, activation}
}

func (e encoder) names() names { return e.top }

func (e encoder) addLayer(p *plan, l *layer, index int) {
	c, name, m, mlp := p.model.config, p.names.layer(index), e.modules, &denseMLP{}
	if index == 0 {
		p.postNorm(&l.attentionNorm, p.names.prefix+"embeddings.LayerNorm")
	} else {
		p.postNorm(&l.attentionNorm, p.names.layer(index-1)+m.afterMLP)
	}
	p.linear(&l.qkv, linear{inputs: c.Hidden, bias: true}, part{name + m.query, c.Hidden}, part{name + m.key, c.Hidden}, part{name + m.value, c.Hidden})
	p.linear(&l.output, linear{inputs: c.Hidden, bias: true}, part{name + m.output, c.Hidden})
	p.postNorm(&l.mlpNorm, name+m.afterAttention)
	p.linear(&mlp.up, linear{inputs: c.Hidden, bias: true, activation: e.activation}, part{name + m.up, c.Intermediate})
	p.linear(&mlp.down, linear{inputs: c.Intermediate, bias: true}, part{name + m.down, c.Hidden})
	l.mlp = mlp
}

// pooling says how any encoder's rows become the one that its head reads: the first of them, or their
// mean, goes through a dense layer.
type pooling struct {
	mean, bias bool
	activation kernels.Activation
}

// addPooler leaves the dense layer as it is stored: it reads one row an input, so rounding it would save nothing.
func (p *plan) addPooler() {
	m, c, n := p.model, p.model.config, p.names
	m.pooler = &pooler{}
	spec, _ := p.findLinear(linear{inputs: c.Hidden, bias: c.pooling.bias, activation: c.pooling.activation}, part{n.pooler, c.Hidden})
	spec.Format = spec.Parts[0].DType.Format()
	p.matrix(&m.pooler.dense, n.pooler, spec)
	if n.poolerNorm != "" {
		m.pooler.norm = &kernels.Norm{}
		p.norm(m.pooler.norm, n.poolerNorm, c.Hidden)
	}
}

// makeEncoder follows the reading of any encoder's sizes. It leaves every layer without a window or RoPE.
func (c *Config) makeEncoder(s *checkpoint.Settings) {
	c.Encoder, c.layerNorms = true, true
	c.KVHeads, c.HeadSize = c.Heads, c.Hidden/c.Heads
	if c.Hidden%c.Heads != 0 || c.HeadSize%2 != 0 || c.HeadSize > maxHeadSize {
		s.Failf("the hidden size (%d) must be the number of heads (%d) times an even head size of up to %d; correct them", c.Hidden, c.Heads, maxHeadSize)
	}
	c.Attention = slices.Repeat([]Attention{{Scale: c.usualScale()}}, c.Layers)
}

// readActivation reads one that has no gate.
func readActivation(s *checkpoint.Settings, key string) kernels.Activation {
	switch s.Choice(key, "gelu", append([]string{"gelu", "gelu_python", "relu", "tanh"}, tanhGELUs...)...) {
	case "gelu", "gelu_python":
		return kernels.ExactGELU
	case "relu":
		return kernels.ReLU
	case "tanh":
		return kernels.Tanh
	}
	return kernels.GELU
}
