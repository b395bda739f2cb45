package main

import (
	"encoding/json/v2"
	"fmt"
	"net/http"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/penstock-llm/penstock/internal/testing/fixture"
	"github.com/penstock-llm/penstock/internal/testing/testutil"
)

func TestEveryReplyAndLogLineHasTheVersion(t *testing.T) {
	t.Parallel()
	s := startServing(t, penstock(t, "serve", fixture.Scripted(t, fixture.Script{Pieces: []string{"hi"}}), "--name=m"))
	s.await("Try:")
	_, body := s.send(http.MethodGet, "/v1/models/m", "")
	var card struct {
		Version string `json:"version"`
	}
	if err := json.Unmarshal([]byte(body()), &card); err != nil || len(card.Version) != 12 {
		t.Fatalf("got %+v, %v", card, err)
	}
	own, openAI := fmt.Sprintf(`"version":%q`, card.Version), fmt.Sprintf(`"system_fingerprint":%q`, card.Version)
	s.want(http.MethodPost, "/v1/models/m:predict", `{"instances": ["a"]}`, http.StatusOK, own)
	testutil.Contains(t, s.await("route=predict"), "version="+card.Version)
	s.want(http.MethodGet, "/v2/models/m", "", http.StatusOK, own)
	s.want(http.MethodPost, "/v1/completions", `{"prompt": "a"}`, http.StatusOK, openAI)
	s.want(http.MethodPost, "/v1/chat/completions", `{"messages": [{"role": "user", "content": "a"}], "stream": true}`, http.StatusOK, openAI)
}

func TestTheVersionFollowsWhatChangesAReply(t *testing.T) {
	t.Parallel()
	model, reward := fixture.Tiny(t, "llama"), fixture.Classifier(t, "llama-2").Dir
	request := testutil.TempFile(t, "file", `{"instances": ["a"], "parameters": {"max_output_tokens": 1}}`)
	versionOf := func(args ...string) string {
		stdout := mustRun(t, penstock(t, slices.Concat([]string{"generate", "--request", request}, args)...)).stdout
		_, version, _ := strings.Cut(testutil.Repeatable(stdout), `"version":`)
		return version
	}
	with := func(settings string) string { return "--submission=" + testutil.TempFile(t, "file", settings) }
	retrained, sampled, brief := fixture.Copy(t, model), fixture.Copy(t, model), fixture.Copy(t, model)
	fixture.EditTensors(t, filepath.Join(retrained, "model.safetensors"), func(tensors map[string]fixture.Tensor) { tensors["model.norm.weight"].Data[0] ^= 1 })
	fixture.EditJSON(t, filepath.Join(sampled, "generation_config.json"), func(config map[string]any) { config["top_k"] = 3 })
	fixture.EditJSON(t, filepath.Join(brief, "generation_config.json"), func(config map[string]any) { config["max_new_tokens"] = 3 })

	original := versionOf(model)
	if got := versionOf(fixture.Copy(t, model), "--quantize=none", "--threads=2", with("name: other\ndeploy: {gpus: 2}")); got != original {
		t.Errorf("a copy under another name has %s, not %s", got, original)
	}
	quantized := func(dir string) string { return versionOf(model, "--reward-model", dir, "--reward-quantize=int8") }
	testutil.Equal(t, quantized(fixture.Copy(t, reward)), quantized(reward), "with a copy of a reward model that is quantized at loading")
	seen := map[string][]string{original: {model}}
	for _, args := range [][]string{
		{retrained}, {sampled}, {sampled, "--generation-config=none"}, {model, "--quantize=int8"}, {model, "--kv-dtype=fp8"},
		{brief}, {brief, "--generation-config=none"},
		{model, with("generation_params: {temperature: 0.5}")}, {model, with("formatter: {response_template: '{bot_name} says:'}")},
		{model, "--reward-model", reward}, {model, "--reward-model", fixture.Classifier(t, "llama-1").Dir},
		{model, "--reward-model", reward, "--reward-label=0"}, {model, "--reward-model", reward, "--reward-quantize=int8"},
		{model, "--reward-model", reward, "--reward-quantize=int4"},
		{model, "--reward-model", reward, with("reward_formatter: {bot_template: 'A: {message}'}")},
	} {
		version := versionOf(args...)
		if other, taken := seen[version]; taken {
			t.Errorf("%q and %q both have %s", args, other, version)
		}
		seen[version] = args
	}
}
