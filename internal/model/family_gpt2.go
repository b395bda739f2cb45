package model

import (
	"slices"

	"github.com/penstock-llm/penstock/internal/weights/checkpoint"
	"github.com/penstock-llm/penstock/kernels"
)

func init() {
	register(family{modelType: "gpt2", classPrefix: "GPT2", generatorClass: "GPT2LMHeadModel", endTokens: []int{50256}, read: readGPT2})
}

func readGPT2(c *Config, s *checkpoint.Settings) layout {
	c.Vocabulary = s.Size("vocab_size", 50257, maxVocabulary)
	c.Context = aliasedSize(s, "n_positions", "max_position_embeddings", 1024, maxPositions)
	c.Layers = aliasedSize(s, "n_layer", "num_hidden_layers", 12, maxLayers)
	c.Hidden = aliasedSize(s, "n_embd", "hidden_size", 768, maxWidth)
	c.Heads = aliasedSize(s, "n_head", "num_attention_heads", 12, maxHeads)
	c.Intermediate = s.Size("n_inner", 4*c.Hidden, maxWidth)
	c.KVHeads, c.HeadSize = c.Heads, c.Hidden/c.Heads
	if c.Hidden%c.Heads != 0 || c.HeadSize > maxHeadSize {
		s.Failf("n_embd (%d) must be n_head (%d) times a head size of up to %d; correct them", c.Hidden, c.Heads, maxHeadSize)
	}
	c.Epsilon = float32(s.Positive("layer_norm_epsilon", 1e-5))
	c.TiedHead = s.Flag("tie_word_embeddings", true)
	s.Choice("activation_function", "gelu_new", tanhGELUs...)
	if s.Flag("add_cross_attention", false) {
		s.Failf("add_cross_attention is not supported; use a decoder-only model")
	}
	c.readGPT2Scales(s)
	c.Conv1D, c.layerNorms = true, true
	// A few of the head's inputs are hundreds of times the rest, and meet tiny weights. In 8 bits that
	// raises perplexity by a quarter, and even BF16 moves logprobs by 0.08.
	c.preciseHead = true
	return gpt2{}
}

func (c *Config) readGPT2Scales(s *checkpoint.Settings) {
	scale := float32(1)
	if s.Flag("scale_attn_weights", true) {
		scale = c.usualScale()
	}
	c.Attention = slices.Repeat([]Attention{{Scale: scale}}, c.Layers)
	if s.Flag("scale_attn_by_inverse_layer_idx", false) {
		for layer := range c.Attention {
			c.Attention[layer].Scale /= float32(layer + 1)
		}
	}
}

// gpt2 has learned positions, layer norms, a GELU MLP with no gate, and biases everywhere.
type gpt2 struct{}

func (gpt2) names() names {
	return names{prefix: "transformer.", embedding: "transformer.wte.weight", positions: "wpe.weight", layers: "h", finalNorm: "ln_f"}
}

func (gpt2) addLayer(p *plan, l *layer, index int) {
	name := p.names.layer(index)
	c, mlp := p.model.config, &denseMLP{}
	p.norm(&l.attentionNorm, name+"ln_1", c.Hidden)
	qkv := p.linear(&l.qkv, linear{inputs: c.Hidden, bias: true}, part{name + "attn.c_attn", 3 * c.Hidden})
	p.scaleTinyKV(l, name+"ln_1", qkv)
	p.linear(&l.output, linear{inputs: c.Hidden, bias: true}, part{name + "attn.c_proj", c.Hidden})
	p.norm(&l.mlpNorm, name+"ln_2", c.Hidden)
	p.linear(&mlp.up, linear{inputs: c.Hidden, bias: true, activation: kernels.GELU}, part{name + "mlp.c_fc", c.Intermediate})
	p.linear(&mlp.down, linear{inputs: c.Intermediate, bias: true}, part{name + "mlp.c_proj", c.Hidden})
	l.mlp = mlp
}
