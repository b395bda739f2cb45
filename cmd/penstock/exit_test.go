package main

import (
	"bytes"
	"net/http"
	"os"
	"os/exec"
	"os/signal"
	"strings"
	"syscall"
	"testing"

	"github.com/penstock-llm/penstock/internal/testing/fixture"
	"github.com/penstock-llm/penstock/internal/testing/testutil"
)

func TestLostOutputIsAFailure(t *testing.T) {
	t.Parallel()
	dir := scripted(t)
	s := startServing(t, penstock(t, "serve", dir))
	s.await("msg=ready")
	judge := startServing(t, penstock(t, "serve", fixture.Classifier(t, "gpt2-1").Dir))
	judge.await("msg=ready")

	reader, closed, err := os.Pipe()
	if err != nil {
		t.Fatal(err)
	}
	defer closed.Close()
	reader.Close()
	outputs := map[string]*os.File{"broken pipe": closed}
	if full, err := os.OpenFile("/dev/full", os.O_WRONLY, 0); err == nil {
		defer full.Close()
		outputs["no space left"] = full
	}
	url, talks := "http://"+s.http, testutil.TempFile(t, "file", `{"bot_name": "A", "chat_history": [{"sender": "user", "message": "Hi"}]}`)
	for cause, stdout := range outputs {
		for _, args := range [][]string{
			{"--help"}, {"--version"}, {"serve", "--help"}, {"download", dir},
			{"generate", dir}, {"generate", dir, "hi"}, {"generate", dir, "--bot-name=A"}, {"generate", dir, "--request", testutil.TempFile(t, "file", `{"instances": ["hi"]}`)},
			{"quantize", fixture.Tiny(t, "llama"), "out", "--profile=int8"}, {"eval", dir, "--text", testutil.TempFile(t, "file", "Some text.")},
			{"check", url, "--requests=1"},
			{"profile", url, "--input-tokens=4", "--output-tokens=2", "--best-of=1", "--concurrency=1", "--samples=1"},
			{"score", url, "--judge=http://" + judge.http, "--conversations", talks, "--json"},
		} {
			var stderr bytes.Buffer
			command := penstock(t, args...)
			command.Stdin, command.Stdout, command.Stderr = strings.NewReader("one\ntwo\n"), stdout, &stderr
			if _ = command.Run(); command.ProcessState.ExitCode() != exitFailure || strings.Count(stderr.String(), cause) != 1 {
				t.Errorf("%q with %s: %v after\n%s", args, cause, command.ProcessState, &stderr)
			}
		}
	}
}

func TestSIGHUPDrainsUnlessItIsIgnored(t *testing.T) {
	t.Parallel()
	// Under nohup the server would inherit an ignored SIGHUP. A signal that is handled here is reset in a child.
	hangups := make(chan os.Signal, 1)
	signal.Notify(hangups, syscall.SIGHUP)
	defer signal.Stop(hangups)
	s := startServing(t, penstock(t, "serve", longContext(t), "--kv-pages=4000", "--drain-timeout=0"))
	s.await("msg=ready")
	_, read := s.send("POST", "/v1/completions", `{"prompt": "hi", "max_tokens": 1000, "ignore_eos": true, "stream": true}`)
	s.signal(syscall.SIGHUP)
	s.await("msg=draining")
	testutil.Contains(t, read(), `"finish_reason":"length"`, "[DONE]")
	s.wantCleanExit()

	command := penstock(t, "serve", scripted(t))
	nohup := exec.Command("sh", "-c", `trap '' HUP && exec "$@"`, "sh")
	command.Path, command.Args = nohup.Path, append(nohup.Args, command.Args...)
	s = startServing(t, command)
	s.signal(syscall.SIGHUP)
	s.await("msg=ready")
	s.want("POST", "/v1/completions", `{"prompt": "hi", "temperature": 0}`, http.StatusOK, "red fox runs")
}
