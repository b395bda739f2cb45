package main

import (
	"bytes"
	"encoding/json/v2"
	"math"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/penstock-llm/penstock/internal/testing/fixture"
	"github.com/penstock-llm/penstock/internal/testing/testutil"
)

func storedWeights(t *testing.T, dir string) []byte {
	t.Helper()
	data, err := os.ReadFile(filepath.Join(dir, "model.safetensors"))
	if err != nil {
		t.Fatal(err)
	}
	return data
}

func TestEveryCommandRefusesZeroedWeights(t *testing.T) {
	generator, reward, whole := t.TempDir(), t.TempDir(), fixture.Tiny(t, "llama")
	for dest, source := range map[string]string{generator: whole, reward: fixture.Classifier(t, "llama-1").Dir} {
		mustRun(t, penstock(t, "quantize", source, dest, "--profile=int8"))
		data := storedWeights(t, dest)
		clear(data[len(data)-100:])
		if err := os.WriteFile(filepath.Join(dest, "model.safetensors"), data, 0o666); err != nil {
			t.Fatal(err)
		}
	}
	text := testutil.TempFile(t, "file", "Some words.")
	for _, args := range [][]string{
		{"serve", generator},
		{"serve", whole, "--reward-model", reward},
		{"generate", generator, "Hi"},
		{"eval", generator, "--text", text},
		{"eval", whole, "--against", generator, "--text", text},
		{"quantize", generator, "out", "--profile=int4"},
		{"download", generator},
	} {
		wantFailure(t, penstock(t, args...), "model.safetensors does not match its checksum")
	}
}

func TestQuantizeSparesAFineTuneAndKeepsItPrivate(t *testing.T) {
	fineTune, dest := fixture.Copy(t, fixture.Tiny(t, "llama")), filepath.Join(t.TempDir(), "out")
	before := storedWeights(t, fineTune)
	for _, force := range []string{"--force=false", "--force"} {
		r := run(t, penstock(t, "quantize", fixture.Tiny(t, "qwen3"), fineTune, "--profile=int8", force))
		if r.status != exitFailure || strings.Contains(r.stderr, "--force") || !bytes.Equal(storedWeights(t, fineTune), before) {
			t.Errorf("%s exited with %d: %s", force, r.status, r.stderr)
		}
	}
	if err := os.Chmod(filepath.Join(fineTune, "model.safetensors"), 0o600); err != nil {
		t.Fatal(err)
	}
	mustRun(t, penstock(t, "quantize", fineTune, dest, "--profile=int8"))
	for _, name := range []string{".", "model.safetensors", "config.json", "penstock.json"} {
		if info, err := os.Stat(filepath.Join(dest, name)); err != nil || info.Mode()&0o077 != 0 {
			t.Errorf("%s is open to others (%v)", name, err)
		}
	}
}

func TestEvalJSONScoresEachDocumentAfresh(t *testing.T) {
	type figures struct {
		Tokens     float64            `json:"tokens"`
		Window     int                `json:"window"`
		Perplexity float64            `json:"perplexity"`
		Reference  map[string]float64 `json:"reference"`
	}
	model := fixture.Tiny(t, "llama")
	eval := func(text string, args ...string) (f figures) {
		r := mustRun(t, penstock(t, append([]string{"eval", model, "--json", "--text", testutil.TempFile(t, "file", text)}, args...)...))
		if err := json.Unmarshal([]byte(r.stdout), &f, json.RejectUnknownMembers(true)); err != nil {
			t.Fatalf("%v in %s", err, r.stdout)
		}
		return f
	}
	a, b := eval("The village lies below."), eval("Water runs.")
	both := eval(`{"text": "The village lies below."}`+"\n"+`{"text": "Water runs."}`, "--against", model)
	want := math.Exp((a.Tokens*math.Log(a.Perplexity) + b.Tokens*math.Log(b.Perplexity)) / (a.Tokens + b.Tokens))
	if both.Tokens != a.Tokens+b.Tokens || both.Window != 64 || !(math.Abs(both.Perplexity/want-1) < 1e-9) {
		t.Errorf("got %+v, want a perplexity of %v", both, want)
	}
	if r := both.Reference; a.Reference != nil || len(r) != 3 || r["perplexity"] != both.Perplexity || r["kl_divergence"] != 0 || r["top_token_agreement"] != 1 {
		t.Errorf("against itself it has %v", r)
	}
}

func TestConversationsCalibrateAsTheirText(t *testing.T) {
	model := fixture.Copy(t, fixture.Tiny(t, "qwen3"))
	template := "{% for m in messages %}{{ m.role }}: {{ m.content }};{% endfor %}"
	if err := os.WriteFile(filepath.Join(model, "chat_template.jinja"), []byte(template), 0o666); err != nil {
		t.Fatal(err)
	}
	calibrate := func(text string) []byte {
		dest := t.TempDir()
		mustRun(t, penstock(t, "quantize", model, dest, "--profile=int4", "--calibration", testutil.TempFile(t, "file", text)))
		return storedWeights(t, dest)
	}
	got := calibrate(`{"messages": [{"role": "user", "content": "Hi"}, {"role": "assistant", "content": "Hello"}]}`)
	if !bytes.Equal(got, calibrate("user: Hi;assistant: Hello;")) || bytes.Equal(got, calibrate("Other words.")) {
		t.Error("the conversation did not calibrate as the text that its template writes")
	}
}

func TestEveryCommandReadsJSONAsPythonWritesIt(t *testing.T) {
	model, dest := fixture.Copy(t, fixture.Tiny(t, "llama")), t.TempDir()
	for _, name := range []string{"config.json", "generation_config.json", "tokenizer_config.json"} {
		path := filepath.Join(model, name)
		text, err := os.ReadFile(path)
		text = bytes.Replace(text, []byte("{"), []byte(`{"_name_or_path": "/home/ren\udce9", "limit": Infinity,`), 1)
		if err != nil || os.WriteFile(path, text, 0o666) != nil {
			t.Fatal("cannot edit", name)
		}
	}
	mustRun(t, penstock(t, "quantize", model, dest, "--profile=int8"))
	reply := func(args ...string) string {
		return mustRun(t, penstock(t, append([]string{"generate", "--temperature=0", "--max-tokens=4"}, args...)...)).stdout
	}
	if want := reply(fixture.Tiny(t, "llama"), "Hi"); reply(model, "Hi") != want || reply(dest, "Hi") == "" {
		t.Errorf("the reply is not %q", want)
	}
}
