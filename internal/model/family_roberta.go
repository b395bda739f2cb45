package model

import "github.com/penstock-llm/penstock/internal/weights/checkpoint"

// RoBERTa is BERT with positions that start after the pad token's id. XLM-RoBERTa differs from it only in its tokenizer.
func init() {
	register(family{modelType: "roberta", classPrefix: "Roberta", read: readRoBERTa(50265)})
	register(family{modelType: "xlm-roberta", classPrefix: "XLMRoberta", read: readRoBERTa(30522)})
}

func readRoBERTa(usualVocabulary int) func(*Config, *checkpoint.Settings) layout {
	return func(c *Config, s *checkpoint.Settings) layout {
		l := c.readLikeBERT(s, usualVocabulary, names{
			prefix: "roberta.", pooler: "classifier.dense", head: "classifier.out_proj.weight", headBias: "classifier.out_proj.bias",
			leftovers: []string{"pooler.", "lm_head."},
		})
		c.firstPosition = s.Integer("pad_token_id", 1, 0, maxVocabulary) + 1
		if c.Context <= c.firstPosition {
			s.Failf("max_position_embeddings (%d) leaves no position after pad_token_id (%d); correct them", c.Context, c.firstPosition-1)
		}
		c.Context -= c.firstPosition
		return l
	}
}
