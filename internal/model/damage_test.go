package model

import (
	"bytes"
	"errors"
	"maps"
	"math"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/penstock-llm/penstock/internal/base/floats"
	"github.com/penstock-llm/penstock/internal/testing/fixture"
	"github.com/penstock-llm/penstock/internal/testing/testutil"
	"github.com/penstock-llm/penstock/kernels"
)

var floatTypes = map[string]kernels.DType{"F32": kernels.F32, "F16": kernels.F16, "BF16": kernels.BF16}

// checkDamageIsNamed spoils the last number of each tensor of floats in turn, except in the first layer.
func checkDamageIsNamed(t *testing.T, backend kernels.Backend, source string, format kernels.Format) {
	dir, sound := fixture.Copy(t, source), tensors{}
	path := filepath.Join(dir, "model.safetensors")
	fixture.EditTensors(t, path, func(all tensors) { maps.Copy(sound, all) })
	testutil.Must(Load(backend, dir, Options{Format: format, MaxRows: 1}))
	bad := []float64{math.Inf(1), math.NaN(), math.Inf(-1), math.MaxFloat32}
	for i, name := range slices.Sorted(maps.Keys(sound)) {
		tensor := sound[name]
		dtype, isFloat := floatTypes[tensor.DType]
		// Inputs are scaled as they come, so their stored scales are never read.
		if !isFloat || strings.Contains(name, ".0.") && !strings.HasSuffix(name, "_scale") || strings.HasSuffix(name, ".input_scale") {
			continue
		}
		tensor.Data = bytes.Clone(tensor.Data)
		floats.Encode(tensor.Data[len(tensor.Data)-dtype.Size():], []float32{float32(bad[i%len(bad)])}, dtype)
		damaged := maps.Clone(sound)
		damaged[name] = tensor
		fixture.WriteTensors(t, path, damaged)
		_, err := Load(backend, dir, Options{Format: format, MaxRows: 1})
		testutil.ErrorContains(t, err, name)
	}
}

func TestWeightsThatAreNotFiniteAreRefusedByTensor(t *testing.T) {
	dirs := testutil.Must(filepath.Glob(fixture.Testdata(t, "quantized", "*", "model.safetensors")))
	for i := range dirs {
		dirs[i] = filepath.Dir(dirs[i])
	}
	for _, name := range []string{"llama", "llama2", "qwen3", "gpt2", "gpt-oss", fixture.TinyMXFP4} {
		dirs = append(dirs, fixture.Tiny(t, name))
	}
	for _, backend := range []string{"ref", "cpu"} {
		for _, dir := range append(dirs, fixture.Classifier(t, "llama-1").Dir) {
			t.Run(backend+"/"+filepath.Base(dir), func(t *testing.T) { checkDamageIsNamed(t, newBackend(t, backend), dir, kernels.AsStored) })
		}
	}
	for _, format := range []kernels.Format{kernels.Int8, kernels.FP8, kernels.Int4} {
		t.Run(format.String(), func(t *testing.T) { checkDamageIsNamed(t, newBackend(t, "cpu"), fixture.Tiny(t, "llama"), format) })
	}
}

func TestAWeightThatOverflowsBesideQuantizedNeighboursIsRefused(t *testing.T) {
	const layer = "model.layers.0.self_attn.v_proj"
	dir := withQuantizedTensors(t, "w8a8", func(all tensors) {
		shape := all[layer+".weight"].Shape
		all[layer+".weight"] = fixture.NewTensor(kernels.BF16, slices.Repeat([]float32{0x1p17}, shape[0]*shape[1]), shape...)
		delete(all, layer+".weight_scale")
	})
	_, err := Load(newBackend(t, "cpu"), dir, Options{MaxRows: 1})
	testutil.ErrorContains(t, err, layer, "too large for F16")
}

func TestUndeclaredQuantizationIsNamed(t *testing.T) {
	for name, want := range map[string]string{"fp8-static": "hf_quant_config.json", "awq": "q_proj.qweight"} {
		dir := fixture.Copy(t, fixture.Testdata(t, "quantized", name))
		fixture.EditJSON(t, filepath.Join(dir, "config.json"), func(config map[string]any) { delete(config, "quantization_config") })
		_, err := Load(newBackend(t, "ref"), dir, Options{MaxRows: 1})
		testutil.ErrorContains(t, err, "no quantization_config", want)
	}
}

