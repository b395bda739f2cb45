package score

import (
	"context"
	"encoding/json/v2"
	"fmt"
	"net/http"
	"net/http/httptest"
	"path/filepath"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/penstock-llm/penstock/internal/testing/testutil"
	penstockv1 "github.com/penstock-llm/penstock/proto/penstock/v1"
)

// fake serves "echo", which repeats the last message, "shy", which always says "0", and "judge",
// whose logit is the number in the last message. The command's tests use real servers.
type fake struct {
	Options
	revision string
	replies  atomic.Int64
	versions sync.Map // by model
	// intercept, if set, sees each message that a generator is sent, and may give a status to refuse with.
	intercept func(message string) int
}

func newFake(t *testing.T, messages ...string) *fake {
	t.Helper()
	f := &fake{revision: "r1"}
	server := httptest.NewServer(f)
	t.Cleanup(server.Close)
	at := func(name string) Server { return Server{URL: server.URL + "/v1/models/" + name + ":predict"} }
	dir := t.TempDir()
	f.Options = Options{
		Model: at("echo"), Versus: at("shy"), Judge: at("judge"),
		Conversations: filepath.Join(dir, "chats.jsonl"), Results: filepath.Join(dir, "results.jsonl"),
	}
	testutil.WriteFile(t, f.Conversations, chats(messages...))
	return f
}

func (f *fake) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	name, predicts := strings.CutSuffix(filepath.Base(r.URL.Path), ":predict")
	if !predicts {
		fmt.Fprintf(w, `{"name": %q, "revision": %q, "profile": "int8"}`, name, f.revision)
		return
	}
	var request penstockv1.PredictRequest
	_ = json.UnmarshalRead(r.Body, &request)
	message := "0"
	if history := request.GetInstances()[0].GetChatHistory(); len(history) > 0 {
		message = history[len(history)-1].GetMessage()
		if name == "echo" {
			if f.replies.Add(1); f.intercept != nil {
				if status := f.intercept(message); status != 0 {
					http.Error(w, `{"error": "not now"}`, status)
					return
				}
			}
		}
	}
	version, _ := f.versions.LoadOrStore(name, "")
	switch name {
	case "judge":
		fmt.Fprintf(w, `{"predictions": [{"score": %s, "logits": [%[1]s]}], "version": %q}`, message, version)
	case "shy":
		message = "0"
		fallthrough
	default:
		fmt.Fprintf(w, `{"predictions": [{"text": %q, "finish_reason": "stop"}], "version": %q}`, message, version)
	}
}

// setVersions gives every model a version, but one of them another.
func (f *fake) setVersions(version, changed string) {
	for _, name := range []string{"echo", "shy", "judge"} {
		f.versions.Store(name, version)
	}
	f.versions.Store(changed, "changed")
}

// chats end in a recorded answer, which no model should see.
func chats(messages ...string) (file string) {
	for _, message := range messages {
		file += fmt.Sprintf(`{"bot_name": "Ada", "chat_history": [{"sender": "user", "message": %q}, {"sender": "Ada", "message": "-9"}]}`+"\n", message)
	}
	return file
}

// mustRun gives the report, and how many replies the first model was asked for.
func (f *fake) mustRun(t *testing.T) (Report, int) {
	t.Helper()
	f.replies.Store(0)
	report, err := Run(t.Context(), f.Options)
	if err != nil {
		t.Fatal(err)
	}
	return report, int(f.replies.Load())
}

func TestConversationsRunTogether(t *testing.T) {
	f := newFake(t, "1", "2", "-1", "0")
	var arrived sync.WaitGroup
	arrived.Add(4)
	f.intercept = func(string) int { arrived.Done(); arrived.Wait(); return 0 }
	f.Results = ""
	report, _ := f.mustRun(t)
	testutil.Contains(t, fmt.Sprint(report), "4 of 4 conversations", "(3 of 4)", "(4 of 4)", "2 won, 1 tied, 1 lost")
}

func TestOnlyPassingFailuresAreRetried(t *testing.T) {
	f := newFake(t, "1", "2", "3", "4")
	testutil.WriteFile(t, f.Conversations, "\n"+testutil.ReadFile(t, f.Conversations))
	var seen sync.Map
	f.Retries, f.intercept = 1, func(message string) int {
		if _, again := seen.LoadOrStore(message, true); again && message != "4" {
			return 0
		}
		return map[string]int{"1": 503, "2": 429, "3": 400, "4": 500}[message]
	}
	report, err := Run(t.Context(), f.Options)
	testutil.ErrorContains(t, err, "chats.jsonl, line 4: the model at", "HTTP 400: not now", "line 5", "HTTP 500", "2 of 4 conversations are scored")
	if report.Scored != 2 || f.replies.Load() != 7 {
		t.Errorf("%d requests gave %+v", f.replies.Load(), report)
	}
	f.intercept = nil
	if report, asked := f.mustRun(t); report.Scored != 4 || report.Resumed != 2 || asked != 2 {
		t.Errorf("%d more requests gave %+v", asked, report)
	}
}

