package main

import (
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"

	"github.com/penstock-llm/penstock/internal/testing/fixture"
	"github.com/penstock-llm/penstock/internal/testing/testutil"
)

func TestGenerateObeysAVeto(t *testing.T) {
	t.Parallel()
	file := testutil.TempFile(t, "file", "fallback_reply: Pardon?\nrewards: [{min: 1e9, model: "+fixture.Classifier(t, "gpt2-1").Dir+"}]")
	for want, args := range map[string][]string{
		"Pardon?\n(every candidate was vetoed": {"hi", "--raw"},
		"Pardon?\n(every candidate":            {"hi", "--bot-name=A"},
		`"vetoed":true`:                        {"--request", testutil.TempFile(t, "file", conversationRequest)},
	} {
		r := mustRun(t, penstock(t, append([]string{"generate", scripted(t), "--submission", file}, args...)...))
		got := r.stdout + strings.TrimSpace(r.stderr)
		if !strings.Contains(got, want) || strings.Contains(got, "fox") {
			t.Errorf("%q gave %q", args, got)
		}
	}
}

func TestGenerateSaysWhyAVetoFailed(t *testing.T) {
	t.Parallel()
	down := httptest.NewServer(http.NotFoundHandler())
	t.Cleanup(down.Close)
	file := testutil.TempFile(t, "file", `rewards: [{name: safety, min: 0.5, url: "`+down.URL+`"}]`)
	for _, args := range [][]string{{"hi", "--raw"}, {"hi", "--bot-name=A"}, {"--request", testutil.TempFile(t, "file", conversationRequest)}} {
		r := mustRun(t, penstock(t, append([]string{"generate", scripted(t), "--submission", file}, args...)...))
		testutil.Contains(t, r.stderr, `the scorer "safety"`, "answered 404")
	}
}
