package main

import (
	"os"
	"strings"
	"testing"

	"github.com/penstock-llm/penstock/internal/testing/fixture"
	"github.com/penstock-llm/penstock/internal/testing/testutil"
)

func countingVariants(t *testing.T) []string {
	return []string{fixture.Scripted(t, fixture.Script{Pieces: []string{"one", " two", " three", " four"}, Context: 1024}), "--submission", testutil.TempFile(t, "s.yaml", `
variants:
  brief: {share: 2, generation_params: {max_output_tokens: 1}}
  usual: {share: 3, generation_params: {max_output_tokens: 2}}
  vetoed: {share: 0, rewards: [{min: 1e9, model: `+fixture.Classifier(t, "gpt2-1").Dir+`}]}`)}
}

func TestGeneratePicksAVariant(t *testing.T) {
	t.Parallel()
	command := append([]string{"generate"}, countingVariants(t)...)
	request := testutil.TempFile(t, "file", `{"instances": ["a"], "parameters": {"variant": "brief"}}`)
	for flags, want := range map[string]string{
		"hi --raw":                                "one two\nThis is the variant usual.",
		"hi --bot-name=A --variant=brief":         "one\n",
		"hi --raw --variant=brief --max-tokens=3": "one two three\n",
		"hi --raw --variant=vetoed":               "\n\n(every candidate was vetoed",
		"--request=" + request:                    `{"predictions":["one"]`,
	} {
		if r := mustRun(t, penstock(t, append(command, strings.Fields(flags)...)...)); !strings.HasPrefix(r.stdout+r.stderr, want) {
			t.Errorf("%s gave %q and %q", flags, r.stdout, r.stderr)
		}
	}
	refusal, _ := penstock(t, append(command, "hi", "--variant=nope")...).CombinedOutput()
	testutil.Contains(t, string(refusal), `must be one of ["brief" "usual" "vetoed"]`)
}

func TestClientsMeasureAServerWithVariants(t *testing.T) {
	t.Parallel()
	serve := func(args ...string) *serving {
		s := startServing(t, penstock(t, append([]string{"serve"}, args...)...))
		s.await("Try:")
		return s
	}
	model, judge := serve(countingVariants(t)...), serve(fixture.Classifier(t, "llama-1").Dir)
	chats := testutil.TempFile(t, "file", strings.Repeat(`{"bot_name": "Ada", "chat_history": [{"sender": "user", "message": "Hi"}]}`+"\n", 12))
	folder := t.TempDir()
	report := mustRun(t, penstock(t, "score", "http://"+model.http, "--versus=grpc://"+model.grpc, "--judge=http://"+judge.http,
		"--threshold=0", "--conversations", chats, "--results", folder, "--json")).stdout
	results := string(testutil.Must(os.ReadFile(folder + "/" + testutil.Must(os.ReadDir(folder))[0].Name())))
	testutil.Contains(t, results, `"reply":"one"`, `"reply":"one two"`)
	testutil.Contains(t, strings.Join(strings.Fields(report), ""), `"ties":12`) // each conversation met the same variant twice

	mustRun(t, penstock(t, "check", "http://"+model.http))
	refusal, _ := penstock(t, "profile", "http://"+model.http, "--workload=ranked-turns").CombinedOutput()
	testutil.Contains(t, string(refusal), `for the variant "brief"`, "does not rank")
}
