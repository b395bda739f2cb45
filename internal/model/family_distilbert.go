package model

import (
	"github.com/penstock-llm/penstock/internal/weights/checkpoint"
	"github.com/penstock-llm/penstock/kernels"
)

// DistilBERT is BERT under other names, with no token types. Its positions are stored even if they are sinusoidal.
func init() {
	register(family{modelType: "distilbert", classPrefix: "DistilBert", read: readDistilBERT})
}

func readDistilBERT(c *Config, s *checkpoint.Settings) layout {
	c.Vocabulary = s.Size("vocab_size", 30522, maxVocabulary)
	c.Context = s.Size("max_position_embeddings", 512, maxPositions)
	c.Layers = aliasedSize(s, "n_layers", "num_hidden_layers", 6, maxLayers)
	c.Hidden = aliasedSize(s, "dim", "hidden_size", 768, maxWidth)
	c.Heads = aliasedSize(s, "n_heads", "num_attention_heads", 12, maxHeads)
	c.Intermediate = s.Size("hidden_dim", 3072, maxWidth)
	c.Epsilon = 1e-12
	c.pooling = pooling{bias: true, activation: kernels.ReLU}
	c.makeEncoder(s)
	return newEncoder(c, names{
		prefix: "distilbert.", layers: "transformer.layer", pooler: "pre_classifier", head: "classifier.weight", headBias: "classifier.bias",
		leftovers: []string{"vocab_"},
	}, encoderModules{
		query: "attention.q_lin", key: "attention.k_lin", value: "attention.v_lin", output: "attention.out_lin", afterAttention: "sa_layer_norm",
		up: "ffn.lin1", down: "ffn.lin2", afterMLP: "output_layer_norm",
	}, readActivation(s, "activation"))
}
