package main

import (
	"encoding/json/v2"
	"fmt"
	"net/http"
	"os/exec"
	"strings"
	"testing"

	"github.com/penstock-llm/penstock/internal/testing/fixture"
	"github.com/penstock-llm/penstock/internal/testing/testutil"
)

const conversationRequest = `{"instances": [{"bot_name": "A", "chat_history": [{"sender": "user", "message": "Hi"}]}],
	"parameters": {"seed": 3, "details": true}}`

// bestOfThree is a submission for tiny models, with more keys of the test's choosing.
func bestOfThree(t *testing.T, more string) string {
	return testutil.TempFile(t, "file", fmt.Sprintf("\ufeffmodel: %s\r\nreward_max_input_tokens: 30\r\n"+
		"generation_params: {best_of: 3, max_output_tokens: 4, ignore_eos: true}\r\n"+
		"formatter: {memory_template: \"\"}\r\nreward_formatter: {bot_template: \"[{message}]\"}\r\n%s\r\n", fixture.Tiny(t, "llama"), more))

}

func TestServeASubmission(t *testing.T) {
	t.Parallel()
	file := bestOfThree(t, "name: main\naliases: [old]\nquantize: int8\nreward_quantize: int8\nreward_model: "+fixture.Classifier(t, "gpt2-1").Dir)
	s := startServing(t, penstock(t, "serve", "--submission", file))
	testutil.Contains(t, s.await(`msg="reward model"`), "model=gpt2", "profile=int8", "context=30")
	testutil.Contains(t, s.await("msg=ready"), "model=main", "profile=int8")

	replay := penstock(t, "generate", "--submission", file, "--request", testutil.TempFile(t, "file", "\ufeff"+conversationRequest))
	replayed := strings.TrimSuffix(mustRun(t, replay).stdout, "\n")
	testutil.Contains(t, replayed, `"model_input":"\n<START>\nYou: Hi\nA:"`, `"reward":`, `You: Hi\n[`)
	_, read := s.send("POST", "/v1/models/old:predict", conversationRequest)
	testutil.Equal(t, testutil.Repeatable(read()), testutil.Repeatable(replayed))
}

func TestFlagsOverrideTheSubmission(t *testing.T) {
	t.Parallel()
	file := bestOfThree(t, "name: main\nquantize: int8\nreward_url: http://127.0.0.1:0")
	reward := "--reward-model=" + fixture.Classifier(t, "llama-2").Dir
	byFlag, byVariable := penstock(t, "serve", scripted(t), "--submission", file, reward, "--name=flag", "--quantize=none"),
		penstock(t, "serve", scripted(t), reward, "--name=flag")
	byVariable.Env = append(byVariable.Env, "PENSTOCK_QUANTIZE=none", "PENSTOCK_SUBMISSION="+file)
	for _, command := range []*exec.Cmd{byFlag, byVariable} {
		s := startServing(t, command)
		testutil.Contains(t, s.await("msg=ready"), "model=flag", "profile=none")
		s.want("POST", "/v1/models/flag:predict", conversationRequest, http.StatusOK, `"text":"red fox runs"`, `"reward":`)
	}

	// A request overrides a flag in turn.
	replay := penstock(t, "generate", scripted(t), "--submission", file, "--best-of=1", "--max-tokens=1", "--stop=red", "--request=-")
	replay.Stdin = strings.NewReader(`{"instances": ["hi"], "parameters": {"stopping_words": []}}`)
	if got := mustRun(t, replay).stdout; !strings.HasPrefix(got, `{"predictions":["red"],"version":"`) {
		t.Errorf("got %q", got)
	}
}

