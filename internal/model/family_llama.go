package model

import "github.com/penstock-llm/penstock/internal/weights/checkpoint"

func init() {
	register(family{modelType: "llama", classPrefix: "Llama", endTokens: []int{2}, read: readLlama})
}

func readLlama(c *Config, s *checkpoint.Settings) layout {
	c.readDecoder(s, decoderDefaults{
		vocabulary: 32000, context: 2048, layers: 32, hidden: 4096, intermediate: 11008, heads: 32,
		epsilon: 1e-6, ropeTheta: 10000,
	})
	bias, mlpBias := s.Flag("attention_bias", false), s.Flag("mlp_bias", false)
	requireSiLU(s)
	return decoder{qkvBias: bias, outputBias: bias, mlpBias: mlpBias}
}
