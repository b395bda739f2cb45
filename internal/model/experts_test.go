package model

import (
	"errors"
	"math"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/penstock-llm/penstock/internal/testing/fixture"
	"github.com/penstock-llm/penstock/internal/testing/testutil"
	"github.com/penstock-llm/penstock/kernels"
)

const experts = "model.layers.1.mlp.experts."

func TestMXFP4MatchesTransformers(t *testing.T) {
	want, dir := fixture.ReadReference(t, "tiny-gpt-oss"), fixture.Tiny(t, fixture.TinyMXFP4)
	wantClose(t, "ref", openTiny(t, "ref", dir).prefill(want.Tokens), want.Logprobs)
	for _, step := range []int{1, 64} {
		difference := meanDifference(t, openTiny(t, "cpu", dir).score(want.Tokens, 0, step), want.Logprobs)
		if t.Logf("cpu, steps of %d: mean difference %.5f", step, difference); !(difference < roundedActivations) {
			t.Errorf("that is above %v", roundedActivations)
		}
	}
}

// Published BF16 copies of gpt-oss were widened from MXFP4, as the tiny one was.
func TestInt4RestoresWidenedExperts(t *testing.T) {
	tokens, o := fixture.ReadReference(t, "tiny-gpt-oss").Tokens, Options{Format: kernels.Int4, MaxRows: 64}
	rounded, packed := open(t, "cpu", fixture.Tiny(t, "gpt-oss"), o), open(t, "cpu", fixture.Tiny(t, fixture.TinyMXFP4), o)
	if !slices.Equal(rounded.prefill(tokens), packed.prefill(tokens)) || rounded.model.WeightBytes() != packed.model.WeightBytes() {
		t.Error("the models differ")
	}
}

func TestAProfileConvertsOnlyAttentionBesideMXFP4(t *testing.T) {
	const none, i8 = kernels.AsStored, kernels.Int8
	for _, format := range []kernels.Format{none, i8, kernels.FP8, kernels.Int4} {
		backend := newSpy(t)
		m := testutil.Must(Load(backend, fixture.Tiny(t, fixture.TinyMXFP4), Options{Format: format, MaxRows: 8}))
		var held []kernels.Format
		for _, matrix := range []kernels.Matrix{m.head, m.embedding, m.layers[0].qkv, m.layers[0].output, m.layers[0].mlp.(*moe).router} {
			held = append(held, backend.formats[matrix])
		}
		if m.Format() != kernels.MXFP4 || !slices.Equal(held, []kernels.Format{i8, none, format, format, none}) {
			t.Errorf("with %v it is %v, held as %v", format, m.Format(), held)
		}
	}
}

func TestBadExpertsAreRefused(t *testing.T) {
	const packed = fixture.TinyMXFP4
	for name, test := range map[string]struct {
		dir    string
		format kernels.Format
		want   []string
	}{
		"no scales": {dir: withTensors(t, packed, func(all tensors) { delete(all, experts+"down_proj_scales") }), want: []string{"down_proj_scales", "missing"}},
		"no bias":   {dir: withTensors(t, packed, func(all tensors) { delete(all, experts+"gate_up_proj_bias") }), want: []string{"gate_up_proj_bias", "missing"}},
		"NaN scale": {
			dir:  withTensors(t, packed, func(all tensors) { all[experts+"gate_up_proj_scales"].Data[1023] = 255 }),
			want: []string{experts + "gate_up_proj_scales", "NaN"},
		},
		"fewer bytes than its shape": {
			dir: withTensors(t, packed, func(all tensors) {
				blocks := all[experts+"down_proj_blocks"]
				blocks.Data = blocks.Data[:100]
				all[experts+"down_proj_blocks"] = blocks
			}),
			want: []string{"down_proj_blocks", "has 100 bytes", "download it again"},
		},
		"other width":     {dir: withConfig(t, packed, map[string]any{"intermediate_size": 64}), want: []string{"[8 64 2 16]", "[8 128 2 16]"}},
		"not said packed": {dir: withConfig(t, packed, nil, "quantization_config"), want: []string{"gate_up_proj", "missing"}},
		"said packed": {
			dir:  withConfig(t, "gpt-oss", map[string]any{"quantization_config": map[string]any{"quant_method": "mxfp4"}}),
			want: []string{"no layer", "quantization_config"},
		},
		"8 bits": {dir: fixture.Tiny(t, "gpt-oss"), format: kernels.Int8, want: []string{"can't be converted to int8", "int4"}},
	} {
		t.Run(name, func(t *testing.T) {
			_, err := Load(newBackend(t, "cpu"), test.dir, Options{Format: test.format, MaxRows: 8})
			testutil.ErrorContains(t, err, test.want...)
		})
	}
	for _, name := range []string{"gpt-oss", packed} {
		_, err := OpenSource(fixture.Tiny(t, name))
		testutil.ErrorContains(t, err, "has experts", "--quantize int4")
	}
}

