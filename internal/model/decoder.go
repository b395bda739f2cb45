package model

import (
	"cmp"
	"math"

	"github.com/penstock-llm/penstock/internal/weights/checkpoint"
	"github.com/penstock-llm/penstock/kernels"
)

// defaults holds what transformers assumes of an architecture when config.json is silent.
type defaults struct {
	generator, backbone               string // the class that generates text, and how every class's name starts
	vocabulary, context, intermediate int
	kvHeads, headSize                 int // zero derives them from the other sizes
	endTokens                         []int
	// These are Llama's unless set.
	layers, hidden, heads int
	epsilon, theta        float64
	rope                  map[string]any
	// The sliding window, and the layers from each that has it to the next. These are Mistral's unless set.
	window, windowEvery int
}

func defaultsOf(architecture string) defaults {
	switch architecture {
	case Llama:
		return defaults{
			generator: "LlamaForCausalLM", backbone: "Llama",
			vocabulary: 32000, context: 2048, intermediate: 11008, endTokens: []int{2},
		}
	case Mistral:
		return defaults{
			generator: "MistralForCausalLM", backbone: "Mistral",
			vocabulary: 32000, context: 131072, intermediate: 14336, kvHeads: 8, endTokens: []int{2},
		}
	case Qwen2:
		return defaults{
			generator: "Qwen2ForCausalLM", backbone: "Qwen2",
			vocabulary: 151936, context: 32768, intermediate: 22016, kvHeads: 32,
		}
	case Qwen3:
		return defaults{
			generator: "Qwen3ForCausalLM", backbone: "Qwen3",
			vocabulary: 151936, context: 32768, intermediate: 22016, kvHeads: 32, headSize: 128,
		}
	case GPTOSS:
		return defaults{
			generator: "GptOssForCausalLM", backbone: "GptOss",
			vocabulary: 201088, context: 131072, intermediate: 2880, kvHeads: 8, headSize: 64,
			layers: 36, hidden: 2880, heads: 64, epsilon: 1e-5, theta: 150000, window: 128, windowEvery: 2,
			rope: map[string]any{"rope_type": "yarn", "factor": 32.0, "truncate": false, "original_max_position_embeddings": 4096.0},
		}
	default:
		return defaults{
			generator: "GPT2LMHeadModel", backbone: "GPT2",
			vocabulary: 50257, context: 1024, endTokens: []int{50256},
		}
	}
}

// refuseUnsupported fails on the settings that change the arithmetic of any architecture.
func refuseUnsupported(s *checkpoint.Settings) {
	if s.Given("is_causal") && !s.Flag("is_causal", true) {
		s.Failf("is_causal false is not supported; use a text generation model")
	}
	if !s.Object("per_layer_config").Empty() {
		s.Failf("per_layer_config is not supported; use a model whose layers are all alike")
	}
	// transformers' cache obeys these whatever the architecture.
	for _, key := range []string{"attention_chunk_size", "kv_sharing_modes"} {
		if s.Given(key) {
			s.Failf("%s is not supported; use a model without it", key)
		}
	}
}

func (c *Config) readLlamaFamily(s *checkpoint.Settings, family defaults) {
	c.Vocabulary = s.Size("vocab_size", family.vocabulary, maxVocabulary)
	c.Context = s.Size("max_position_embeddings", family.context, maxPositions)
	c.Layers = s.Size("num_hidden_layers", cmp.Or(family.layers, 32), maxLayers)
	c.Hidden = s.Size("hidden_size", cmp.Or(family.hidden, 4096), maxWidth)
	c.Intermediate = s.Size("intermediate_size", family.intermediate, maxWidth)
	c.Epsilon = float32(s.Positive("rms_norm_eps", cmp.Or(family.epsilon, 1e-6)))
	c.TiedHead = s.Flag("tie_word_embeddings", false)
	c.readHeads(s, family)
	var gain float64
	c.Frequencies, gain = checkpoint.ReadRoPE(s, c.HeadSize, c.Context, checkpoint.RoPEDefaults{Theta: cmp.Or(family.theta, 10000), Scaling: family.rope})

	switch c.Architecture {
	case Llama:
		c.QKVBias = s.Flag("attention_bias", false)
		c.OutputBias = c.QKVBias
		c.MLPBias = s.Flag("mlp_bias", false)
	case Qwen2:
		c.QKVBias = true
	case Qwen3:
		c.QKVBias = s.Flag("attention_bias", false)
		c.OutputBias = c.QKVBias
		c.QKNorm = true
	case GPTOSS:
		c.QKVBias = s.Flag("attention_bias", true)
		c.OutputBias = c.QKVBias
		c.Sinks = true
		c.readExperts(s)
	}
	if c.Experts == 0 { // gpt-oss names an activation too, but never uses it
		s.Choice("hidden_act", "silu", "silu", "swish")
	}
	// Lengthening both queries and keys is the same as scaling their products.
	scale := c.usualScale() * float32(gain*gain)
	for _, window := range c.readWindows(s, family) {
		c.Attention = append(c.Attention, Attention{Scale: scale, Window: window})
	}
}

