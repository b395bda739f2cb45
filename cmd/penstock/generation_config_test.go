package main

import (
	"net/http"
	"os"
	"path/filepath"
	"testing"

	"github.com/penstock-llm/penstock/internal/testing/fixture"
	"github.com/penstock-llm/penstock/internal/testing/testutil"
)

func withGenerationConfig(t *testing.T, model, settings string) string {
	t.Helper()
	dir := fixture.Copy(t, model)
	if err := os.WriteFile(filepath.Join(dir, "generation_config.json"), []byte(settings), 0o600); err != nil {
		t.Fatal(err)
	}
	return dir
}

func TestGenerationConfigGivesDefaults(t *testing.T) {
	plain := fixture.Tiny(t, "llama")
	dir := withGenerationConfig(t, plain, `{"top_k": 1, "temperature": 0.6}`)
	reply := func(model string, flags ...string) string {
		return mustRun(t, penstock(t, append([]string{"generate", model, "The river", "--max-tokens=12", "--seed=1"}, flags...)...)).stdout
	}
	greedy, warm, hot := reply(plain, "--temperature=0"), reply(plain, "--temperature=0.6"), reply(plain)
	if greedy == warm || warm == hot {
		t.Fatalf("the settings make no difference: %q, %q and %q", greedy, warm, hot)
	}
	for flag, want := range map[string]string{
		"--generation-config=auto": greedy, "--generation-config=none": hot, "--top-k=0": warm,
		"--submission=" + testutil.TempFile(t, "file", "generation_params: {top_k: 0}"): warm,
	} {
		if got := reply(dir, flag); got != want {
			t.Errorf("%s: got %q, want %q", flag, got, want)
		}
	}
}

func TestAFoldersOutputLimitRefusesNoPrompt(t *testing.T) {
	for settings, want := range map[string]string{
		`{"max_new_tokens": 2}`: `"text":"red fo"`, `{"max_new_tokens": 2048}`: `"text":"red fox runs"`, `{"stop_strings": ["fox"]}`: `"text":"red "`,
	} {
		s := startServing(t, penstock(t, "serve", withGenerationConfig(t, scripted(t), settings)))
		s.await("msg=ready")
		s.want(http.MethodPost, "/v1/completions", `{"prompt": "a"}`, http.StatusOK, want)
		s.want(http.MethodPost, "/v1/completions", `{"prompt": "a", "max_tokens": 9, "ignore_eos": true, "min_tokens": 9}`, http.StatusOK, `"completion_tokens":9`)
	}
}

func TestASettingThatWeLackIsRefused(t *testing.T) {
	dir := withGenerationConfig(t, scripted(t), `{"no_repeat_ngram_size": 3}`)
	wantFailure(t, penstock(t, "generate", dir, "hi"), "generation_config.json: no_repeat_ngram_size is not supported", "--generation-config none")
	testutil.Contains(t, mustRun(t, penstock(t, "generate", dir, "hi", "--generation-config=none")).stdout, "red fox runs")

	judge := withGenerationConfig(t, fixture.Classifier(t, "llama-1").Dir, `{"num_beams": 4}`)
	testutil.Contains(t, mustRun(t, penstock(t, "generate", judge, "--request", testutil.TempFile(t, "file", `{"instances": ["a"]}`))).stdout, "predictions")
}
