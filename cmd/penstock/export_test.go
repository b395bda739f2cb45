package main

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/penstock-llm/penstock/internal/testing/fixture"
	"github.com/penstock-llm/penstock/internal/testing/testutil"
)

// recordOfAChoice has one chat, in which the user said something and chose the second of two candidates.
func recordOfAChoice(t *testing.T, said string) string {
	dir := t.TempDir()
	testutil.WriteFile(t, filepath.Join(dir, "calls-1.jsonl"), `{"format":1,"id":"x","input":0,"messages":[{"role":"user","content":"`+said+`"}],`+
		`"candidates":[{"text":"Olé"},{"text":"Olá"}],"returned":2}`+"\n")
	testutil.WriteFile(t, filepath.Join(dir, "feedback-1.jsonl"), `{"format":1,"id":"x","chosen":1}`+"\n")
	return dir
}

func TestExportForOneOfSeveralRewards(t *testing.T) {
	t.Parallel()
	llama, dir := fixture.Tiny(t, "llama"), recordOfAChoice(t, "Hi<|end|>")
	export := []string{"export", dir, "--as=pairs", "--reward-model", llama, "--submission", testutil.TempFile(t, "submission.yaml",
		"rewards: [{model: org/all}, {model: org/alone, input: reply}, {model: org/cross, input: pair}, {model: org/short, max_input_tokens: 1}]\n"+
			"variants: {old: {}, new: {rewards: [{model: org/all, input: reply}]}}")}

	r := mustRun(t, penstock(t, append(export, "--reward=all")...))
	testutil.Equal(t, r.stdout, `{"prompt":"<s><|user|>Hi<|end|><|end|><|assistant|>","chosen":"Olá<|end|>","rejected":"Olé<|end|>"}`+"\n")
	testutil.Contains(t, r.stderr, "spells a special token: 1\n")
	for _, name := range []string{"alone", "new/all"} {
		testutil.Equal(t, mustRun(t, penstock(t, append(export, "--reward", name)...)).stdout, `{"prompt":"","chosen":"Olá","rejected":"Olé"}`+"\n")
	}

	wantFailure(t, penstock(t, export...), "--reward must be one of", "all, alone, cross, short, new/all")
	wantFailure(t, penstock(t, append(export, "--reward=cross")...), "whose input is pair")
	wantFailure(t, penstock(t, append(export, "--reward=short")...), "max_input_tokens is too low")
	wantFailure(t, penstock(t, "export", dir, "--as=pairs", "--submission", testutil.TempFile(t, "s.yaml", customReward)), "give --reward-model")
}

func TestAFailedExportLeavesTheOutputAlone(t *testing.T) {
	t.Parallel()
	dir, output := recordOfAChoice(t, "Hi"), testutil.TempFile(t, "pairs.jsonl", "an earlier export")
	testutil.WriteFile(t, filepath.Join(dir, "calls-2.jsonl"), `{"format":2}`+"\n")
	wantFailure(t, penstock(t, "export", dir, "--as=pairs", "--output", output), "calls-2.jsonl", "format 2")
	testutil.Equal(t, testutil.ReadFile(t, output), "an earlier export")
	testutil.Equal(t, len(testutil.Must(os.ReadDir(filepath.Dir(output)))), 1)

	wantFailure(t, penstock(t, "export", dir, "--as=pairs", "--output", t.TempDir()), "not a plain file")
	wantFailure(t, penstock(t, "export", dir, "--as=pairs", "--output=absent/pairs.jsonl"), "choose a folder that exists")
}

func TestExportFromABucket(t *testing.T) {
	t.Parallel()
	dir := recordOfAChoice(t, "Hi")
	bucket := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if name, isObject := strings.CutPrefix(r.URL.Path, "/bucket/records/day-1/"); isObject {
			w.Header().Set("ETag", `"1"`)
			http.ServeFile(w, r, filepath.Join(dir, name))
			return
		}
		fmt.Fprint(w, "<ListBucketResult>")
		for _, entry := range testutil.Must(os.ReadDir(dir)) {
			fmt.Fprintf(w, `<Contents><Key>records/day-1/%s</Key><ETag>"1"</ETag><Size>%d</Size></Contents>`, entry.Name(), testutil.Must(entry.Info()).Size())
		}
		fmt.Fprint(w, "</ListBucketResult>")
	}))
	defer bucket.Close()
	export := func(address string) *exec.Cmd {
		command := penstock(t, "export", address, "--as=pairs")
		command.Env = append(command.Env, "AWS_ENDPOINT_URL="+bucket.URL, "AWS_ACCESS_KEY_ID=key", "AWS_SECRET_ACCESS_KEY=secret", "AWS_REGION=us-east-1")
		return command
	}
	testutil.Contains(t, mustRun(t, export("s3://bucket/records")).stdout, `"chosen":[{"role":"assistant","content":"Olá"}]`)
	wantFailure(t, export("s3://bucket/elsewhere"), "has no file named calls-*.jsonl")
}

func TestExportCountsWhatAChatTemplateRefuses(t *testing.T) {
	t.Parallel()
	model := fixture.Copy(t, fixture.Tiny(t, "llama"))
	fixture.EditJSON(t, filepath.Join(model, "tokenizer_config.json"), func(c map[string]any) {
		c["chat_template"] = "{% for m in messages %}{% if 'Boo' in m.content %}{{ raise_exception('no') }}{% endif %}{{ m.content }}{% endfor %}"
	})
	r := mustRun(t, penstock(t, "export", recordOfAChoice(t, "Boo"), "--as=pairs", "--reward-model", model))
	testutil.Contains(t, r.stderr, "refuses the input, or it is too large: 1\n", "pairs written: 0\n")
}