func (c *Config) readExperts(s *checkpoint.Settings) {
	c.Experts = s.Size("num_experts", s.Size("num_local_experts", 128, kernels.MaxExperts), kernels.MaxExperts)
	c.ChosenExperts = s.Size("num_experts_per_tok", 4, kernels.MaxChosen)
	c.ActivationLimit = float32(s.Positive("swiglu_limit", 7))
	if c.ChosenExperts > c.Experts {
		s.Failf("num_experts_per_tok (%d) is above num_local_experts (%d); correct them", c.ChosenExperts, c.Experts)
	}
	if alpha := s.Positive("swiglu_alpha", 1.702); alpha != 1.702 {
		s.Failf("swiglu_alpha %v is not supported; use a model with 1.702", alpha)
	}
	if c.Quantization.Format == kernels.MXFP4 && (c.Hidden%kernels.MXBlock != 0 || c.Intermediate%kernels.MXBlock != 0) {
		s.Failf("mxfp4 needs hidden_size (%d) and intermediate_size (%d) to be multiples of %d; correct them", c.Hidden, c.Intermediate, kernels.MXBlock)
	}
}

func (c *Config) readHeads(s *checkpoint.Settings, family defaults) {
	c.Heads = s.Size("num_attention_heads", cmp.Or(family.heads, 32), maxHeads)
	// For these two, an absent key takes the architecture's default and a null is derived.
	size := func(key string, ifAbsent, derived, limit int) int {
		if s.Absent(key) && ifAbsent > 0 {
			return ifAbsent
		}
		return s.Size(key, derived, limit)
	}
	c.KVHeads = size("num_key_value_heads", family.kvHeads, c.Heads, maxHeads)
	c.HeadSize = size("head_dim", family.headSize, c.Hidden/c.Heads, maxHeadSize)
	if c.Heads%c.KVHeads != 0 {
		s.Failf("num_attention_heads (%d) is not a multiple of num_key_value_heads (%d); correct them", c.Heads, c.KVHeads)
	}
	if c.HeadSize == 0 || c.HeadSize%2 != 0 || c.HeadSize > maxHeadSize {
		s.Failf("head_dim, or else hidden_size / num_attention_heads, is %d; it must be even, from 2 to %d", c.HeadSize, maxHeadSize)
	}
}

// readWindows gives each layer's sliding window, or zero where it attends to everything.
func (c *Config) readWindows(s *checkpoint.Settings, family defaults) []int {
	const full, sliding = "full_attention", "sliding_attention"
	windows := make([]int, c.Layers)
	if c.Architecture == Llama {
		return windows
	}
	window, firstSliding := 0, 0
	isQwen := c.Architecture == Qwen2 || c.Architecture == Qwen3
	enabled := !isQwen || s.Flag("use_sliding_window", false)
	if enabled && (s.Given("sliding_window") || s.Absent("sliding_window")) {
		window = s.Size("sliding_window", cmp.Or(family.window, 4096), maxPositions)
	}
	if enabled && isQwen {
		firstSliding = s.Integer("max_window_layers", 28, 0, maxPositions)
	}
	if !s.Given("layer_types") {
		for layer := firstSliding; layer < c.Layers; layer += cmp.Or(family.windowEvery, 1) {
			windows[layer] = window
		}
		return windows
	}
	types := s.Texts("layer_types")
	if len(types) != c.Layers {
		s.Failf("layer_types has %d entries for %d layers; give one for each", len(types), c.Layers)
		return windows
	}
	for layer, kind := range types {
		switch {
		case kind == full:
		case kind != sliding:
			s.Failf("layer_types has %q, which is not supported; use a model with %s or %s", kind, full, sliding)
		case window == 0:
			s.Failf("layer_types has %s, but there is no window; set sliding_window, and for Qwen use_sliding_window", sliding)
		default:
			windows[layer] = window
		}
	}
	return windows
}

func (c *Config) readGPT2(s *checkpoint.Settings, family defaults) {
	// transformers lets the Llama spelling of a size override GPT-2's own.
	size := func(key, override string, fallback, limit int) int {
		return s.Size(override, s.Size(key, fallback, limit), limit)
	}
	c.Vocabulary = s.Size("vocab_size", family.vocabulary, maxVocabulary)
	c.Context = size("n_positions", "max_position_embeddings", family.context, maxPositions)
	c.Layers = size("n_layer", "num_hidden_layers", 12, maxLayers)
	c.Hidden = size("n_embd", "hidden_size", 768, maxWidth)
	c.Heads = size("n_head", "num_attention_heads", 12, maxHeads)
	c.Intermediate = s.Size("n_inner", 4*c.Hidden, maxWidth)
	c.KVHeads, c.HeadSize = c.Heads, c.Hidden/c.Heads
	if c.Hidden%c.Heads != 0 || c.HeadSize > maxHeadSize {
		s.Failf("n_embd (%d) must be n_head (%d) times a head size of up to %d; correct them", c.Hidden, c.Heads, maxHeadSize)
	}
	c.Epsilon = float32(s.Positive("layer_norm_epsilon", 1e-5))
	c.TiedHead = s.Flag("tie_word_embeddings", true)
	c.QKVBias, c.OutputBias, c.MLPBias = true, true, true
	s.Choice("activation_function", "gelu_new", "gelu_new", "gelu_pytorch_tanh", "gelu_python_tanh", "gelu_fast", "gelu_accurate")
	if s.Flag("add_cross_attention", false) {
		s.Failf("add_cross_attention is not supported; use a decoder-only model")
	}

	c.Attention = make([]Attention, c.Layers)
	for layer := range c.Attention {
		scale := float32(1)
		if s.Flag("scale_attn_weights", true) {
			scale = c.usualScale()
		}
		if s.Flag("scale_attn_by_inverse_layer_idx", false) {
			scale /= float32(layer + 1)
		}
		c.Attention[layer].Scale = scale
	}
}

func (c *Config) usualScale() float32 { return float32(1 / math.Sqrt(float64(c.HeadSize))) }
