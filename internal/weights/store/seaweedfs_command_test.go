package store

import (
	"bufio"
	"io"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/penstock-llm/penstock/internal/testing/testutil"
)

// checkQuantizeAndServe takes a model through a bucket with the real command,
// which inherits the test's keys and endpoint.
func checkQuantizeAndServe(t *testing.T, toolchain []string) {
	program := filepath.Join(t.TempDir(), "penstock")
	build := exec.CommandContext(t.Context(), "go", "build", "-o", program, "../../../cmd/penstock")
	build.Env = toolchain
	if log, err := build.CombinedOutput(); err != nil {
		t.Fatalf("%v\n%s", err, log)
	}
	t.Setenv("PENSTOCK_THREADS", "1")
	t.Setenv("PENSTOCK_DEVICE", "cpu")
	quantize := func(refusal string, args ...string) {
		t.Helper()
		log, err := exec.CommandContext(t.Context(), program, append([]string{"quantize"}, args...)...).CombinedOutput()
		if (err != nil) != (refusal != "") || !strings.Contains(string(log), refusal) {
			t.Fatalf("%v gave %v, want %q:\n%s", args, err, refusal, log)
		}
	}
	const source, model = "s3://models/source", "s3://models/chat-v7"
	sharded := os.DirFS("../../../testdata/tiny/mistral")
	testutil.NoError(t, Publish(t.Context(), source, PublishOptions{}, func(dir string) error { return os.CopyFS(dir, sharded) }))
	quantize("", source, model, "--profile=int8")
	quantize("--force", source, model, "--profile=int4")
	quantize("overlaps", source, source, "--profile=int4", "--force")
	quantize("already quantized", model, "s3://models/twice", "--profile=int4")
	quantize("", source, model, "--profile=int4", "--force")

	t.Setenv("HOME", t.TempDir()) // as on another host, nothing is cached
	server := exec.CommandContext(t.Context(), program, "serve", model, "--kv-dtype=fp8", "--host=127.0.0.1", "--http-port=0", "--grpc-port=0")
	pipe, err := server.StderrPipe()
	testutil.NoError(t, err, server.Start())
	t.Cleanup(func() { _ = server.Wait() }) // the test's context has killed it
	var log string
	for lines := bufio.NewScanner(pipe); !strings.Contains(log, "msg=ready") && lines.Scan(); {
		log += lines.Text() + "\n"
	}
	match := regexp.MustCompile(`(?s)http=(\S+).*msg=ready.*profile=int4`).FindStringSubmatch(log)
	if match == nil {
		t.Fatalf("the model is not served as it was quantized:\n%s", log)
	}
	response, err := http.Post("http://"+match[1]+"/v1/models/chat-v7:predict", "application/json",
		strings.NewReader(`{"instances": [{"text": "The village"}], "parameters": {"max_output_tokens": 3}}`))
	testutil.NoError(t, err)
	defer response.Body.Close()
	if reply, err := io.ReadAll(response.Body); err != nil || !strings.Contains(string(reply), `"predictions"`) {
		t.Errorf("got %s, %v: %s", response.Status, err, reply)
	}
}
