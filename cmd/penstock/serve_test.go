package main

import (
	"bufio"
	"context"
	"encoding/json/v2"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials/insecure"
	health "google.golang.org/grpc/health/grpc_health_v1"

	"github.com/penstock-llm/penstock/bench"
	"github.com/penstock-llm/penstock/internal/testing/fixture"
	"github.com/penstock-llm/penstock/internal/testing/testutil"
)

// serving is a running `penstock serve`.
type serving struct {
	t          *testing.T
	process    *exec.Cmd
	log        *bufio.Scanner
	http, grpc string
}

// startServing returns once the ports are open.
func startServing(t *testing.T, command *exec.Cmd) *serving {
	t.Helper()
	log, err := command.StderrPipe()
	if err == nil {
		err = command.Start()
	}
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = command.Wait() }) // the test's context has killed it, if nothing else did
	s := &serving{t: t, process: command, log: bufio.NewScanner(log)}
	listening := s.await("listening")
	if strings.HasPrefix(listening, "{") {
		var record map[string]string
		err = json.Unmarshal([]byte(listening), &record)
		s.http, s.grpc = record["http"], record["grpc"]
	} else {
		_, err = fmt.Sscanf(listening[strings.Index(listening, "http="):], "http=%s grpc=%s", &s.http, &s.grpc)
	}
	if err != nil {
		t.Fatalf("%v in %s", err, listening)
	}
	return s
}

// await reads the log up to the first line that holds the text.
func (s *serving) await(text string) string {
	s.t.Helper()
	var passed []string
	for s.log.Scan() {
		if strings.Contains(s.log.Text(), text) {
			return s.log.Text()
		}
		passed = append(passed, s.log.Text())
	}
	s.t.Fatalf("the log ended without %q:\n%s", text, strings.Join(passed, "\n"))
	return ""
}

func (s *serving) signal(signal os.Signal) {
	s.t.Helper()
	if err := s.process.Process.Signal(signal); err != nil {
		s.t.Fatal(err)
	}
}

func (s *serving) wantCleanExit() {
	s.t.Helper()
	var rest []string
	for s.log.Scan() {
		rest = append(rest, s.log.Text())
	}
	if err := s.process.Wait(); err != nil {
		s.t.Errorf("%v after:\n%s", err, strings.Join(rest, "\n"))
	}
}

// send returns when the headers arrive, with a function that waits for the body.
func (s *serving) send(method, path, body string) (status int, read func() string) {
	s.t.Helper()
	request, _ := http.NewRequestWithContext(s.t.Context(), method, "http://"+s.http+path, strings.NewReader(body))
	response, err := http.DefaultClient.Do(request)
	if err != nil {
		s.t.Fatal(err)
	}
	s.t.Cleanup(func() { response.Body.Close() })
	return response.StatusCode, func() string {
		reply, err := io.ReadAll(response.Body)
		if err != nil {
			s.t.Errorf("%s: %v", path, err)
		}
		return string(reply)
	}
}

func (s *serving) want(method, path, body string, status int, parts ...string) {
	s.t.Helper()
	got, read := s.send(method, path, body)
	reply := read()
	if got != status {
		s.t.Errorf("%s gave %d, want %d: %s", path, got, status, reply)
	}
	testutil.Contains(s.t, reply, parts...)
}

func longContext(t *testing.T) string {
	dir := fixture.Copy(t, fixture.Tiny(t, "llama"))
	fixture.EditJSON(t, filepath.Join(dir, "config.json"), func(c map[string]any) { c["max_position_embeddings"] = 100_000 })
	return dir
}

func TestServe(t *testing.T) {
	t.Parallel()
	command := penstock(t, "serve", scripted(t), "--name=org/main", "--name=other, alias", "--page-size=8", "--max-context=40", "--quantize=int8")
	command.Env = append(command.Env, "PENSTOCK_KV_PAGES=10", "PENSTOCK_PAGE_SIZE=16", "PENSTOCK_NO_PREFIX_CACHE=true")
	s := startServing(t, command)
	testutil.Contains(t, s.await("msg=ready"), "model=org/main", "device=cpu", "profile=int8", "kv_pages=10", "page_size=8", "context=40", "seconds=")

	for range 2 {
		s.want("POST", "/v1/models/alias:predict", `{"instances": [{"text": "zqzqzqzqzqzqzqzqzqzq"}], "parameters": {"temperature": 0}}`,
			http.StatusOK, `"red fox runs"`, `"cached_tokens":0`)
	}
	s.want("POST", "/v1/models/org/main:predict", `{"instances": ["hi"], "parameters": {"best_of": 7, "max_output_tokens": 30}}`,
		http.StatusBadRequest, "KVCACHE_PAGES_FULL")

	connection, err := grpc.NewClient(s.grpc, grpc.WithTransportCredentials(insecure.NewCredentials()))
	if err != nil {
		t.Fatal(err)
	}
	defer connection.Close()
	state, err := health.NewHealthClient(connection).Check(t.Context(), &health.HealthCheckRequest{})
	if state.GetStatus() != health.HealthCheckResponse_SERVING {
		t.Errorf("gRPC's health is %v, %v", state, err)
	}
	s.signal(os.Interrupt)
	s.wantCleanExit()
}

