package score

import (
	"encoding/json/v2"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/penstock-llm/penstock/internal/testing/testutil"
)

func TestAnEmptyReplyFailsAndLoses(t *testing.T) {
	records := map[int]record{
		1: {Model: &verdict{Reply: "", Score: 9}, Versus: &verdict{Reply: "Hi", Score: -1}},
		2: {Model: &verdict{Reply: " \n\u200b", Score: 9}, Versus: &verdict{Reply: "Hi", Score: 1}},
		3: {Model: &verdict{Reply: "", Score: 9}, Versus: &verdict{Reply: "\n", Score: -9}},
		4: {Model: &verdict{Reply: ".", Score: 1}, Versus: &verdict{Reply: "", Score: -9}},
	}
	testutil.Contains(t, summarize(records, Rule{}).String(), "(1 of 4); 3 failed for being empty", "1 won, 1 tied, 2 lost")
	testutil.Contains(t, summarize(records, Rule{LowerIsBetter: true}).String(), "(0 of 4); 3 failed", "(1 of 4); 2 failed", "1 won, 1 tied, 2 lost")
}

func TestAChangedServerIsNoticed(t *testing.T) {
	for _, name := range []string{"echo", "shy", "judge"} {
		f := newFake(t, "1", "2")
		f.setVersions("v1", "")
		f.mustRun(t)
		f.setVersions("v1", name)
		_, err := Run(t.Context(), f.Options)
		testutil.ErrorContains(t, err, "other inputs", `"version":"changed"`)

		f.Results = t.TempDir()
		for _, run := range []struct {
			changed string
			resumed int
		}{{"", 0}, {name, 0}, {"", 2}} {
			f.setVersions("v1", run.changed)
			if report, _ := f.mustRun(t); report.Resumed != run.resumed {
				t.Errorf("%+v gave %+v", run, report)
			}
		}
	}
}

func TestARestartDuringARunStopsIt(t *testing.T) {
	f := newFake(t, "1", "2", "3")
	f.setVersions("v1", "")
	f.Concurrency, f.intercept = 1, func(message string) int {
		if message == "2" {
			f.setVersions("v1", "judge")
		}
		return 0
	}
	report, err := Run(t.Context(), f.Options)
	if testutil.ErrorContains(t, err, "the judge at", `from version "v1" to "changed"`); report.Scored != 1 {
		t.Errorf("got %+v", report)
	}
}

func TestAFileWithoutVersionsResumesAndGainsThem(t *testing.T) {
	lines := strings.SplitAfter(testutil.ReadFile(t, "testdata/version1.jsonl"), "\n")
	f := newFake(t, "1.5", "-2", "0")
	f.Results = t.TempDir()
	path := filepath.Join(f.Results, "score-e344cd56.jsonl") // as its header names it
	testutil.WriteFile(t, path, strings.Join(lines[:3], ""))
	f.setVersions("v1", "")
	for _, want := range []int{1, 0} {
		if report, asked := f.mustRun(t); asked != want || report.Results != path || !strings.HasSuffix(testutil.ReadFile(t, path), strings.Join(lines[1:], "")) {
			t.Fatalf("%d requests gave %+v", asked, report)
		}
	}
	f.setVersions("v2", "")
	if report, asked := f.mustRun(t); asked != 3 || report.Results == path {
		t.Errorf("%d requests of other servers gave %+v", asked, report)
	}
}

func TestResultsThatWereSavedAgainResume(t *testing.T) {
	stored := testutil.ReadFile(t, "testdata/version1.jsonl")
	start := strings.Join(strings.SplitAfter(stored, "\n")[:3], "")
	windows := strings.ReplaceAll(start, "\n", "\r\n")
	for name, content := range map[string]string{
		"Notepad": "\ufeff" + windows, "PowerShell": "\xff\xfe" + strings.Join(strings.Split(windows, ""), "\x00") + "\x00",
		"a torn character": start + `{"conversation":3,"model":{"reply":"` + "\xe2\x82", "a power cut": start + "\x00\x00\x00",
	} {
		f := newFake(t, "1.5", "-2", "0")
		testutil.WriteFile(t, f.Results, content)
		if _, asked := f.mustRun(t); asked != 1 || testutil.ReadFile(t, f.Results) != stored {
			t.Errorf("%s: %d requests left %q", name, asked, testutil.ReadFile(t, f.Results))
		}
	}
}

func TestResultsAreAsPrivateAsTheConversations(t *testing.T) {
	for _, earlier := range []bool{false, true} {
		f := newFake(t, "1")
		if earlier {
			f.mustRun(t)
		}
		if err := os.Chmod(f.Conversations, 0o400); err != nil {
			t.Fatal(err)
		}
		f.mustRun(t)
		if info, err := os.Stat(f.Results); err != nil || info.Mode() != 0o600 {
			t.Errorf("got %v, %v", info.Mode(), err)
		}
	}
}

func TestVersusAnOpenAIServer(t *testing.T) {
	for route, want := range map[string]string{
		"/v1/chat/completions": `{"model":"rival","messages":[{"role":"system","content":"You are Ada."},{"role":"user","content":"2"}],"seed":5}`,
		"/v1/completions":      `{"model":"rival","prompt":"Ada's Persona: \n####\n\n<START>\nYou: 2\nAda:","max_tokens":null,"seed":5,"stop":["\nYou:","\nAda:"]}`,
	} {
		var last []byte
		reply := "1"
		server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			if r.URL.Path != route {
				http.NotFound(w, r)
				return
			}
			last, _ = io.ReadAll(r.Body)
			choice := map[string]any{"finish_reason": "stop", "text": " " + reply}
			if strings.Contains(route, "chat") {
				choice = map[string]any{"finish_reason": "stop", "message": map[string]string{"content": reply}}
			}
			_ = json.MarshalWrite(w, map[string]any{"choices": []any{choice}})
		}))
		t.Cleanup(server.Close)
		f := newFake(t, "2")
		f.Results, f.Seed = t.TempDir(), 5
		f.Versus = Server{URL: fmt.Sprintf("http://me:hunter2@%s/v1?key=hunter2", server.Listener.Addr()), Model: "rival"}
		report, _ := f.mustRun(t)
		if report.Versus.Wins != 1 || string(last) != want || strings.Contains(testutil.ReadFile(t, report.Results), "hunter2") {
			t.Errorf("%s got %s, and gave %+v", route, last, report.Versus)
		}
		if report, _ = f.mustRun(t); report.Resumed != 1 {
			t.Errorf("the same server gave %+v", report)
		}
		reply = "3"
		if report, _ = f.mustRun(t); report.Resumed != 0 || report.Versus.Losses != 1 {
			t.Errorf("another model at %s gave %+v", route, report)
		}
	}
}
