package main

import (
	"encoding/json/jsontext"
	"io"
	"net/http"
	"net/http/httptest"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"syscall"
	"testing"

	"github.com/penstock-llm/penstock/internal/testing/testutil"
)

const recordedPath = "/models/predict"

func recordedText(t *testing.T, dir string) (texts []string) {
	for _, path := range testutil.Must(filepath.Glob(filepath.Join(dir, "*.jsonl"))) {
		texts = append(texts, testutil.ReadFile(t, path))
	}
	return texts
}

// postUntilRefused returns once the server has gone.
func postUntilRefused(url, body string) {
	for {
		reply, err := http.Post(url, "application/json", strings.NewReader(body))
		if err != nil {
			return
		}
		_, _ = io.Copy(io.Discard, reply.Body)
		reply.Body.Close()
	}
}

func TestEveryWholeLineIsReadableAfterAKill(t *testing.T) {
	t.Parallel()
	const enough, runs = 40, 2
	dir, model := filepath.Join(t.TempDir(), "record"), scripted(t)
	long := `{"instances": ["` + strings.Repeat(`é\n`, 5000) + `"], "parameters": {"max_input_tokens": 8, "best_of": 3}}`
	for run := range runs {
		s := startServing(t, penstock(t, "serve", model, "--record", dir))
		s.await("msg=ready")
		var clients sync.WaitGroup
		clients.Go(func() {
			for s.log.Scan() {
			}
		})
		for range 4 {
			clients.Go(func() { postUntilRefused("http://"+s.http+recordedPath, long) })
		}
		clients.Go(func() { postUntilRefused("http://"+s.http+"/v1/feedback", `{"id": "a", "chosen": 1}`) })
		testutil.WaitFor(t, "lines to be written while it runs", func() bool {
			texts := recordedText(t, dir)
			return len(texts) == 2*(run+1) && !slices.ContainsFunc(texts, func(text string) bool { return strings.Count(text, "\n") < enough })
		})
		s.signal(syscall.SIGKILL)
		clients.Wait()
	}
	for _, text := range recordedText(t, dir) {
		for line := range strings.Lines(text) {
			if strings.HasSuffix(line, "\n") && (!strings.HasPrefix(line, `{"format":1,`) || !jsontext.Value(line).IsValid()) {
				t.Fatalf("a line is damaged: %.200q", line)
			}
		}
	}
}

func TestSIGTERMFlushesTheRecordToABucket(t *testing.T) {
	t.Parallel()
	objects := make(chan string, 16)
	bucket := httptest.NewServer(http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) {
		if body, _ := io.ReadAll(r.Body); len(body) > 0 {
			objects <- r.URL.Path + " " + string(body)
		}
	}))
	defer bucket.Close()
	command := penstock(t, "serve", scripted(t))
	command.Env = append(command.Env, "PENSTOCK_RECORD=s3://b/p", "PENSTOCK_RECORD_SHARE=1",
		"AWS_ENDPOINT_URL="+bucket.URL, "AWS_ACCESS_KEY_ID=key", "AWS_SECRET_ACCESS_KEY=secret")
	s := startServing(t, command)
	s.await("msg=ready")
	s.want("POST", recordedPath, `{"instances": ["hi"], "parameters": {"temperature": 0}}`, http.StatusOK)
	s.want("POST", "/v1/feedback", `{"winner": "a", "loser": "b"}`, http.StatusOK)
	s.signal(syscall.SIGTERM)
	s.wantCleanExit()
	testutil.Equal(t, len(objects), 2, "objects")
	testutil.Contains(t, <-objects+<-objects, "/b/p/calls-", `"text":"hi"`, "red fox runs", "/b/p/feedback-", `"winner":"a"`)
}

func TestAMalformedRecordIsRefusedAtTheStart(t *testing.T) {
	t.Parallel()
	model := scripted(t)
	wantFailure(t, penstock(t, "serve", model, "--record=gs://b/p"), "--record", "not supported")
	wantFailure(t, penstock(t, "serve", model, "--record=r", "--record-share=10"), "--record-share", "from 0 to 1")
}
