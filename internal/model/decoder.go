package model

import (
	"math"
	"slices"

	"github.com/penstock-llm/penstock/internal/weights/checkpoint"
	"github.com/penstock-llm/penstock/kernels"
)

// decoder is the layout that Llama introduced and most families keep: RMS norms before attention and
// before a gated MLP, grouped-query attention, and RoPE.
type decoder struct {
	qkvBias, outputBias, mlpBias bool
	qkNorm                       bool // each head's query and key are normalised before rotation
}

func (decoder) names() names {
	return names{prefix: "model.", embedding: "model.embed_tokens.weight", layers: "layers", finalNorm: "norm"}
}

func (d decoder) addLayer(p *plan, l *layer, index int) {
	name := p.names.layer(index)
	d.addAttention(p, l, name)
	p.norm(&l.mlpNorm, name+"post_attention_layernorm", p.model.config.Hidden)
	d.addMLP(p, l, name+"mlp.")
}

func (d decoder) addAttention(p *plan, l *layer, name string) {
	c, attention := p.model.config, name+"self_attn."
	queries, keys := c.Heads*c.HeadSize, c.KVHeads*c.HeadSize
	p.norm(&l.attentionNorm, name+"input_layernorm", c.Hidden)
	qkv := p.linear(&l.qkv, linear{inputs: c.Hidden, bias: d.qkvBias},
		part{attention + "q_proj", queries}, part{attention + "k_proj", keys}, part{attention + "v_proj", keys})
	p.scaleTinyKV(l, name+"input_layernorm", qkv)
	if d.qkNorm {
		p.norm(&l.attention.QueryNorm, attention+"q_norm", c.HeadSize)
		p.norm(&l.attention.KeyNorm, attention+"k_norm", c.HeadSize)
		// An RMS norm leaves a vector √HeadSize long before its weights, and rotation keeps its length.
		l.keyBound = math.Sqrt(float64(c.HeadSize)) * largest(p.values(attention+"k_norm.weight", c.HeadSize))
	}
	p.cacheScales(&l.attention, name+"self_attn")
	p.linear(&l.output, linear{inputs: queries, bias: d.outputBias}, part{attention + "o_proj", c.Hidden})
}

func (d decoder) addMLP(p *plan, l *layer, name string) {
	c, mlp := p.model.config, &denseMLP{}
	p.linear(&mlp.up, linear{inputs: c.Hidden, bias: d.mlpBias, activation: kernels.SwiGLU},
		part{name + "gate_proj", c.Intermediate}, part{name + "up_proj", c.Intermediate})
	p.linear(&mlp.down, linear{inputs: c.Intermediate, bias: d.mlpBias}, part{name + "down_proj", c.Hidden})
	l.mlp = mlp
}

// decoderDefaults are those of a family's configuration class in transformers.
type decoderDefaults struct {
	vocabulary, context, layers, hidden, intermediate, heads int

	kvHeads, headSize  int // zero derives them from the other sizes
	epsilon, ropeTheta float64
	ropeScaling        map[string]any // as rope_scaling would spell it; nil for none
	tiedHead           bool
}

// readDecoder reads the keys that the families like Llama share. It leaves every layer without a window.
func (c *Config) readDecoder(s *checkpoint.Settings, defaults decoderDefaults) {
	c.Vocabulary = s.Size("vocab_size", defaults.vocabulary, maxVocabulary)
	c.Context = s.Size("max_position_embeddings", defaults.context, maxPositions)
	c.Layers = s.Size("num_hidden_layers", defaults.layers, maxLayers)
	c.Hidden = s.Size("hidden_size", defaults.hidden, maxWidth)
	c.Intermediate = s.Size("intermediate_size", defaults.intermediate, maxWidth)
	c.Epsilon = float32(s.Positive("rms_norm_eps", defaults.epsilon))
	c.TiedHead = s.Flag("tie_word_embeddings", defaults.tiedHead)
	c.readHeads(s, defaults)

	frequencies, gain := checkpoint.ReadRoPE(s, c.HeadSize, c.Context, defaults.ropeTheta, defaults.ropeScaling)
	// RoPE's gain multiplies both queries and keys, so its square can join the attention scale.
	c.Attention = slices.Repeat([]Attention{{Scale: c.usualScale() * float32(gain*gain), Frequencies: frequencies}}, c.Layers)
}

func (c *Config) readHeads(s *checkpoint.Settings, defaults decoderDefaults) {
	c.Heads = s.Size("num_attention_heads", defaults.heads, maxHeads)
	// For these two, an absent key takes the family's default and a null is derived.
	size := func(key string, ifAbsent, derived, limit int) int {
		if s.Absent(key) && ifAbsent > 0 {
			return ifAbsent
		}
		return s.Size(key, derived, limit)
	}
	c.KVHeads = size("num_key_value_heads", defaults.kvHeads, c.Heads, maxHeads)
	c.HeadSize = size("head_dim", defaults.headSize, c.Hidden/c.Heads, maxHeadSize)
	if c.Heads%c.KVHeads != 0 {
		s.Failf("num_attention_heads (%d) is not a multiple of num_key_value_heads (%d); correct them", c.Heads, c.KVHeads)
	}
	if c.HeadSize == 0 || c.HeadSize%2 != 0 || c.HeadSize > maxHeadSize {
		s.Failf("head_dim, or else hidden_size / num_attention_heads, is %d; it must be even, from 2 to %d", c.HeadSize, maxHeadSize)
	}
}

// requireSiLU refuses any activation but the one in [decoder]'s MLP.
func requireSiLU(s *checkpoint.Settings) { s.Choice("hidden_act", "silu", "silu", "swish") }

// readWindow gives the size of the sliding window, or zero if it is null.
func readWindow(s *checkpoint.Settings, ifAbsent int) int {
	if s.Absent("sliding_window") {
		return ifAbsent
	}
	return s.Size("sliding_window", 0, maxPositions)
}

// The kinds of layer in layer_types.
const full, sliding = "full_attention", "sliding_attention"

// readLayerTypes gives the window to the layers that layer_types calls sliding. Without that key,
// slides chooses them.
func (c *Config) readLayerTypes(s *checkpoint.Settings, window int, slides func(layer int) bool) {
	if !s.Given("layer_types") {
		for layer := range c.Layers {
			if slides(layer) {
				c.Attention[layer].Window = window
			}
		}
		return
	}
	types := s.Texts("layer_types")
	if len(types) != c.Layers {
		s.Failf("layer_types has %d entries for %d layers; give one for each", len(types), c.Layers)
		return
	}
	for layer, kind := range types {
		switch {
		case kind == full:
		case kind != sliding:
			s.Failf("layer_types has %q, which is not supported; use a model with %s or %s", kind, full, sliding)
		case window == 0:
			s.Failf("layer_types has %s, but there is no window; set sliding_window, and for Qwen use_sliding_window", sliding)
		default:
			c.Attention[layer].Window = window
		}
	}
}
