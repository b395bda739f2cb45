package model

import (
	"maps"
	"math"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/penstock-llm/penstock/internal/testing/fixture"
	"github.com/penstock-llm/penstock/internal/testing/testutil"
	"github.com/penstock-llm/penstock/kernels"
	"github.com/penstock-llm/penstock/kernels/cpu"
	"github.com/penstock-llm/penstock/kernels/ref"
)

const embeddingName = "model.embed_tokens.weight"

// spy notes the matrices that reach a backend, and calls before, if set, ahead of each.
type spy struct {
	kernels.Backend
	formats map[kernels.Matrix]kernels.Format
	before  func()
}

func newSpy(t *testing.T) *spy {
	return &spy{Backend: newBackend(t, "cpu"), formats: map[kernels.Matrix]kernels.Format{}}
}

func (s *spy) LoadMatrix(spec kernels.MatrixSpec) (kernels.Matrix, error) {
	if s.before != nil {
		s.before()
	}
	matrix, err := s.Backend.LoadMatrix(spec)
	s.formats[matrix] = spec.Format
	return matrix, err
}

func withoutPrefix(prefix string) func(tensors) {
	return func(all tensors) {
		for name, tensor := range maps.Clone(all) {
			delete(all, name)
			all[strings.TrimPrefix(name, prefix)] = tensor
		}
	}
}

func TestEquivalentCheckpoints(t *testing.T) {
	for name, test := range map[string]struct {
		model string
		edit  func(tensors)
	}{
		"tied, with a copy of the head": {"llama3", func(all tensors) { all[headName] = all[embeddingName] }},
		"tied, with only the head": {"llama3", func(all tensors) {
			all[headName] = all[embeddingName]
			delete(all, embeddingName)
		}},
		"saved RoPE frequencies": {"llama3", func(all tensors) {
			all["model.layers.0.self_attn.rotary_emb.inv_freq"] = fixture.NewTensor(kernels.F32, make([]float32, 32), 32)
		}},
		"no model prefix":       {"qwen2", withoutPrefix("model.")},
		"no transformer prefix": {"gpt2", withoutPrefix("transformer.")},
		"saved masks": {"gpt2", func(all tensors) {
			all["transformer.h.0.attn.bias"] = fixture.Tensor{DType: "BOOL", Shape: []int{1, 1, 64, 64}, Data: make([]byte, 64*64)}
			all["transformer.h.0.attn.masked_bias"] = fixture.NewTensor(kernels.F32, []float32{-1e4})
		}},
	} {
		t.Run(name, func(t *testing.T) {
			want := fixture.ReadReference(t, "tiny-"+test.model)
			s := openTiny(t, "cpu", withTensors(t, test.model, test.edit))
			wantClose(t, "prefill", s.prefill(want.Tokens), want.Logprobs)
			if s.model.embedding != s.model.head {
				t.Error("tied weights are held twice")
			}
		})
	}
}