func TestTheLargestShapeIsRefusedWithItsSize(t *testing.T) {
	backend := newSpy(t)
	_, err := Load(cramped{backend, 40e9}, fixture.Testdata(t, "..", "bench", "shapes", "gpt-oss-120b"), Options{RandomWeights: true, MaxRows: 8})
	// 60,914 MB of experts and 159 of their biases; 1,911 of attention, 27 of routers, 1,158 of embedding and 580 of head.
	testutil.ErrorContains(t, err, "need 64749 MB", "40000 MB free")
	if len(backend.formats) > 0 {
		t.Errorf("%d matrices were loaded first", len(backend.formats))
	}
}

func TestTheEstimateOfMemoryCountsExperts(t *testing.T) {
	for name, remedy := range map[string]bool{"gpt-oss": true, fixture.TinyMXFP4: false} {
		dir := withConfig(t, name, map[string]any{"hidden_size": 256, "intermediate_size": 256})
		load := func(free int64) (*Model, error) {
			return Load(cramped{newBackend(t, "cpu"), free}, dir, Options{RandomWeights: true, MaxRows: 8})
		}
		taken := testutil.Must(load(math.MaxInt64)).WeightBytes()
		testutil.Must(load(taken))
		if _, err := load(taken * 9 / 10); !errors.Is(err, ErrNoRoom) || strings.Contains(err.Error(), "--quantize int4") != remedy {
			t.Errorf("%s in too little memory gave %v", name, err)
		}
	}
}

// scoreExporter exports the routers' scores.
type scoreExporter struct{ kernels.Ops }

func (r scoreExporter) MoE(out, in, scores kernels.Buffer, experts kernels.Experts) {
	r.Export(scores)
	r.Ops.MoE(out, in, scores, experts)
}

// A benchmark whose tokens all chose the same experts would read too little.
func TestRandomWeightsSpreadTokensOverTheExperts(t *testing.T) {
	const layers, count, streams, length = 24, 32, 32, 16
	config := testutil.Must(os.ReadFile(filepath.Join(fixture.Tiny(t, fixture.TinyMXFP4), "config.json")))
	dir := configOnly(t, config)
	fixture.EditJSON(t, filepath.Join(dir, "config.json"), func(c map[string]any) {
		c["num_hidden_layers"], c["num_local_experts"], c["hidden_size"], c["intermediate_size"], c["swiglu_limit"] = layers, count, 128, 128, 7
	})
	s, used := open(t, "cpu", dir, Options{RandomWeights: true, MaxRows: length}), map[[2]int]bool{}
	for stream := range int32(streams) {
		var tokens []int32
		for i := range int32(length) {
			tokens = append(tokens, stream*length+i)
		}
		s.run(s.batch(tokens[:length-1], 0), s.model.Forward)
		batch := s.batch(tokens[length-1:], length-1)
		batch.Outputs = []int32{0}
		values := s.run(batch, func(ops kernels.Ops) { s.model.Forward(scoreExporter{ops}) }).Values
		for layer := range layers {
			scores := values[layer*count:][:count]
			fourth := slices.Sorted(slices.Values(scores))[count-4]
			for expert, score := range scores {
				if score >= fourth {
					used[[2]int{layer, expert}] = true
				}
			}
		}
	}
	// Even choices would reach 99%.
	share := float64(len(used)) / (layers * count)
	if t.Logf("%d streams reach %.0f%% of the experts", streams, 100*share); !(share >= 0.9) {
		t.Error("that is too few")
	}
}
