package model

import "github.com/penstock-llm/penstock/internal/weights/checkpoint"

// Qwen3 is Qwen2 with norms on queries and keys, and with biases only if the config asks.
func init() {
	register(family{modelType: "qwen3", classPrefix: "Qwen3", read: readQwen3})
}

func readQwen3(c *Config, s *checkpoint.Settings) layout {
	c.readDecoder(s, decoderDefaults{
		vocabulary: 151936, context: 32768, layers: 32, hidden: 4096, intermediate: 22016, heads: 32, kvHeads: 32, headSize: 128,
		epsilon: 1e-6, ropeTheta: 10000,
	})
	bias := s.Flag("attention_bias", false)
	requireSiLU(s)
	c.readQwenWindows(s)
	return decoder{qkvBias: bias, outputBias: bias, qkNorm: true}
}
