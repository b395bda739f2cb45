package model

import "github.com/penstock-llm/penstock/internal/weights/checkpoint"

// Mistral is Llama with a sliding window, and no biases.
func init() {
	register(family{modelType: "mistral", classPrefix: "Mistral", endTokens: []int{2}, read: readMistral})
}

func readMistral(c *Config, s *checkpoint.Settings) layout {
	c.readDecoder(s, decoderDefaults{
		vocabulary: 32000, context: 131072, layers: 32, hidden: 4096, intermediate: 14336, heads: 32, kvHeads: 8,
		epsilon: 1e-6, ropeTheta: 10000,
	})
	requireSiLU(s)
	c.readLayerTypes(s, readWindow(s, 4096), func(int) bool { return true })
	return decoder{}
}
