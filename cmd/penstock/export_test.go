package main

import (
	"os"
	"path/filepath"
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
		"rewards: [{model: org/all}, {model: org/alone, input: reply}, {model: org/cross, input: pair}, {model: org/short, max_input_tokens: 1}]")}

	r := mustRun(t, penstock(t, append(export, "--reward=all")...))
	testutil.Equal(t, r.stdout, `{"prompt":"<s><|user|>Hi<|end|><|end|><|assistant|>","chosen":"Olá<|end|>","rejected":"Olé<|end|>"}`+"\n")
	testutil.Contains(t, r.stderr, "spells a special token: 1\n")
	testutil.Equal(t, mustRun(t, penstock(t, append(export, "--reward=alone")...)).stdout, `{"prompt":"","chosen":"Olá","rejected":"Olé"}`+"\n")

	wantFailure(t, penstock(t, export...), "--reward must be one of", "all, alone, cross, short")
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
