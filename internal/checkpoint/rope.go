package checkpoint

import "math"

// readFrequencies gives RoPE's angle per position for each pair of a head's dimensions.
//
// transformers 4 writes rope_theta and rope_scaling; transformers 5 writes rope_parameters, with
// theta inside. A rope_scaling that isn't empty wins, and so does a theta inside the object.
func readFrequencies(s *settings, headSize, context int) []float32 {
	rope := s.object("rope_scaling")
	if rope.empty() {
		rope = s.object("rope_parameters")
	}
	if key, found := rope.nestedObject(); found {
		rope.failf("%s gives one kind of layer its own RoPE, which is not supported; use a model with one RoPE", rope.path(key))
	}
	if part := rope.positive("partial_rotary_factor", s.positive("partial_rotary_factor", 1)); part != 1 {
		s.failf("partial_rotary_factor %v is not supported; use a model that rotates whole heads", part)
	}
	theta := rope.positive("rope_theta", s.positive("rope_theta", 10000))

	typeKey := "rope_type"
	if !rope.given(typeKey) {
		typeKey = "type"
	}
	scale := func(frequency float64) float64 { return frequency }
	switch rope.choice(typeKey, "default", "default", "linear", "llama3") {
	case "linear":
		factor := rope.required("factor")
		scale = func(frequency float64) float64 { return frequency / factor }
	case "llama3":
		const key = "original_max_position_embeddings"
		scale = llama3Scaling(rope, s.size(key, rope.size(key, context, maxPositions), maxPositions))
	}

	frequencies := make([]float32, headSize/2)
	for i := range frequencies {
		frequencies[i] = float32(scale(math.Pow(theta, -float64(2*i)/float64(headSize))))
	}
	return frequencies
}

// llama3Scaling slows the dimensions that turn few times in the original context, keeps those
// that turn often, and blends the ones between.
func llama3Scaling(rope *settings, originalContext int) func(frequency float64) float64 {
	factor, low, high := rope.required("factor"), rope.required("low_freq_factor"), rope.required("high_freq_factor")
	if high < low {
		rope.failf("%s (%v) is below low_freq_factor (%v); correct them", rope.path("high_freq_factor"), high, low)
	}
	return func(frequency float64) float64 {
		switch turns := float64(originalContext) * frequency / (2 * math.Pi); {
		case turns >= high:
			return frequency
		case turns <= low:
			return frequency / factor
		default:
			kept := (turns - low) / (high - low)
			return frequency * (kept + (1-kept)/factor)
		}
	}
}