func TestBadCheckpointsAreRefusedBeforeLoading(t *testing.T) {
	const last, key = "model.layers.1.mlp.down_proj.weight", "model.layers.1.self_attn.k_proj.weight"
	remove := func(name string) func(tensors) { return func(all tensors) { delete(all, name) } }
	add := func(name string, tensor fixture.Tensor) func(tensors) {
		return func(all tensors) { all[name] = tensor }
	}
	zeros := func(dtype kernels.DType, rows, cols int) fixture.Tensor {
		return fixture.NewTensor(dtype, make([]float32, rows*cols), rows, cols)
	}
	for name, test := range map[string]struct {
		dir  string
		want []string
	}{
		"untied without a head": {withTensors(t, "llama", remove(headName)), []string{headName, "missing", "same model"}},
		"tied without either":   {withTensors(t, "llama3", remove(embeddingName)), []string{embeddingName, "missing"}},
		"missing matrix":        {withTensors(t, "llama", remove(last)), []string{last, "missing"}},
		"missing bias":          {withTensors(t, "gpt2", remove("transformer.h.1.attn.c_attn.bias")), []string{"c_attn.bias", "missing"}},
		"wrong shape":           {withTensors(t, "llama", add(last, zeros(kernels.F32, 64, 32))), []string{last, "[64 32]", "[32 64]"}},
		"wrong tied head":       {withTensors(t, "llama3", add(headName, zeros(kernels.F32, 1, 48))), []string{headName, "[1 48]"}},
		"mixed types":           {withTensors(t, "llama", add(key, zeros(kernels.F16, 32, 32))), []string{"layers.1.self_attn", "F16", "one type"}},
		"classifier's head":     {withTensors(t, "llama3", add("score.weight", zeros(kernels.F32, 1, 48))), []string{"score.weight", "unexpected"}},
		"integer weights": {
			withTensors(t, "llama", add(last, fixture.Tensor{DType: "I8", Shape: []int{32, 64}, Data: make([]byte, 32*64)})),
			[]string{last, "I8", "BF16"},
		},
		"undeclared biases": {withConfig(t, "llama2", map[string]any{"mlp_bias": false}), []string{"down_proj.bias", "unexpected"}},
		"too few layers":    {withConfig(t, "llama", map[string]any{"num_hidden_layers": 1}), []string{"layers.1.", "unexpected"}},
		"too many layers":   {withConfig(t, "llama", map[string]any{"num_hidden_layers": 1000}), []string{"layers.2.", "missing"}},
		"huge vocabulary":   {withConfig(t, "llama", map[string]any{"vocab_size": 4_000_000}), []string{"[512 32]", "[4000000 32]"}},
		"head_dim removed":  {withConfig(t, "llama", nil, "head_dim"), []string{"q_proj", "[64 32]", "[32 32]"}},
	} {
		t.Run(name, func(t *testing.T) {
			backend := newSpy(t)
			_, err := Load(backend, test.dir, Options{MaxRows: 8})
			testutil.ErrorContains(t, err, test.want...)
			if len(backend.formats) > 0 {
				t.Errorf("%d matrices were loaded first", len(backend.formats))
			}
		})
	}
}

type cramped struct {
	kernels.Backend
	free int64
}

func (c cramped) Device() kernels.Device { return kernels.Device{Name: "small", FreeMemory: c.free} }

func TestWeightsMustFitTheDevice(t *testing.T) {
	dir := fixture.Tiny(t, "llama")
	loaded, err := Load(ref.New(), dir, Options{MaxRows: 1})
	if err != nil {
		t.Fatal(err)
	}
	device := cramped{ref.New(), loaded.WeightBytes() * 3 / 4}
	if _, err := Load(device, dir, Options{MaxRows: 1}); err == nil || !strings.Contains(err.Error(), "MB free: try --quantize int8") {
		t.Errorf("as stored: got %v, want a refusal with its remedy", err)
	}
	if _, err := Load(device, dir, Options{MaxRows: 1, Format: kernels.Int8}); err != nil {
		t.Errorf("in int8: %v", err)
	}
}

func TestStepsMustHaveRows(t *testing.T) {
	_, err := Load(newBackend(t, "ref"), fixture.Tiny(t, "llama"), Options{})
	testutil.ErrorContains(t, err, "at least one token")
}

func TestFileCutWhileLoading(t *testing.T) {
	for _, name := range []string{"llama", "gpt2"} {
		path := filepath.Join(fixture.Copy(t, fixture.Tiny(t, name)), "model.safetensors")
		// Losing only the last byte causes no fault: it reads as zero.
		for _, size := range []int64{testutil.Must(os.Stat(path)).Size() - 1, 100} {
			dir, backend := fixture.Copy(t, filepath.Dir(path)), newSpy(t)
			backend.before = func() {
				if err := os.Truncate(filepath.Join(dir, "model.safetensors"), size); err != nil {
					t.Error(err)
				}
			}
			_, err := Load(backend, dir, Options{MaxRows: 8})
			testutil.ErrorContains(t, err, "model.safetensors", "cut short", "try again")
		}
	}
}

