package main

import (
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/penstock-llm/penstock/bench"
	"github.com/penstock-llm/penstock/internal/testing/fixture"
	"github.com/penstock-llm/penstock/internal/testing/testutil"
)

// profile runs the command for its summary.
func profile(t *testing.T, args ...string) (summary bench.Summary) {
	t.Helper()
	path := filepath.Join(t.TempDir(), "summary.json")
	mustRun(t, penstock(t, append([]string{"profile", "--summary", path}, args...)...))
	fixture.ReadJSON(t, path, &summary)
	return summary
}

func TestCheckAndProfileOnEveryRoute(t *testing.T) {
	t.Parallel()
	flags, _ := certificateFlags(t)
	model := fixture.Scripted(t, fixture.Script{Pieces: []string{"one", " two", "!\n", "three"}, Context: 1024})
	submission := testutil.TempFile(t, "file", `generation_params: {stopping_words: ["\n"], max_input_tokens: 30, best_of: 2}`)
	s := startServing(t, penstock(t, append([]string{"serve", model, "--name=org/tiny", "--api-key=sesame", "--submission", submission}, flags...)...))
	s.await("Try:")
	go func() { // a full pipe would block the server
		for more := true; more; more = s.log.Scan() {
			continue
		}
	}()
	trust, chats := "--tls-ca="+flags[1], testutil.TempFile(t, "file", `{"bot_name": "Ada", "chat_history": [{"sender": "user", "message": "Hi"}]}`)
	for route, url := range map[string]string{
		"predict": "https://" + s.http + "/v1/models/org/tiny:predict", "openai": "https://" + s.http + "/v1", "grpc": "grpcs://" + s.grpc,
	} {
		t.Run(route, func(t *testing.T) {
			t.Parallel()
			testutil.Contains(t, mustRun(t, penstock(t, "check", url, trust, "--api-key=sesame")).stdout, "5 of 5 requests succeeded", "p5 ", "p99", "mean")
			wantFailure(t, penstock(t, "check", url, trust, "--api-key=barley"), "UNAUTHENTICATED")
			wantFailure(t, penstock(t, "check", url, "--api-key=sesame"), "certificate")

			run := func(args ...string) bench.Level {
				summary := profile(t, slices.Concat([]string{url, trust, "--api-key=sesame", "--output-tokens=6", "--samples=6"}, args)...)
				if l := summary.Levels[0]; summary.Route != route || l.Errors != 0 || l.Samples != 6 {
					t.Errorf("%v gave %+v", args, summary)
				}
				return summary.Levels[0]
			}
			if l := run("--input-tokens=40", "--rate=500"); l.InputTokens != 240 || l.CachedTokens != 0 || l.OutputTokens < 36 || l.Rate != 500 {
				t.Errorf("chat7 gave %+v", l)
			}
			if l := run("--workload=turns", "--input-tokens=800", "--concurrency=1"); 2*l.CachedTokens < l.InputTokens {
				t.Errorf("turns gave %+v", l)
			}
			run("--conversations", chats, "--think-time=1ms", "--input-tokens=100", "--concurrency=2")
			if route == "predict" {
				return
			}
			if l := run("--workload=flood", "--concurrency=3"); l.OutputTokens != 36 || l.Streaming == nil || l.FirstTokenMean > l.Mean {
				t.Errorf("flood gave %+v", l)
			}
		})
	}
}

func TestProfileARewardModel(t *testing.T) {
	t.Parallel()
	s := startServing(t, penstock(t, "serve", fixture.Classifier(t, "llama-1").Dir))
	s.await("Try:")
	for _, url := range []string{"http://" + s.http, "grpc://" + s.grpc} {
		mustRun(t, penstock(t, "check", url))
		summary := profile(t, url, "--workload=reward", "--input-tokens=20", "--samples=3", "--auto", "--latency-target=1ns")
		if l := summary.Levels; len(l) != 1 || l[0].Errors != 0 || l[0].InputTokens != 60 || summary.ThroughputAtTarget != nil {
			t.Errorf("%s gave %+v", url, summary)
		}
	}
}

func TestProfileRankedTurns(t *testing.T) {
	t.Parallel()
	model := fixture.Scripted(t, fixture.Script{Pieces: []string{"one", " two", "!\n", "three"}, Context: 1024})
	ranking := startServing(t, penstock(t, "serve", model, "--reward-model", fixture.Classifier(t, "llama-1").Dir))
	plain := startServing(t, penstock(t, "serve", model))
	ranking.await("Try:")
	plain.await("Try:")
	flags := []string{"--workload=ranked-turns", "--ongoing", "--input-tokens=200", "--output-tokens=4", "--concurrency=2", "--samples=4"}
	for _, target := range [][]string{{"http://" + ranking.http}, {"grpc://" + ranking.grpc, "--stream"}} {
		summary := profile(t, slices.Concat(target, flags)...)
		if l := summary.Levels[0]; l.Errors != 0 || l.OutputTokens != 4*4 || l.CachedTokens == 0 || !summary.Workload.Ranked || !summary.Workload.Ongoing {
			t.Errorf("%v gave %+v", target, summary)
		}
	}
	wantFailure(t, penstock(t, append([]string{"profile", "http://" + plain.http}, flags...)...), "does not rank", "--reward-model")
}

func TestInterruptedProfileKeepsItsResults(t *testing.T) {
	t.Parallel()
	var calls atomic.Int64
	stalled := make(chan struct{})
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if _, _ = io.Copy(io.Discard, r.Body); calls.Add(1) == 6 {
			close(stalled)
			<-r.Context().Done()
		}
		fmt.Fprint(w, `{"predictions": [{"score": 1}]}`)
	}))
	t.Cleanup(server.Close)
	dir := t.TempDir()
	stored, page, chart := filepath.Join(dir, "first.json"), filepath.Join(dir, "page.html"), filepath.Join(dir, "chart.svg")
	command := penstock(t, "profile", server.URL+"/predict", "--concurrency=2,1", "--samples=3", "--summary", stored, "--report", page)
	var stderr strings.Builder
	command.Stderr = &stderr
	if err := command.Start(); err != nil {
		t.Fatal(err)
	}
	<-stalled
	_ = command.Process.Signal(os.Interrupt)
	_ = command.Wait()
	summary, err := bench.ReadSummary(stored)
	if command.ProcessState.ExitCode() != exitFailure || err != nil || len(summary.Levels) != 1 || summary.Interrupted == nil || summary.Interrupted.Samples != 2 {
		t.Fatalf("got %+v, %v, after:\n%s", summary, err, &stderr)
	}

	mustRun(t, penstock(t, "profile", "--overlay", stored, "--report", chart))
	profile(t, server.URL+"/predict", "--concurrency=1", "--samples=1", "--label=second", "--overlay", stored, "--report", page)
	for path, want := range map[string][]string{chart: {"<svg", ">first<"}, page: {"<table", ">first<", ">second<"}} {
		data, _ := os.ReadFile(path)
		testutil.Contains(t, string(data), want...)
	}
	wantFailure(t, penstock(t, "profile", server.URL, "--conversations", stored, "--summary", stored), "would be overwritten")
	wantFailure(t, penstock(t, "profile", server.URL, "--report", filepath.Join(dir, "absent", "page.html")), "cannot write the report")
	if calls.Load() != 7 {
		t.Errorf("a run with a bad path sent requests: %d in all", calls.Load())
	}
}
