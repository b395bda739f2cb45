package main

import (
	"math"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/penstock-llm/penstock/internal/testing/fixture"
	"github.com/penstock-llm/penstock/internal/testing/testutil"
	"github.com/penstock-llm/penstock/kernels"
)

// wantEveryCommandToRefuse gives a folder to each command that loads weights, and wants no advice on its tokenizer.
func wantEveryCommandToRefuse(t *testing.T, dir, rewardDir string, message ...string) {
	t.Helper()
	good, text := fixture.Tiny(t, "llama"), fixture.Testdata(t, "prose.txt")
	for _, args := range [][]string{
		{"serve", dir},
		{"serve", good, "--reward-model", rewardDir},
		{"generate", dir, "Hi"},
		{"quantize", dir, filepath.Join(t.TempDir(), "out"), "--profile=int8"},
		{"quantize", dir, filepath.Join(t.TempDir(), "out"), "--profile=int4"},
		{"eval", dir, "--text", text},
		{"eval", good, "--against", dir, "--text", text},
	} {
		r := run(t, penstock(t, args...))
		if r.status != exitFailure || strings.Contains(r.stderr, "tokenizer.json") {
			t.Errorf("%v exited with %d:\n%s", args, r.status, r.stderr)
		}
		testutil.Contains(t, r.stderr, message...)
	}
}

func withFile(t *testing.T, dir, name, content string) string {
	t.Helper()
	if err := os.WriteFile(filepath.Join(dir, name), []byte(content), 0o644); err != nil {
		t.Fatal(err)
	}
	return dir
}

func TestEveryCommandRefusesAnAdapter(t *testing.T) {
	adapted := func(dir string) string { return withFile(t, dir, "adapter_config.json", `{"peft_type": "LORA"}`) }
	for _, dir := range []string{adapted(fixture.Copy(t, fixture.Tiny(t, "llama"))), adapted(t.TempDir())} {
		wantEveryCommandToRefuse(t, dir, adapted(fixture.Classifier(t, "llama-1").Dir), "adapter", "merge_and_unload")
	}
}

func TestEveryCommandNamesTheArchitectureBeforeTheTokenizer(t *testing.T) {
	dir := withFile(t, t.TempDir(), "config.json", `{"model_type": "deberta-v2", "architectures": ["DebertaV2ForSequenceClassification"]}`)
	withFile(t, withFile(t, dir, "vocab.txt", "[PAD]\n"), "model.safetensors", "weights")
	wantEveryCommandToRefuse(t, dir, dir, `model_type is "deberta-v2"`)
}

func TestEveryCommandNamesAnInfiniteWeight(t *testing.T) {
	const name = "model.layers.1.self_attn.v_proj.weight"
	damaged := func(dir string) string {
		fixture.EditTensors(t, filepath.Join(dir, "model.safetensors"), func(all map[string]fixture.Tensor) {
			copy(all[name].Data[40:], fixture.NewTensor(kernels.F32, []float32{float32(math.Inf(1))}).Data)
		})
		return dir
	}
	wantEveryCommandToRefuse(t, damaged(fixture.Copy(t, fixture.Tiny(t, "llama"))), damaged(fixture.Classifier(t, "llama-1").Dir), name+" holds +Inf")
}
