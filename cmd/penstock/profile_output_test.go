package main

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/penstock-llm/penstock/internal/testing/fixture"
	"github.com/penstock-llm/penstock/internal/testing/testutil"
)

// serveReady drains the log, since a full pipe would block the server.
func serveReady(t *testing.T, args ...string) *serving {
	t.Helper()
	s := startServing(t, penstock(t, append([]string{"serve"}, args...)...))
	s.await("Try:")
	go func() {
		for more := true; more; more = s.log.Scan() {
			continue
		}
	}()
	return s
}

func contentOf(t *testing.T, path string) string {
	t.Helper()
	data, err := os.ReadFile(path)
	if err != nil {
		t.Fatal(err)
	}
	return string(data)
}

func saveAs(t *testing.T, path, content string) string {
	t.Helper()
	if os.MkdirAll(filepath.Dir(path), 0o777) != nil || os.WriteFile(path, []byte(content), 0o666) != nil {
		t.Fatal("cannot write", path)
	}
	return path
}

// answering gives the predict URL of a server that fails once it has answered that many requests.
func answering(t *testing.T, requests int64) string {
	var calls atomic.Int64
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		if calls.Add(1) > requests {
			w.WriteHeader(http.StatusBadGateway)
		}
		fmt.Fprint(w, `{"predictions": [{"score": 1}]}`)
	}))
	t.Cleanup(server.Close)
	return server.URL + "/predict"
}

func TestOverlaysAreDrawnAtTheTarget(t *testing.T) {
	t.Parallel()
	const levels = `"latency_target": 3.7, "latencies": [{"batch_size": 1, "throughput": 0.8, "latency_mean": 1.2}, {"batch_size": 15, "throughput": 2.8, "latency_mean": 5.3}]}`
	dir := t.TempDir()
	page := filepath.Join(dir, "r.html")
	first := saveAs(t, filepath.Join(dir, "v1", "summary.json"), `{"workload": {"input_tokens": 9, "output_tokens": 5, "best_of": 1}, `+levels)
	second := saveAs(t, filepath.Join(dir, "v2", "summary.json"), `{"workload": {"input_tokens": 9, "output_tokens": 5, "best_of": 7}, `+levels)
	for flag, want := range map[string]string{
		"--warmup=0":             "<strong>2.58</strong> requests/s\n<p>at a mean latency of 3.7 s", // (1 + 14 × 2.5/4.1) / 3.7
		"--latency-target=3.25s": "<strong>2.46</strong> requests/s\n<p>at a mean latency of 3.25 s",
		"--latency-target=20ms":  "every level missed the target of 0.02 s",
	} {
		stdout := mustRun(t, penstock(t, "profile", "--overlay", first+","+second, flag, "--report", page)).stdout
		testutil.Contains(t, stdout, "v1/summary: ", "v2/summary: ", "warning: The workloads differ")
		testutil.Contains(t, contentOf(t, page), want, ">v1/summary<", ">v2/summary<", "The workloads differ")
	}
}

func TestProfileSaysWhetherTheTargetWasMet(t *testing.T) {
	t.Parallel()
	for target, want := range map[string]string{"1ns": "every level missed the target", "1h": "every level met the target"} {
		testutil.Contains(t, mustRun(t, penstock(t, "profile", answering(t, 13), "--samples=1", "--latency-target", target)).stdout, want)
	}
}

func TestAFailedProfileKeepsEarlierResults(t *testing.T) {
	t.Parallel()
	dir := t.TempDir()
	at := func(name string) string { return filepath.Join(dir, name) }
	flags := []string{"profile", "--concurrency=1,2", "--samples=2", "--summary", at("s.json"), "--report", at("r.html"), "--report", at("r.svg")}
	state := func() (files int, content string) {
		entries, _ := os.ReadDir(dir)
		return len(entries), contentOf(t, at("s.json")) + contentOf(t, at("r.html")) + contentOf(t, at("r.svg"))
	}
	mustRun(t, penstock(t, append(flags, answering(t, 4))...))
	_, earlier := state()
	for _, run := range []struct {
		answers int64
		files   int
		message string
	}{{0, 3, "s.json still has the earlier summary"}, {2, 6, "this run's is in " + at("s.partial.json")}} {
		wantFailure(t, penstock(t, append(flags, answering(t, run.answers))...), "every request failed", run.message)
		if files, content := state(); files != run.files || content != earlier {
			t.Errorf("%+v left %d files, and %s", run, files, content)
		}
	}
	testutil.Contains(t, contentOf(t, at("s.partial.json")), "latency_mean", "HTTP 502")
	mustRun(t, penstock(t, append(flags, answering(t, 4), "--label=again")...))
	if files, content := state(); files != 3 || strings.Count(content, ">again<") < 2 || !strings.Contains(content, `"again"`) {
		t.Errorf("a good run left %d files, and %s", files, content)
	}
}