func overwriteEnd(path string) error {
	file := testutil.Must(os.OpenFile(path, os.O_WRONLY, 0))
	_, err := file.WriteAt(make([]byte, 64), testutil.Must(file.Stat()).Size()-64)
	return errors.Join(err, file.Close())
}

func TestFileChangedWhileLoading(t *testing.T) {
	saved := time.Unix(1e9, 0)
	for name, test := range map[string]struct {
		change func(path string) error
		fails  bool
	}{
		"overwritten": {overwriteEnd, true},
		"overwritten, keeping its time": {func(path string) error {
			time.Sleep(20 * time.Millisecond) // file times move in ticks
			return errors.Join(overwriteEnd(path), os.Chtimes(path, saved, saved))
		}, true},
		"linked":         {func(path string) error { return os.Link(path, path+".kept") }, false},
		"made read-only": {func(path string) error { return os.Chmod(path, 0o400) }, false},
		"removed":        {os.Remove, false},
	} {
		t.Run(name, func(t *testing.T) {
			const shard = "model-00002-of-00002.safetensors"
			dir, backend := fixture.Copy(t, fixture.Tiny(t, "mistral")), newSpy(t)
			changeErr := os.Chtimes(filepath.Join(dir, shard), saved, saved)
			backend.before = sync.OnceFunc(func() { changeErr = errors.Join(changeErr, test.change(filepath.Join(dir, shard))) })
			_, err := Load(backend, dir, Options{MaxRows: 8})
			if test.fails {
				testutil.ErrorContains(t, err, shard, "overwritten while loading")
			}
			if changeErr != nil || err != nil && !test.fails {
				t.Error(changeErr, err)
			}
		})
	}
}

func TestFileChangedAfterLoadingChangesNothing(t *testing.T) {
	dir, want := fixture.Copy(t, fixture.Tiny(t, "llama")), fixture.ReadReference(t, "tiny-llama")
	s, path := openTiny(t, "cpu", dir), filepath.Join(dir, "model.safetensors")
	if err := os.WriteFile(path, make([]byte, testutil.Must(os.Stat(path)).Size()), 0o644); err != nil {
		t.Fatal(err)
	}
	wantClose(t, "afterwards", s.prefill(want.Tokens), want.Logprobs)
}

// checkOverflow wants no finite logprob from a model whose keys and values are beyond F16, until an
// FP8 cache scales them.
func checkOverflow(t *testing.T, device kernels.Backend, name string, format kernels.Format) {
	want := fixture.ReadReference(t, "tiny-"+name)
	m := measured(t, device, fixture.Rescaled(t, name, 0x1p17), Options{Format: format, MaxRows: 64})
	for i, logprob := range newSequence(t, device, m).prefill(want.Tokens) {
		if !math.IsNaN(float64(logprob)) {
			t.Fatalf("token %d has the logprob %v", i, logprob)
		}
	}
	inFP8 := func(m *Model) float64 {
		spec := m.RunnerSpec()
		spec.FP8Cache = true
		return meanDifference(t, newSequenceWith(t, device, m, spec).prefill(want.Tokens), want.Logprobs)
	}
	ordinary := inFP8(measured(t, device, fixture.Tiny(t, name), Options{Format: format, MaxRows: 64}))
	if got := inFP8(m); !(got <= 1.25*ordinary) {
		t.Errorf("with an FP8 cache it is %v from transformers, and the ordinary model %v", got, ordinary)
	}
}

func TestAnOverflowOfF16NeverGivesOtherTokens(t *testing.T) {
	for _, backend := range []string{"ref", "cpu"} {
		for _, name := range []string{"llama", "qwen3", "gpt-oss"} {
			t.Run(backend+"/"+name, func(t *testing.T) { checkOverflow(t, newBackend(t, backend), name, kernels.AsStored) })
		}
		for _, format := range []kernels.Format{kernels.Int8, kernels.FP8, kernels.Int4} {
			t.Run(backend+"/"+format.String(), func(t *testing.T) { checkOverflow(t, newBackend(t, backend), "llama", format) })
		}
	}
}
