package main

import (
	"fmt"
	"net/http"
	"os"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/penstock-llm/penstock/internal/testing/servers"
	"github.com/penstock-llm/penstock/internal/testing/testutil"
)

// uselessPipe has a reader that is gone, or else is full and has one that reads nothing.
func uselessPipe(t *testing.T, closed bool) *os.File {
	t.Helper()
	from, to, err := os.Pipe()
	testutil.NoError(t, err, to.SetWriteDeadline(time.Now().Add(200*time.Millisecond)))
	t.Cleanup(func() { from.Close(); to.Close() })
	if closed {
		from.Close()
	}
	for err == nil {
		_, err = to.Write(make([]byte, 4096))
	}
	return to
}

func TestNothingWaitsForTheLogOrDiesWithIt(t *testing.T) {
	dir := scripted(t)
	for _, format := range []string{"text", "json"} {
		for _, closed := range []bool{false, true} {
			t.Run(fmt.Sprint(format, " closed=", closed), func(t *testing.T) {
				t.Parallel()
				log, port := uselessPipe(t, closed), servers.FreePorts(t, 1)[0]
				command := penstock(t, "serve", dir, "--name=m", "--device=auto", "--log-format", format, fmt.Sprint("--http-port=", port))
				command.Stdout, command.Stderr = log, log
				testutil.NoError(t, command.Start())
				s := &serving{t: t, process: command, http: fmt.Sprint("127.0.0.1:", port)}
				testutil.WaitFor(t, "the server to be ready", s.ready)
				for range 20 {
					s.want("POST", "/v1/models/m:predict", `{"instances": ["hi"], "parameters": {"max_output_tokens": 1}}`, http.StatusOK)
				}
				_, metrics := s.send("GET", "/metrics", "")
				testutil.Equal(t, strings.Contains(metrics(), "penstock_log_lines_dropped_total 0\n"), !closed, "every line is kept")
				s.signal(syscall.SIGTERM)
				testutil.NoError(t, command.Wait())

				failing := penstock(t, "serve", "./nowhere", "--log-format", format)
				failing.Stdout, failing.Stderr = log, log
				testutil.ErrorContains(t, failing.Run(), "exit status 1")
			})
		}
	}
}

func (s *serving) ready() bool {
	reply, err := http.Get("http://" + s.http + "/health")
	if err == nil {
		reply.Body.Close()
	}
	return err == nil && reply.StatusCode == http.StatusOK
}

// The requests' lines are several times what a pipe holds.
func TestAReaderThatPausesLosesNothing(t *testing.T) {
	t.Parallel()
	const requests = 3600
	s := startServing(t, penstock(t, "serve", scripted(t)))
	s.await("msg=ready")
	for range requests {
		s.want("POST", "/tokenize", `{"prompt": "hi"}`, http.StatusOK)
	}
	for range requests {
		testutil.Contains(t, s.await("msg=request"), "caller=127.0.0.1")
	}
	s.signal(syscall.SIGTERM)
	s.await("msg=draining")
	s.wantCleanExit()
}