func TestProfileLeavesOtherFilesAlone(t *testing.T) {
	t.Parallel()
	url, dir := answering(t, 0), t.TempDir()
	for _, c := range [][3]string{
		{"--report", "chat.yaml", "model: org/name\n"}, {"--summary", "chat.yaml", "model: org/name\n"},
		{"--summary", "config.json", `{"model_type": "llama"}`}, {"--summary", "newer.json", `{"format_version": 2, "latencies": []}`},
		{"--report", "index.html", "<!DOCTYPE html>\n<p>Mine"}, {"--report", "logo.svg", "<svg ></svg>"}, {"--report", "Makefile", "all:\n"},
	} {
		path := saveAs(t, filepath.Join(dir, c[1]), c[2])
		if stdout := wantFailure(t, penstock(t, "profile", url, c[0], path), path); stdout != "" || contentOf(t, path) != c[2] {
			t.Errorf("%v ran, and left %q", c, contentOf(t, path))
		}
	}
}

func TestProfilesOutputsAreAsPrivateAsItsInputs(t *testing.T) {
	t.Parallel()
	chats, dir := testutil.TempFile(t, "file", `{"bot_name": "Ada", "chat_history": []}`), t.TempDir()
	summary, page := filepath.Join(dir, "s.json"), filepath.Join(dir, "r.html")
	if err := os.Chmod(chats, 0o600); err != nil {
		t.Fatal(err)
	}
	for _, args := range [][]string{
		{answering(t, 13), "--summary", summary, "--conversations", chats}, {answering(t, 13), "--summary", summary}, {"--overlay", summary, "--report", page},
	} {
		mustRun(t, penstock(t, slices.Concat([]string{"profile", "--samples=1"}, args)...))
	}
	for _, path := range []string{summary, page} {
		if info, err := os.Stat(path); err != nil || info.Mode() != 0o600 {
			t.Errorf("%s: got %v, %v", path, info, err)
		}
	}
}

func TestProfileDescribesWhatItMeasured(t *testing.T) {
	t.Parallel()
	classifier := fixture.Classifier(t, "llama-3").Dir
	ranking := serveReady(t, fixture.Scripted(t, fixture.Script{Pieces: []string{"one", " two"}, Context: 1024}), "--quantize=int8",
		"--reward-model", fixture.Classifier(t, "llama-1").Dir)
	scoring := serveReady(t, classifier)
	const server, unranked = "cpu (", "ranking is left out"
	for _, c := range []struct {
		args        []string
		route, want string
	}{
		{[]string{"http://" + ranking.http}, "predict", "7 × 2 out, ranked by a reward model"},
		{[]string{"grpc://" + ranking.grpc}, "gRPC", "weight profile int8"},
		{[]string{"http://" + ranking.http, "--stream"}, "OpenAI /completions", unranked},
		{[]string{"http://" + ranking.http + "/v1/chat/completions", "--stream", "--input-tokens=200"}, "OpenAI /chat/completions", unranked},
		{[]string{"http://" + scoring.http}, "predict", "20 tokens in, one score out"},
	} {
		page := filepath.Join(t.TempDir(), "r.html")
		flags := []string{"profile", "--input-tokens=20", "--output-tokens=2", "--concurrency=1", "--samples=1", "--report", page}
		stdout := mustRun(t, penstock(t, append(flags, c.args...)...)).stdout
		testutil.Contains(t, stdout, "route: "+c.route+"\n")
		for _, text := range []string{stdout, contentOf(t, page)} {
			if testutil.Contains(t, text, c.route, c.want, server, "penstock "+version); strings.Contains(text, unranked) != (c.want == unranked) {
				t.Errorf("%v gave %s", c.args, text)
			}
		}
	}
	checked := mustRun(t, penstock(t, "check", "http://"+ranking.http+"/v1/chat/completions"))
	testutil.Contains(t, checked.stderr+checked.stdout, "route: OpenAI /chat/completions", "5 of 5")
}

func TestProfileAndScoreReadShareGPTAndPredictBodies(t *testing.T) {
	t.Parallel()
	url := "http://" + serveReady(t, fixture.Scripted(t, fixture.Script{Pieces: []string{"one"}, Context: 1024})).http
	judge := "--judge=http://" + serveReady(t, fixture.Classifier(t, "llama-1").Dir).http
	for _, content := range []string{
		`{"conversations": [{"from": "human", "value": "Hi"}]}`,
		`{"instances": [{"bot_name": "Ada", "chat_history": [{"sender": "user", "message": "Hi"}]}], "parameters": {"best_of": 2}}`,
	} {
		chats := "--conversations=" + testutil.TempFile(t, "file", content)
		testutil.Contains(t, mustRun(t, penstock(t, "profile", url, chats, "--output-tokens=1", "--concurrency=1", "--samples=1")).stdout, "1 recorded conversations")
		testutil.Contains(t, mustRun(t, penstock(t, "score", url, judge, chats)).stdout, "1 of 1 conversations")
	}
}
