package model

import (
	"encoding/json/v2"
	"errors"
	"math"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/penstock-llm/penstock/internal/base/floats"
	"github.com/penstock-llm/penstock/internal/testing/fixture"
	"github.com/penstock-llm/penstock/internal/testing/testutil"
	"github.com/penstock-llm/penstock/kernels"
)

// scored is what a format's own library made of a folder in testdata/quantized.
type scored struct {
	Tokens   []int32   `json:"tokens"`
	Logprobs []float32 `json:"outputs"`
}

func readQuantizedReferences(t *testing.T) (references map[string]scored) {
	t.Helper()
	fixture.ReadJSON(t, fixture.Testdata(t, "reference", "quantized.json"), &references)
	return references
}

func TestQuantizedCheckpointsAgreeWithTheirLibraries(t *testing.T) {
	references := readQuantizedReferences(t)
	for _, dir := range testutil.Must(filepath.Glob(fixture.Testdata(t, "quantized", "*"))) {
		name := filepath.Base(dir)
		t.Run(name, func(t *testing.T) {
			want := references[name]
			wantClose(t, "ref", openTiny(t, "ref", dir).prefill(want.Tokens), want.Logprobs)
			if difference := meanDifference(t, openTiny(t, "cpu", dir).prefill(want.Tokens), want.Logprobs); !(difference < roundedActivations) {
				t.Errorf("on the CPU the mean difference is %.4f", difference)
			}
		})
	}
}

// withQuantizedTensors copies a quantized model, and edits its tensors.
func withQuantizedTensors(t *testing.T, name string, edit func(tensors)) string {
	t.Helper()
	dir := fixture.Copy(t, fixture.Testdata(t, "quantized", name))
	fixture.EditTensors(t, filepath.Join(dir, "model.safetensors"), edit)
	return dir
}

// withNegativeScales copies the AWQ model with the same weights, but its scales negated and in F32.
// AutoRound's symmetric checkpoints have scales of both signs.
func withNegativeScales(t *testing.T) string {
	return withQuantizedTensors(t, "awq", func(all tensors) {
		for name, tensor := range all {
			if strings.HasSuffix(name, ".scales") {
				scales := make([]float32, len(tensor.Data)/2)
				floats.Decode(scales, tensor.Data, kernels.F16)
				for i := range scales {
					scales[i] = -scales[i]
				}
				all[name] = fixture.NewTensor(kernels.F32, scales, tensor.Shape...)
			}
			for i := 0; tensor.DType == "I32" && i < len(tensor.Data); i++ {
				tensor.Data[i] ^= 0xff // codes and zero points count down from 15
			}
		}
	})
}

func TestScalesMayBeNegativeOrInAnotherShard(t *testing.T) {
	want, original := readQuantizedReferences(t)["awq"], fixture.Testdata(t, "quantized", "awq")
	sharded, scales, index := withNegativeScales(t), tensors{}, map[string]string{}
	single := filepath.Join(sharded, "model.safetensors")
	fixture.EditTensors(t, single, func(all tensors) {
		for name, tensor := range all {
			if index[name] = "1.safetensors"; strings.HasSuffix(name, ".scales") {
				index[name], scales[name] = "2.safetensors", tensor
				delete(all, name)
			}
		}
	})
	fixture.WriteTensors(t, filepath.Join(sharded, "2.safetensors"), scales)
	listing := testutil.Must(json.Marshal(map[string]any{"weight_map": index}))
	if err := errors.Join(os.Rename(single, filepath.Join(sharded, "1.safetensors")), os.WriteFile(single+".index.json", listing, 0o644)); err != nil {
		t.Fatal(err)
	}
	for _, backend := range []string{"ref", "cpu"} {
		wantClose(t, backend, openTiny(t, backend, sharded).prefill(want.Tokens), openTiny(t, backend, original).prefill(want.Tokens))
	}
}

func TestALeftOverQuantizationConfigIsRefused(t *testing.T) {
	dir := withConfig(t, "llama", map[string]any{"quantization_config": map[string]any{"quant_method": "gptq"}})
	_, err := Load(newBackend(t, "ref"), dir, Options{MaxRows: 8})
	testutil.ErrorContains(t, err, "no layer", "quantization_config")
}

func TestFormatsInMemory(t *testing.T) {
	const none, i8, f8, u4 = kernels.AsStored, kernels.Int8, kernels.FP8, kernels.Int4
	quantized := func(name string) string { return fixture.Testdata(t, "quantized", name) }
	for _, test := range []struct {
		dir     string
		o       Options
		profile kernels.Format
		want    []kernels.Format // of the head, the embedding and the first layer
	}{
		{quantized("w8a8"), Options{}, i8, []kernels.Format{i8, none, i8, i8, i8, i8}},
		{quantized("fp8-static"), Options{Format: f8}, f8, []kernels.Format{i8, none, f8, f8, f8, f8}},
		{quantized("awq"), Options{}, u4, []kernels.Format{i8, none, u4, u4, u4, u4}},
		{quantized("awq"), Options{RandomWeights: true}, u4, []kernels.Format{i8, none, u4, u4, u4, u4}},
		{quantized("mixed"), Options{}, u4, []kernels.Format{u4, none, none, f8, none, f8}},
		{fixture.Tiny(t, "llama3"), Options{Format: u4}, u4, []kernels.Format{i8, i8, i8, u4, i8, i8}},
		{fixture.Tiny(t, "llama3"), Options{Format: f8, RandomWeights: true}, f8, []kernels.Format{i8, i8, f8, f8, f8, f8}},
		{fixture.Tiny(t, "gpt2"), Options{Format: f8}, f8, []kernels.Format{none, none, f8, f8, f8, f8}},
		{fixture.Classifier(t, "llama-2").Dir, Options{Format: u4}, u4, []kernels.Format{none, none, u4, u4, u4, u4}},
	} {
		backend := newSpy(t)
		test.o.MaxRows = 8
		m := testutil.Must(Load(backend, test.dir, test.o))
		var held []kernels.Format
		mlp := m.layers[0].mlp.(*denseMLP)
		for _, matrix := range []kernels.Matrix{m.head, m.embedding, m.layers[0].qkv, m.layers[0].output, mlp.up, mlp.down} {
			held = append(held, backend.formats[matrix])
		}
		if m.Format() != test.profile || !slices.Equal(held, test.want) {
			t.Errorf("%s with %+v is %v, held as %v", test.dir, test.o, m.Format(), held)
		}
	}
}