func TestKServeArguments(t *testing.T) {
	t.Parallel()
	command := penstock(t, "--model_name=theirs", "--model_dir", scripted(t), "--http_port=0", "--grpc_port=0", "--name=ours")
	command.Env = append(command.Env, "PENSTOCK_HTTP_PORT=1", "PENSTOCK_GRPC_PORT=1")
	s := startServing(t, command)
	s.await("msg=ready")
	s.want("GET", "/v1/models", "", http.StatusOK, `"models":["theirs","ours"]`)

	command = penstock(t, "serve", scripted(t))
	command.Env = append(command.Env, "PENSTOCK_MODEL_DIR=/nowhere")
	startServing(t, command).await("msg=ready")
}

func TestEmptyVariablesAreUnset(t *testing.T) {
	t.Parallel()
	command := penstock(t, "serve", scripted(t))
	command.Env = append(command.Env, "PENSTOCK_HOST=", "PENSTOCK_KV_PAGES=", "PENSTOCK_QUANTIZE=")
	s := startServing(t, command)
	testutil.Contains(t, s.http, "127.0.0.1:")
	testutil.Contains(t, s.await("msg=ready"), "profile=none")
}

func TestBrokenTemplate(t *testing.T) {
	t.Parallel()
	dir := scripted(t)
	if err := os.WriteFile(filepath.Join(dir, "chat_template.jinja"), []byte("{% for m in messages %}"), 0o666); err != nil {
		t.Fatal(err)
	}
	s := startServing(t, penstock(t, "serve", dir))
	testutil.Contains(t, s.await("level=WARN"), "chat requests will be refused", "chat_template.jinja does not compile")
	s.want("POST", "/v1/completions", `{"prompt": "hi", "temperature": 0}`, http.StatusOK, "red fox runs")

	testutil.Contains(t, run(t, penstock(t, "generate", dir)).stderr, "does not compile", "--raw")
	testutil.Contains(t, mustRun(t, penstock(t, "generate", dir, "hi", "--raw", "--temperature=0")).stdout, "red fox runs")
}

func TestJSONLogHoldsTheFailure(t *testing.T) {
	t.Parallel()
	r := run(t, penstock(t, "serve", "./nowhere", "--log-format=json"))
	var record map[string]string
	for line := range strings.Lines(r.stderr) {
		if err := json.Unmarshal([]byte(line), &record); err != nil {
			t.Fatalf("%v in %s", err, line)
		}
	}
	if r.status != exitFailure || record["level"] != "ERROR" || !strings.Contains(record["error"], "there is no folder") {
		t.Errorf("got %+v", r)
	}
}