func TestAnOutageStopsTheRunButRefusalsDoNot(t *testing.T) {
	f := newFake(t, strings.Fields(strings.Repeat("1 ", 30))...)
	f.Concurrency = 1
	for status, want := range map[int]string{503: "stopped after 8 failures in a row", 400: "and 20 more"} {
		f.intercept = func(string) int { return status }
		_, err := Run(t.Context(), f.Options)
		testutil.ErrorContains(t, err, want)
	}
	if asked := f.replies.Load(); asked != 8+30 {
		t.Errorf("there were %d requests", asked)
	}
}

func TestAnInterruptedRunGoesOn(t *testing.T) {
	f := newFake(t, "1", "2", "3", "4")
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	f.Results, f.Concurrency, f.intercept = t.TempDir(), 1, func(message string) int {
		if message == "3" {
			cancel()
		}
		return 0
	}
	_, err := Run(ctx, f.Options)
	if testutil.ErrorContains(t, err, "interrupted", "2 of 4"); strings.Contains(fmt.Sprint(err), "line") {
		t.Errorf("a conversation is blamed: %v", err)
	}
	if report, asked := f.mustRun(t); report.Scored != 4 || asked != 2 {
		t.Errorf("%d more requests gave %+v", asked, report)
	}
	f.Seed++
	if report, _ := f.mustRun(t); report.Resumed != 0 {
		t.Errorf("other inputs should get another file in the folder, but got %+v", report)
	}
}

// The stored file is never regenerated: it stands for those that users keep.
func TestVersion1ResumesWhereverItWasCut(t *testing.T) {
	stored := testutil.ReadFile(t, "testdata/version1.jsonl")
	f := newFake(t)
	testutil.WriteFile(t, f.Conversations, "\ufeff"+strings.ReplaceAll(chats("1.5", "-2", "0"), "\n", "\r\n\r\n"))
	f.Concurrency = 1
	for size := range len(stored) + 1 {
		if size%16 != 0 && !strings.Contains(stored[size-1:min(size+1, len(stored))], "\n") {
			continue
		}
		testutil.WriteFile(t, f.Results, stored[:size])
		whole := max(0, strings.Count(stored[:min(size+1, len(stored))], "\n")-1)
		if _, asked := f.mustRun(t); asked != 3-whole || testutil.ReadFile(t, f.Results) != stored {
			t.Fatalf("cut at %d, %d requests left:\n%s", size, asked, testutil.ReadFile(t, f.Results))
		}
	}
	f.Threshold = new(1.0)
	if report, asked := f.mustRun(t); asked != 0 || report.Pass.Passed != 1 {
		t.Errorf("a new threshold took %d requests, and gave %+v", asked, report)
	}
}

func TestOtherFilesAreLeftAlone(t *testing.T) {
	stored := testutil.ReadFile(t, "testdata/version1.jsonl")
	for want, change := range map[string]func(*fake){
		"seed was 0 and is now 5":          func(f *fake) { f.Seed = 5 },
		"output_tokens was 0":              func(f *fake) { f.OutputTokens = 9 },
		`"revision":"r2"`:                  func(f *fake) { f.revision = "r2" },
		`"url":"http://127.0.0.1`:          func(f *fake) { f.revision = "" },
		`"profile":"int8"} and is now nul`: func(f *fake) { f.Versus = Server{} },
		`model was {"name":"echo"`:         func(f *fake) { f.Model = f.Versus },
		"conversations_sha256 was":         func(f *fake) { testutil.WriteFile(t, f.Conversations, chats("1.5", "-2", "7")) },
		"is not a results file":            func(f *fake) { f.Results = f.Conversations },
		"format version 2": func(f *fake) {
			testutil.WriteFile(t, f.Results, `{"format": "penstock-score", "format_version": 2, "inputs": 1}`)
		},
		"line 5, is not a result": func(f *fake) { testutil.WriteFile(t, f.Results, stored+`{"conversation": 1}`+"\n") },
	} {
		f := newFake(t, "1.5", "-2", "0")
		testutil.WriteFile(t, f.Results, stored)
		change(f)
		before := testutil.ReadFile(t, f.Results)
		_, err := Run(t.Context(), f.Options)
		if testutil.ErrorContains(t, err, want); testutil.ReadFile(t, f.Results) != before || f.replies.Load() != 0 {
			t.Errorf("the run went on, in spite of %q", want)
		}
	}
}

func TestOneRunAtATimeWritesAFile(t *testing.T) {
	f := newFake(t, "1")
	f.intercept = func(string) int {
		_, err := Run(t.Context(), f.Options)
		testutil.ErrorContains(t, err, "another run is writing")
		return 0
	}
	f.mustRun(t)
}
