package model

import (
	"math"
	"slices"
	"testing"

	"github.com/penstock-llm/penstock/internal/base/floats"
	"github.com/penstock-llm/penstock/internal/testing/fixture"
	"github.com/penstock-llm/penstock/internal/testing/testutil"
	"github.com/penstock-llm/penstock/kernels"
)

func measured(t *testing.T, device kernels.Backend, dir string, o Options) *Model {
	t.Helper()
	m := testutil.Must(Load(device, dir, o))
	if err := m.MeasureCacheScales(device); err != nil {
		t.Fatal(err)
	}
	return m
}

// scalesOf lists each layer's key scale and value scale.
func scalesOf(m *Model) (scales []float32) {
	for _, l := range m.layers {
		scales = append(scales, l.attention.KeyScale, l.attention.ValueScale)
	}
	return scales
}

// fp8CacheError is how far an FP8 cache moves a model's logprobs from those with a 16-bit one.
func fp8CacheError(t *testing.T, device kernels.Backend, m *Model, tokens []int32) float64 {
	t.Helper()
	spec := m.RunnerSpec()
	spec.FP8Cache = true
	return meanDifference(t, newSequenceWith(t, device, m, spec).prefill(tokens), newSequence(t, device, m).prefill(tokens))
}

// checkMeasuredScales wants huge and tiny keys and values to lose no more than ordinary ones do with a scale of 1.
func checkMeasuredScales(t *testing.T, device kernels.Backend, name string) {
	tokens, o := fixture.ReadReference(t, "tiny-"+name).Tokens, Options{MaxRows: 64}
	ordinary := fp8CacheError(t, device, testutil.Must(Load(device, fixture.Tiny(t, name), o)), tokens)
	for _, factor := range []float32{0x1p11, 0x1p-11} {
		dir := fixture.Rescaled(t, name, factor)
		with := fp8CacheError(t, device, measured(t, device, dir, o), tokens)
		without := fp8CacheError(t, device, testutil.Must(Load(device, dir, o)), tokens)
		t.Logf("%s times %v: mean difference %.4f, or %.4f unmeasured; ordinarily %.4f", name, factor, with, without, ordinary)
		if !(with <= 1.25*ordinary && without > 3*ordinary) {
			t.Errorf("%s times %v: measuring should make it as good as ordinary, and be needed", name, factor)
		}
	}
}

func TestMeasuredScalesHoldHugeAndTinyKeysAndValues(t *testing.T) {
	for _, backend := range []string{"ref", "cpu"} {
		for _, name := range []string{"llama", "qwen2", "qwen3", "gpt-oss"} {
			t.Run(backend+"/"+name, func(t *testing.T) { checkMeasuredScales(t, newBackend(t, backend), name) })
		}
	}
}

func TestMeasuredScalesDependOnlyOnTheModel(t *testing.T) {
	for _, name := range append(fixture.TinyNames(), fixture.TinyMXFP4) {
		for _, random := range []bool{false, true} {
			dir := fixture.Tiny(t, name)
			want := scalesOf(measured(t, newBackend(t, "ref"), dir, Options{MaxRows: 64, RandomWeights: random}))
			got := scalesOf(measured(t, newBackend(t, "cpu"), dir, Options{MaxRows: 1, RandomWeights: random}))
			if !slices.Equal(got, want) || slices.Contains(got, 0) {
				t.Errorf("%s, random %t: the scales are %v, and %v on the reference", name, random, got, want)
			}
		}
	}
}

func TestOnlyMissingScalesAreMeasured(t *testing.T) {
	scales := func(edit func(tensors)) []float32 {
		return scalesOf(measured(t, newBackend(t, "ref"), withQuantizedTensors(t, "w8a8", edit), Options{MaxRows: 8}))
	}
	for i, name := range []string{"k_scale", "v_scale"} {
		want := scales(func(tensors) {})
		want[i] = 0.003
		got := scales(func(all tensors) {
			all["model.layers.0.self_attn."+name] = fixture.NewTensor(kernels.F32, want[i:i+1], 1)
		})
		if !slices.Equal(got, want) || slices.Contains(got, 0) {
			t.Errorf("with only a %s the scales are %v, want %v", name, got, want)
		}
	}
}

func TestScalesOfExtremeNumbers(t *testing.T) {
	for _, limit := range []float64{0, math.SmallestNonzeroFloat32, headroom * math.MaxFloat32} {
		if scale := scaleFor(limit); !(scale > 1e-30 && scale < 1e30) {
			t.Errorf("%v has the scale %v", limit, scale)
		}
	}
	dir := withTensors(t, "llama", func(all tensors) {
		for _, name := range []string{"model.layers.0.input_layernorm.weight", "model.layers.0.self_attn.v_proj.weight"} {
			floats.Encode(all[name].Data, []float32{1e25}, kernels.F32)
		}
	})
	device := newBackend(t, "cpu")
	testutil.ErrorContains(t, testutil.Must(Load(device, dir, Options{MaxRows: 8})).MeasureCacheScales(device), "layer 0", "not finite")
}
