package model

import (
	"github.com/penstock-llm/penstock/internal/weights/checkpoint"
	"github.com/penstock-llm/penstock/kernels"
)

func init() {
	register(family{modelType: "modernbert", classPrefix: "ModernBert", read: readModernBERT})
}

func readModernBERT(c *Config, s *checkpoint.Settings) layout {
	c.Vocabulary = s.Size("vocab_size", 50368, maxVocabulary)
	c.Context = s.Size("max_position_embeddings", 8192, maxPositions)
	c.Layers = s.Size("num_hidden_layers", 22, maxLayers)
	c.Hidden = s.Size("hidden_size", 768, maxWidth)
	c.Intermediate = s.Size("intermediate_size", 1152, maxWidth)
	c.Heads = s.Size("num_attention_heads", 12, maxHeads)
	c.Epsilon, c.noNormBias = float32(s.Positive("norm_eps", 1e-5)), !s.Flag("norm_bias", false)
	c.pooling = pooling{
		mean: s.Choice("classifier_pooling", "cls", "cls", "mean") == "mean",
		bias: s.Flag("classifier_bias", false), activation: readActivation(s, "classifier_activation"),
	}
	c.makeEncoder(s)
	c.readModernBERTAttention(s)

	l := modernBERT{attentionBias: s.Flag("attention_bias", false), mlpBias: s.Flag("mlp_bias", false), activation: kernels.GeGLU}
	if name := s.Choice("hidden_activation", "gelu", "gelu", "gelu_python", "silu", "swish"); name == "silu" || name == "swish" {
		l.activation = kernels.SwiGLU
	}
	return l
}

// readModernBERTAttention reads the windows, and a RoPE for the layers with one and for those without.
func (c *Config) readModernBERTAttention(s *checkpoint.Settings) {
	eachSide := s.Size("sliding_window", s.Size("local_attention", 128, maxPositions)/2, maxPositions/2)
	every := s.Size("global_attn_every_n_layers", 3, maxPositions)
	c.readLayerTypes(s, eachSide+1, func(layer int) bool { return layer%every != 0 })

	globalTheta, localTheta := s.Positive("global_rope_theta", 160000), 10000.0
	if !s.Absent("local_rope_theta") {
		localTheta = s.Positive("local_rope_theta", globalTheta)
	}
	for i := range c.Attention {
		a, kind, theta := &c.Attention[i], full, globalTheta
		if a.Window > 0 {
			kind, theta = sliding, localTheta
		}
		frequencies, gain := checkpoint.ReadLayerRoPE(s, kind, min(c.HeadSize, maxHeadSize), c.Context, theta)
		a.Frequencies, a.Scale = frequencies, a.Scale*float32(gain*gain)
	}
}

// modernBERT is laid out much like a decoder, with a norm before each block, RoPE and a gated MLP.
type modernBERT struct {
	attentionBias, mlpBias bool
	activation             kernels.Activation
}

func (modernBERT) names() names {
	return names{
		prefix: "model.", embedding: "model.embeddings.tok_embeddings.weight", layers: "layers", finalNorm: "final_norm",
		pooler: "head.dense", poolerNorm: "head.norm", head: "classifier.weight", headBias: "classifier.bias", leftovers: []string{"decoder."},
	}
}

func (b modernBERT) addLayer(p *plan, l *layer, index int) {
	c, name, mlp := p.model.config, p.names.layer(index), &denseMLP{}
	if index == 0 { // which has no norm of its own
		p.postNorm(&l.attentionNorm, p.names.prefix+"embeddings.norm")
	} else {
		p.norm(&l.attentionNorm, name+"attn_norm", c.Hidden)
	}
	p.linear(&l.qkv, linear{inputs: c.Hidden, bias: b.attentionBias}, part{name + "attn.Wqkv", 3 * c.Hidden})
	p.linear(&l.output, linear{inputs: c.Hidden, bias: b.attentionBias}, part{name + "attn.Wo", c.Hidden})
	p.norm(&l.mlpNorm, name+"mlp_norm", c.Hidden)

	up, matmul := p.findLinear(linear{inputs: c.Hidden, bias: b.mlpBias, activation: b.activation}, part{name + "mlp.Wi", 2 * c.Intermediate})
	up.Parts = []kernels.Tensor{someRows(up.Parts[0], 0, c.Intermediate), someRows(up.Parts[0], c.Intermediate, c.Intermediate)}
	p.fuse(&mlp.up, up, matmul)
	p.linear(&mlp.down, linear{inputs: c.Intermediate, bias: b.mlpBias}, part{name + "mlp.Wo", c.Hidden})
	l.mlp = mlp
}