func TestQuantizingAtLoadStaysClose(t *testing.T) {
	for _, name := range fixture.TinyNames() {
		want := fixture.ReadReference(t, "tiny-"+name)
		// Random weights suffer far more than trained ones; an unrelated model is off by about 3.
		for format, limit := range map[kernels.Format]float64{kernels.FP8: 0.25, kernels.Int4: 1} {
			if name == "gpt-oss" && format == kernels.FP8 {
				continue // which its experts can't be converted to
			}
			s := open(t, "cpu", fixture.Tiny(t, name), Options{Format: format, MaxRows: 64})
			if difference := meanDifference(t, s.prefill(want.Tokens), want.Logprobs); !(difference < limit) {
				t.Errorf("%s in %v: the mean difference is %.3f", name, format, difference)
			}
			random := open(t, "cpu", fixture.Tiny(t, name), Options{Format: format, MaxRows: 64, RandomWeights: true}).prefill(want.Tokens)
			if lowest := slices.Min(random); !(lowest > -20) || lowest == slices.Max(random) {
				t.Errorf("random weights for %s in %v give the logprobs %v", name, format, random)
			}
		}
	}
}

func TestQuantizingAtLoadRefusesWhatItCannotRound(t *testing.T) {
	_, err := Load(newBackend(t, "ref"), fixture.Testdata(t, "quantized", "awq"), Options{Format: kernels.FP8, MaxRows: 8})
	testutil.ErrorContains(t, err, "already quantized (awq, int4)", "fp8")

	dir := withTensors(t, "qwen3", func(all tensors) { copy(all["model.layers.1.mlp.down_proj.weight"].Data[70:], []byte{0xc0, 0x7f}) })
	for _, format := range []kernels.Format{kernels.Int8, kernels.FP8, kernels.Int4} {
		_, err = Load(newBackend(t, "cpu"), dir, Options{Format: format, MaxRows: 8})
		testutil.ErrorContains(t, err, "model.layers.1.mlp.down_proj", "NaN")
	}
}

func TestTheEstimateOfMemoryFollowsTheFormat(t *testing.T) {
	dir := withConfig(t, "llama3", map[string]any{"hidden_size": 256, "intermediate_size": 1024})
	for _, format := range []kernels.Format{kernels.AsStored, kernels.Int8, kernels.FP8, kernels.Int4} {
		load := func(free int64) (*Model, error) {
			return Load(cramped{newBackend(t, "cpu"), free}, dir, Options{Format: format, RandomWeights: true, MaxRows: 8})
		}
		taken := testutil.Must(load(math.MaxInt64)).WeightBytes()
		if _, err := load(taken); err != nil {
			t.Errorf("%v: %v", format, err)
		}
		if _, err := load(taken * 9 / 10); !errors.Is(err, ErrNoRoom) || strings.Contains(err.Error(), "--quantize "+format.String()) {
			t.Errorf("%v in too little memory gave %v", format, err)
		}
	}
}

func TestCacheScalesComeFromTheCheckpoint(t *testing.T) {
	dir := fixture.Testdata(t, "quantized", "fp8-static")
	if got := openTiny(t, "ref", dir).model.layers[0].attention; got.KeyScale != 1./64 || got.ValueScale != 1./32 {
		t.Errorf("the scales are %v and %v", got.KeyScale, got.ValueScale)
	}
	dir = withQuantizedTensors(t, "fp8-static", func(all tensors) {
		all["model.layers.0.self_attn.v_scale"] = fixture.NewTensor(kernels.F32, []float32{float32(math.NaN())})
	})
	_, err := Load(newBackend(t, "ref"), dir, Options{MaxRows: 8})
	testutil.ErrorContains(t, err, "v_scale", "NaN")
}

func TestLayersOneAtATimeMakeTheWholeModel(t *testing.T) {
	for _, name := range []string{"qwen3", "gpt2"} {
		tokens, dir := fixture.ReadReference(t, "tiny-"+name).Tokens[:20], fixture.Tiny(t, name)
		rows := make([]int32, len(tokens))
		for i := range rows {
			rows[i] = int32(i)
		}
		residualsOf := func(s *sequence, tokens []int32) []float32 {
			batch := s.batch(tokens, 0)
			batch.Outputs = rows
			values := s.run(batch, s.model.Trace).Values
			return values[len(values)-len(rows)*s.model.config.Hidden:]
		}
		source, backend := testutil.Must(OpenSource(dir)), newBackend(t, "ref")
		first := residualsOf(newSequence(t, backend, testutil.Must(source.LoadLayer(backend, 0, nil, 64))), tokens)
		second := residualsOf(newSequence(t, backend, testutil.Must(source.LoadLayer(backend, 1, first, 64))), rows)
		if !slices.Equal(second, residualsOf(openTiny(t, "ref", dir), tokens)) || source.Close() != nil {
			t.Errorf("%s: the residuals differ", name)
		}
	}
}
