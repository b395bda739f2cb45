package checkpoint

import (
	"cmp"
	"maps"
	"math"
)

// ReadRoPE gives RoPE's angle per position for each pair of a head's dimensions. The gain is what YaRN
// multiplies rotated queries and keys by, and otherwise 1. The usual values apply if config.json is silent.
//
// transformers 4 writes rope_theta and rope_scaling; transformers 5 writes rope_parameters, with
// theta inside. A rope_scaling that isn't empty wins, and so does a theta inside the object.
func ReadRoPE(s *Settings, headSize, context int, usualTheta float64, usualScaling map[string]any) (frequencies []float32, gain float64) {
	rope := s.Object("rope_scaling")
	if rope.Empty() {
		rope = s.Object("rope_parameters")
	}
	if rope.Empty() && !s.Given("rope_parameters") {
		rope.values = usualScaling
	}
	return readRoPE(s, rope, headSize, context, s.Positive("rope_theta", usualTheta))
}

// ReadLayerRoPE is [ReadRoPE] for a family whose rope_parameters has an object for each kind of layer. A
// rope_scaling applies to every kind.
func ReadLayerRoPE(s *Settings, kind string, headSize, context int, usualTheta float64) (frequencies []float32, gain float64) {
	kinds := s.Object("rope_parameters")
	for _, key := range kinds.Keys() {
		kinds.Object(key) // which fails on a setting that names no kind
	}
	rope, merged := kinds.Object(kind), map[string]any{}
	maps.Copy(merged, rope.values)
	maps.Copy(merged, s.Object("rope_scaling").values)
	rope.values = merged
	return readRoPE(s, rope, headSize, context, usualTheta)
}

func readRoPE(s, rope *Settings, headSize, context int, usualTheta float64) (frequencies []float32, gain float64) {
	for _, key := range rope.Keys() {
		if rope.isObject(key) {
			rope.Failf("%s gives one kind of layer its own RoPE, which is not supported; use a model with one RoPE", rope.Path(key))
		}
	}
	if part := rope.Positive("partial_rotary_factor", s.Positive("partial_rotary_factor", 1)); part != 1 {
		s.Failf("partial_rotary_factor %v is not supported; use a model that rotates whole heads", part)
	}
	theta := rope.Positive("rope_theta", usualTheta)

	typeKey := "rope_type"
	if !rope.Given(typeKey) {
		typeKey = "type"
	}
	originalContext := func() int {
		const key = "original_max_position_embeddings"
		return s.Size(key, rope.Size(key, context, math.MaxInt32), math.MaxInt32)
	}
	scale, gain := func(frequency float64) float64 { return frequency }, 1.0
	switch rope.Choice(typeKey, "default", "default", "linear", "llama3", "yarn") {
	case "linear":
		factor := rope.required("factor")
		scale = func(frequency float64) float64 { return frequency / factor }
	case "llama3":
		scale = llama3Scaling(rope, originalContext())
	case "yarn":
		factor := rope.Positive("factor", float64(context)/float64(originalContext()))
		scale, gain = yarnScaling(rope, factor, theta, headSize, originalContext()), yarnGain(rope, factor)
	}

	frequencies = make([]float32, headSize/2)
	for i := range frequencies {
		frequencies[i] = float32(scale(math.Pow(theta, -float64(2*i)/float64(headSize))))
	}
	return frequencies, gain
}

// yarnScaling is like llama3Scaling, but its ramp is linear in a pair's index, not in its frequency.
func yarnScaling(rope *Settings, factor, theta float64, headSize, originalContext int) func(frequency float64) float64 {
	if theta <= 1 {
		rope.Failf("rope_theta is %v; with yarn it must be above 1", theta)
	}
	indexOf := func(frequency float64) float64 { return -float64(headSize) / 2 * math.Log(frequency) / math.Log(theta) }
	oneTurn := 2 * math.Pi / float64(originalContext)
	low, high := indexOf(rope.Positive("beta_fast", 32)*oneTurn), indexOf(rope.Positive("beta_slow", 1)*oneTurn)
	if rope.Flag("truncate", true) {
		low, high = math.Floor(low), math.Ceil(high)
	}
	low, high = max(low, 0), min(high, float64(headSize-1))
	return func(frequency float64) float64 {
		slowed := min(max((indexOf(frequency)-low)/cmp.Or(high-low, 0.001), 0), 1)
		return frequency * (1 - slowed + slowed/factor)
	}
}

func yarnGain(rope *Settings, factor float64) float64 {
	gain := func(strength float64) float64 { return 1 + 0.1*strength*math.Log(max(factor, 1)) }
	usual := gain(1)
	if isSet := func(key string) bool { return rope.Given(key) && rope.values[key] != 0.0 }; isSet("mscale") && isSet("mscale_all_dim") {
		usual = gain(rope.required("mscale")) / gain(rope.required("mscale_all_dim"))
	}
	return rope.Positive("attention_factor", usual)
}

// llama3Scaling slows the dimensions that turn few times in the original context, keeps those
// that turn often, and blends the ones between.
func llama3Scaling(rope *Settings, originalContext int) func(frequency float64) float64 {
	factor, low, high := rope.required("factor"), rope.required("low_freq_factor"), rope.required("high_freq_factor")
	if high < low {
		rope.Failf("%s (%v) is below low_freq_factor (%v); correct them", rope.Path("high_freq_factor"), high, low)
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
