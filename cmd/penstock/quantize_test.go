package main

import (
	"bytes"
	"math"
	"net/http"
	"os"
	"path/filepath"
	"regexp"
	"strconv"
	"testing"

	"github.com/penstock-llm/penstock/internal/testing/fixture"
	"github.com/penstock-llm/penstock/internal/testing/testutil"
	"github.com/penstock-llm/penstock/kernels"
)

func TestQuantizeThenServe(t *testing.T) {
	for _, profile := range []string{"int8", "fp8", "int4"} {
		model, reward := filepath.Join(t.TempDir(), "model"), filepath.Join(t.TempDir(), "reward")
		r := mustRun(t, penstock(t, "quantize", fixture.Tiny(t, "qwen3"), model, "--profile", profile))
		testutil.Contains(t, r.stdout, model)
		testutil.Contains(t, r.stderr, "100%")
		r = mustRun(t, penstock(t, "quantize", fixture.Classifier(t, "llama-1").Dir, reward, "--profile", profile))
		if profile == "int4" {
			testutil.Contains(t, r.stderr, "cannot write its own calibration text", "--calibration FILE")
		}

		s := startServing(t, penstock(t, "serve", model, "--reward-model", reward))
		testutil.Contains(t, s.await(`msg="reward model"`), "profile="+profile)
		testutil.Contains(t, s.await("msg=ready"), "profile="+profile)
		s.want("GET", "/v1/models", "", http.StatusOK, `"`+profile+`"`)
		s.want("POST", "/v1/models/model:predict",
			`{"instances": [{"text": "The village"}], "parameters": {"best_of": 2, "max_output_tokens": 3}}`, http.StatusOK, `"reward"`)
	}
}

func TestQuantizeLeavesWhatItCannotImprove(t *testing.T) {
	parent, source := t.TempDir(), fixture.Copy(t, fixture.Tiny(t, "llama"))
	dest := filepath.Join(parent, "model")
	weights := func() []byte {
		data, err := os.ReadFile(filepath.Join(dest, "model.safetensors"))
		if err != nil {
			t.Fatal(err)
		}
		return data
	}
	mustRun(t, penstock(t, "quantize", source, dest, "--profile=int8"))
	first := weights()
	wantFailure(t, penstock(t, "quantize", source, dest, "--profile=fp8"), "--force")
	wantFailure(t, penstock(t, "quantize", dest, filepath.Join(parent, "twice"), "--profile=int4"), "already quantized")
	wantFailure(t, penstock(t, "generate", dest, "Hi", "--quantize=int4"), "already quantized")
	wantFailure(t, penstock(t, "quantize", source, dest, "--profile=int4", "--force", "--calibration", testutil.TempFile(t, "file", " \n")), "is empty")
	fixture.EditTensors(t, filepath.Join(source, "model.safetensors"), func(all map[string]fixture.Tensor) {
		copy(all["model.layers.1.mlp.down_proj.weight"].Data, fixture.NewTensor(kernels.F32, []float32{float32(math.NaN())}).Data)
	})
	wantFailure(t, penstock(t, "quantize", source, dest, "--profile=fp8", "--force"), "down_proj", "NaN")
	if entries, _ := os.ReadDir(parent); len(entries) != 1 || !bytes.Equal(weights(), first) {
		t.Errorf("the failures left %v, or changed the result", entries)
	}

	mustRun(t, penstock(t, "quantize", fixture.Tiny(t, "llama"), dest, "--profile=int4", "--force", "--calibration", fixture.Testdata(t, "prose.txt")))
	if bytes.Equal(weights(), first) {
		t.Error("--force replaced nothing")
	}
}

func TestQuantizeUsage(t *testing.T) {
	for want, args := range map[string][]string{
		"--profile":           nil,
		`but got "none"`:      {"--profile=none"},
		"only --profile int4": {"--profile=fp8", "--calibration=text"},
		"--no-calibration":    {"--profile=int4", "--calibration=text", "--no-calibration"},
	} {
		r := run(t, penstock(t, append([]string{"quantize", "from", "to"}, args...)...))
		if testutil.Contains(t, r.stderr, want); r.status != exitUsage {
			t.Errorf("%v exited with %d", args, r.status)
		}
	}
}

func numberAfter(t *testing.T, text, label string) float64 {
	t.Helper()
	match := regexp.MustCompile(label + `\s*([\d.]+)`).FindStringSubmatch(text)
	if match == nil {
		t.Fatalf("%q is missing from:\n%s", label, text)
	}
	number, _ := strconv.ParseFloat(match[1], 64)
	return number
}

func TestFP8Cache(t *testing.T) {
	model, sizes := fixture.Tiny(t, "qwen3"), map[string]float64{}
	for _, dtype := range []string{"auto", "fp8"} {
		command := penstock(t, "serve", model, "--kv-dtype", dtype)
		command.Env = append(command.Env, "PENSTOCK_CPU_ISA=portable") // whose pages have no scales
		sizes[dtype] = numberAfter(t, startServing(t, command).await("msg=ready"), "page_bytes=")
	}
	if sizes["auto"] != 2*sizes["fp8"] {
		t.Errorf("pages take %v bytes", sizes)
	}
	report := mustRun(t, penstock(t, "eval", model, "--kv-dtype=fp8", "--against", model, "--max-tokens=200", "--text", fixture.Testdata(t, "prose.txt")))
	if divergence := numberAfter(t, report.stdout, "KL divergence"); divergence == 0 || !(divergence <= 0.05) {
		t.Errorf("the FP8 cache has a KL divergence of %v", divergence)
	}
}
