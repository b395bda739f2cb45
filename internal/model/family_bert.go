package model

import (
	"github.com/penstock-llm/penstock/internal/weights/checkpoint"
	"github.com/penstock-llm/penstock/kernels"
)

func init() {
	register(family{modelType: "bert", classPrefix: "Bert", read: readBERT})
}

func readBERT(c *Config, s *checkpoint.Settings) layout {
	return c.readLikeBERT(s, 30522, names{
		prefix: "bert.", pooler: "bert.pooler.dense", head: "classifier.weight", headBias: "classifier.bias", leftovers: []string{"cls."},
	})
}

// readLikeBERT serves the families that have BERT's keys and layers, and a classifier with names of their own.
func (c *Config) readLikeBERT(s *checkpoint.Settings, usualVocabulary int, top names) layout {
	c.Vocabulary = s.Size("vocab_size", usualVocabulary, maxVocabulary)
	c.Context = s.Size("max_position_embeddings", 512, maxPositions)
	c.Layers = s.Size("num_hidden_layers", 12, maxLayers)
	c.Hidden = s.Size("hidden_size", 768, maxWidth)
	c.Intermediate = s.Size("intermediate_size", 3072, maxWidth)
	c.Heads = s.Size("num_attention_heads", 12, maxHeads)
	c.Epsilon = float32(s.Positive("layer_norm_eps", 1e-12))
	c.tokenTypes = s.Size("type_vocab_size", 2, maxVocabulary)
	c.pooling = pooling{bias: true, activation: kernels.Tanh}
	c.makeEncoder(s)

	s.Choice("position_embedding_type", "absolute", "absolute")
	for _, key := range []string{"is_decoder", "add_cross_attention"} {
		if s.Flag(key, false) {
			s.Failf("%s is not supported; use a model that was trained as an encoder", key)
		}
	}
	top.types, top.layers = "embeddings.token_type_embeddings.weight", "encoder.layer"
	return newEncoder(c, top, encoderModules{
		query: "attention.self.query", key: "attention.self.key", value: "attention.self.value",
		output: "attention.output.dense", afterAttention: "attention.output.LayerNorm",
		up: "intermediate.dense", down: "output.dense", afterMLP: "output.LayerNorm",
	}, readActivation(s, "hidden_act"))
}