func TestExampleRequestWorks(t *testing.T) {
	t.Parallel()
	if _, err := exec.LookPath("curl"); err != nil {
		t.Skip("curl is not installed")
	}
	configOnly := t.TempDir()
	if err := os.Symlink(filepath.Join(fixture.Tiny(t, "llama"), "config.json"), filepath.Join(configOnly, "config.json")); err != nil {
		t.Fatal(err)
	}
	for _, c := range []struct {
		args []string
		want string
	}{
		{[]string{longContext(t), "--kv-pages=8", `--name=it's "$HOME" \`}, `"chat.completion"`},
		{[]string{fixture.Tiny(t, "llama"), "--max-context=20"}, `"text_completion"`},
		{[]string{fixture.Tiny(t, "gpt2")}, `"text_completion"`},
		{[]string{configOnly, "--random-weights"}, `"chat.completion"`},
	} {
		s := startServing(t, penstock(t, append([]string{"serve"}, c.args...)...))
		line := strings.TrimPrefix(s.await("Try: curl"), "Try: ")
		shell := exec.CommandContext(t.Context(), "sh", "-c", line+" --noproxy '*'")
		testutil.Contains(t, mustRun(t, shell).stdout, c.want, `"finish_reason"`)
	}
}

func TestSignalWhileLoading(t *testing.T) {
	t.Parallel()
	asked := make(chan struct{}, 1)
	hub := httptest.NewServer(http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) {
		asked <- struct{}{}
		<-r.Context().Done()
	}))
	t.Cleanup(hub.Close)
	command := penstock(t, "serve", "org/name")
	command.Env = append(command.Env, "HF_HUB_OFFLINE=0", "HF_HUB_ETAG_TIMEOUT=3600", "HF_ENDPOINT="+hub.URL)
	s := startServing(t, command)
	<-asked
	s.want("GET", "/v2/health/live", "", http.StatusOK)
	s.want("GET", "/health", "", http.StatusServiceUnavailable)
	s.want("POST", "/v1/models/org/name:predict", `{"instances": ["hi"]}`, http.StatusServiceUnavailable, "NOT_READY")
	s.signal(syscall.SIGTERM)
	s.wantCleanExit()
}

func TestDrain(t *testing.T) {
	t.Parallel()
	for timeout, c := range map[string]struct {
		tokens int
		ending string
	}{"0": {1000, `"finish_reason":"length"`}, "1ms": {99_000, "NOT_READY"}} {
		s := startServing(t, penstock(t, "serve", longContext(t), "--kv-pages=4000", "--drain-timeout="+timeout))
		s.await("msg=ready")
		// A stream's headers come with its first token, so the request is running by the signal.
		_, read := s.send("POST", "/v1/completions", fmt.Sprintf(`{"prompt": "hi", "max_tokens": %d, "ignore_eos": true, "stream": true}`, c.tokens))
		s.signal(syscall.SIGTERM)
		stream := read()
		testutil.Contains(t, stream[max(len(stream)-1000, 0):], c.ending)
		s.wantCleanExit()
	}
}

func TestPortInUse(t *testing.T) {
	t.Parallel()
	taken, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	defer taken.Close()
	r := run(t, penstock(t, "serve", fixture.Tiny(t, "llama"), fmt.Sprintf("--grpc-port=%d", taken.Addr().(*net.TCPAddr).Port)))
	if r.status != exitFailure {
		t.Errorf("exited with %d", r.status)
	}
	testutil.Contains(t, r.stderr, "address already in use", "choose another --grpc-port")
}

func TestWatch(t *testing.T) {
	t.Parallel()
	failed, checks := errors.New("failed"), 0
	err := watch(t.Context(), func() error {
		if checks++; checks == 2 {
			return failed
		}
		return nil
	})
	if !errors.Is(err, failed) {
		t.Errorf("a later failure gave %v", err)
	}
	stopped, stop := context.WithCancel(t.Context())
	stop()
	if err := watch(stopped, func() error { return nil }); err != nil {
		t.Errorf("a signal gave %v", err)
	}
}

func TestProfileAndJSONLog(t *testing.T) {
	t.Parallel()
	s := startServing(t, penstock(t, "serve", fixture.Tiny(t, "llama"), "--name=org/tiny", "--log-format=json"))
	s.await(`"msg":"ready"`)
	s.await(`"msg":"Try: curl`)

	path := filepath.Join(t.TempDir(), "summary.json")
	args := []string{"profile", "http://" + s.http, "--concurrency=1,3", "--samples=4", "--output-tokens=5", "--summary", path}
	table := mustRun(t, penstock(t, append(args, "--input-tokens=40")...)).stdout
	if lines := strings.Split(table, "\n"); len(lines) < 4 || !strings.HasPrefix(lines[0], "concurrency") {
		t.Errorf("the table is:\n%s", table)
	}
	var summary bench.Summary
	fixture.ReadJSON(t, path, &summary)
	if len(summary.Levels) != 2 {
		t.Fatalf("got %+v", summary)
	}
	if l := summary.Levels[1]; l.Concurrency != 3 || l.Errors != 0 || l.InputTokens != 160 || l.OutputTokens != 20 || l.CachedTokens != 0 {
		t.Errorf("got %+v", l)
	}

	tooLong := run(t, penstock(t, args...))
	if tooLong.status != exitFailure {
		t.Errorf("chat7's prompt in a context of 64 exited with %d", tooLong.status)
	}
	testutil.Contains(t, tooLong.stdout, "CONTEXT_TOO_LONG: 4")
}