func TestWhatInt8Covers(t *testing.T) {
	for name, tied := range map[string]bool{"llama": false, "llama3": true, "gpt2": true} {
		t.Run(name, func(t *testing.T) {
			backend := newSpy(t)
			m := testutil.Must(Load(backend, fixture.Tiny(t, name), Options{Format: kernels.Int8, MaxRows: 8}))
			var matrixBytes int64
			for matrix, format := range backend.formats {
				kept := matrix == m.positions || matrix == m.embedding && name != "llama3"
				if (format == kernels.AsStored) != kept {
					t.Errorf("a matrix has format %d; should be as stored: %v", format, kept)
				}
				matrixBytes += matrix.Bytes()
			}
			if (m.embedding == m.head) != tied {
				t.Errorf("the embedding is the head: %v, want %v", !tied, tied)
			}
			if norms := m.WeightBytes() - matrixBytes; norms <= 0 || norms > 2000 {
				t.Errorf("the weights take %d bytes, and the matrices %d", m.WeightBytes(), matrixBytes)
			}
		})
	}
}

// configOnly makes a folder with nothing but a config.json.
func configOnly(t testing.TB, config []byte) string {
	t.Helper()
	dir := t.TempDir()
	if err := os.WriteFile(filepath.Join(dir, "config.json"), config, 0o644); err != nil {
		t.Fatal(err)
	}
	return dir
}

func TestRandomWeights(t *testing.T) {
	dirs := map[string]string{"deep": configOnly(t, []byte(`{"model_type": "llama", "vocab_size": 512,
		"num_hidden_layers": 80, "hidden_size": 128, "intermediate_size": 256, "num_attention_heads": 2}`))}
	for _, name := range []string{"llama2", "qwen3", "gpt2"} {
		dirs[name] = configOnly(t, testutil.Must(os.ReadFile(filepath.Join(fixture.Tiny(t, name), "config.json"))))
	}
	tokens := fixture.ReadReference(t, "tiny-llama").Tokens
	for name, dir := range dirs {
		t.Run(name, func(t *testing.T) {
			o := Options{RandomWeights: true, MaxRows: 64}
			logprobs := open(t, "cpu", dir, o).prefill(tokens)
			if again := open(t, "cpu", dir, o).prefill(tokens); !slices.Equal(logprobs, again) {
				t.Error("two loads differ")
			}
			// Logits of unit variance are neither flat nor peaked.
			if spread := meanDifference(t, logprobs, slices.Repeat([]float32{float32(-math.Log(512))}, len(logprobs))); !(spread > 0.3 && spread < 3) {
				t.Errorf("logprobs are %v from uniform on average", spread)
			}
		})
	}
}

func TestRandomRowsDoNotDependOnTheStrips(t *testing.T) {
	random := newRandomWeights(kernels.AsStored)
	read := func(name string, first, rows int) []byte {
		strip := make([]byte, rows*16*2)
		if err := testutil.Must(random.Matrix(name, 10, 16)).Read(strip, first); err != nil {
			t.Fatal(err)
		}
		return strip
	}
	if !slices.Equal(read("a", 0, 10), slices.Concat(read("a", 0, 3), read("a", 3, 7))) {
		t.Error("strips differ from the whole")
	}
	if slices.Equal(read("a", 0, 1), read("a", 1, 1)) || slices.Equal(read("a", 0, 1), read("b", 0, 1)) {
		t.Error("rows repeat")
	}
}

func BenchmarkLoad(b *testing.B) {
	load := func(b *testing.B, dir string, o Options) {
		o.Format, o.MaxRows = kernels.Int8, 512
		for b.Loop() {
			backend := testutil.Must(cpu.New(cpu.Options{}))
			testutil.Must(Load(backend, dir, o))
			if err := backend.Close(); err != nil {
				b.Fatal(err)
			}
		}
	}
	b.Run("smollm2", func(b *testing.B) { load(b, fixture.Real(b, fixture.SmolLM2), Options{}) })
	b.Run("gpt2", func(b *testing.B) { load(b, fixture.Real(b, fixture.GPT2), Options{}) })
	b.Run("random-1b", func(b *testing.B) {
		load(b, configOnly(b, []byte(`{"model_type": "llama", "vocab_size": 128256, "tie_word_embeddings": true, "num_hidden_layers": 16,
			"hidden_size": 2048, "intermediate_size": 8192, "num_attention_heads": 32, "num_key_value_heads": 8}`)), Options{RandomWeights: true})
	})
}