func TestScoringThroughAnotherServer(t *testing.T) {
	t.Parallel()
	dir := fixture.Classifier(t, "gpt2-2").Dir
	scorer := startServing(t, penstock(t, "serve", dir))
	testutil.Contains(t, scorer.await("Try:"), "/v1/models/gpt2:predict")
	file, request := bestOfThree(t, ""), testutil.TempFile(t, "file", conversationRequest)
	replay := func(flag string) string {
		reply := mustRun(t, penstock(t, "generate", "--submission", file, "--request", request, flag)).stdout
		predictions, _, _ := strings.Cut(testutil.Repeatable(reply), `"version":`) // which covers the reward model's address
		return predictions
	}
	if remote, local := replay("--reward-url=http://"+scorer.http), replay("--reward-model="+dir); remote != local || !strings.Contains(local, "reward") {
		t.Errorf("the other server gave\n%s\nand this process\n%s", remote, local)
	}
}

func TestGenerateShowsOnlyTheBest(t *testing.T) {
	t.Parallel()
	flags := []string{"--submission", bestOfThree(t, ""), "--seed=1", "--reward-model", fixture.Classifier(t, "gpt2-1").Dir}
	replay := penstock(t, append([]string{"generate", "--request", testutil.TempFile(t, "file", `{"instances": ["The river"]}`)}, flags...)...)
	var reply struct {
		Predictions []string `json:"predictions"`
	}
	if err := json.Unmarshal([]byte(mustRun(t, replay).stdout), &reply); err != nil {
		t.Fatal(err)
	}
	got := mustRun(t, penstock(t, append([]string{"generate", fixture.Tiny(t, "llama"), "The river", "--raw"}, flags...)...)).stdout
	if got != reply.Predictions[0]+"\n" {
		t.Errorf("got %q, and predict gives %q", got, reply)
	}
}

func TestBadSubmissionsExplainThemselves(t *testing.T) {
	t.Parallel()
	llama, classifier := fixture.Tiny(t, "llama"), fixture.Classifier(t, "llama-1").Dir
	serve := func(keys string) []string {
		return []string{"serve", "--submission", testutil.TempFile(t, "file", "model: "+llama+"\n"+keys)}
	}
	for want, args := range map[string][]string{
		"names no model": {"serve", "--submission", testutil.TempFile(t, "file", "name: a")},
		"temprature":     serve("generation_params: {temprature: 1}"),
		"{persona}":      serve(`formatter: {memory_template: "{persona}"}`),
		`:2: quantize must be none, int8, fp8 or int4`: serve("quantize: int3"),
		"generation_params.top_p must be from 0 to 1":  serve("generation_params: {top_p: 2}"),
		"too small for the response_template":          serve("generation_params: {max_input_tokens: 1}"),
		"maximum context length is 64":                 serve("generation_params: {max_output_tokens: 64}"),
		"reward_max_input_tokens is 65":                serve("reward_max_input_tokens: 65\nreward_model: " + classifier),
		"the reward URL is not an HTTP URL":            serve("reward_url: localhost"),
		"--reward-model) is " + llama + ", which":      {"serve", llama, "--reward-model", llama},
		"the reward model: there is no folder":         {"serve", llama, "--reward-model=./nowhere"},
		"--reward-quantize: must be none":              {"serve", llama, "--reward-model", classifier, "--reward-quantize=int3"},
		"--reward-quantize needs --reward-model":       {"serve", llama, "--reward-quantize=int8"},
		"--reward-model and --reward-url":              {"serve", llama, "--reward-model=a", "--reward-url=b"},
		"get its scores with --request":                {"generate", classifier, "hi"},
		"predicts no text":                             {"eval", classifier, "--text", testutil.TempFile(t, "file", "Some text.")},
		"--best-of must be from 1 to 128":              {"generate", llama, "hi", "--best-of=0"},
		"leave the prompt out":                         {"generate", llama, "hi", "--request=a.json"},
		"cannot read the request":                      {"generate", llama, "--request=absent.json"},
		"parameters.bestof is not a known field":       {"generate", llama, "--request", testutil.TempFile(t, "file", `{"parameters": {"bestof": 2}}`)},
	} {
		if r := run(t, penstock(t, args...)); r.status == 0 || r.stdout != "" || !strings.Contains(r.stderr, want) || strings.Contains(r.stderr, "goroutine") {
			t.Errorf("%q: want a failure with %q, got %+v", args, want, r)
		}
	}
}
