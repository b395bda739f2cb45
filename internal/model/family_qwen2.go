package model

import "github.com/penstock-llm/penstock/internal/weights/checkpoint"

// Qwen2 is Llama with biases on queries, keys and values. Its later layers may have a sliding window.
func init() {
	register(family{modelType: "qwen2", classPrefix: "Qwen2", read: readQwen2})
}

func readQwen2(c *Config, s *checkpoint.Settings) layout {
	c.readDecoder(s, decoderDefaults{
		vocabulary: 151936, context: 32768, layers: 32, hidden: 4096, intermediate: 22016, heads: 32, kvHeads: 32,
		epsilon: 1e-6, ropeTheta: 10000,
	})
	requireSiLU(s)
	c.readQwenWindows(s)
	return decoder{qkvBias: true}
}

func (c *Config) readQwenWindows(s *checkpoint.Settings) {
	var window, firstSliding int
	if s.Flag("use_sliding_window", false) {
		window, firstSliding = readWindow(s, 4096), s.Integer("max_window_layers", 28, 0, maxPositions)
	}
	c.readLayerTypes(s, window, func(layer int) bool { return layer >= firstSliding })
}
