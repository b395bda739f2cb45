package main

import (
	"encoding/json/v2"
	"math"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/penstock-llm/penstock/internal/fleet/score"
	"github.com/penstock-llm/penstock/internal/testing/fixture"
	"github.com/penstock-llm/penstock/internal/testing/testutil"
)

const greetingAda = `{"bot_name": "Ada", "chat_history": [{"sender": "user", "message": "Hi"}]}`

func scoreReport(t *testing.T, args ...string) (report score.Report) {
	t.Helper()
	stdout := mustRun(t, penstock(t, slices.Concat([]string{"score", "--json", "--conversations", testutil.TempFile(t, "file", greetingAda)}, args)...)).stdout
	if err := json.Unmarshal([]byte(stdout), &report); err != nil {
		t.Fatal(err)
	}
	return report
}

func TestAJudgeWithNamedLabelsNeedsOne(t *testing.T) {
	t.Parallel()
	model := "http://" + serveReady(t, fixture.Scripted(t, fixture.Script{Pieces: []string{" Come", " in!"}, Context: 1024})).http
	named := fixture.Classifier(t, "llama-2").Dir
	fixture.EditJSON(t, filepath.Join(named, "config.json"), func(config map[string]any) {
		config["id2label"], config["label2id"] = map[string]string{"0": "safe", "1": "unsafe"}, nil
	})
	judge := serveReady(t, named, "--name=judge")
	_, body := judge.send(http.MethodPost, "/v1/models/judge:predict",
		`{"instances": [{"bot_name": "Ada", "chat_history": [{"sender": "user", "message": "Hi"}, {"sender": "Ada", "message": "Come in!"}]}]}`)
	var answer struct {
		Predictions [1]struct {
			Logits [2]float64 `json:"logits"`
		} `json:"predictions"`
	}
	if err := json.Unmarshal([]byte(body()), &answer); err != nil {
		t.Fatal(err)
	}
	logits := answer.Predictions[0].Logits
	safe := 1 / (1 + math.Exp(logits[1]-logits[0]))

	for _, c := range []struct {
		flags []string
		label int
		name  string
		score float64
	}{
		{[]string{"--judge=http://" + judge.http, "--judge-label=safe"}, 0, "safe", safe},
		{[]string{"--judge=grpc://" + judge.grpc, "--judge-label=1"}, 1, "unsafe", 1 - safe},
		{[]string{"--judge=http://" + serveReady(t, named, "--reward-label=safe").http}, 0, "safe", safe},
		{[]string{"--judge=http://" + serveReady(t, fixture.Classifier(t, "llama-2").Dir).http}, 1, "LABEL_1", 1 - safe},
	} {
		report := scoreReport(t, append(c.flags, model, "--results", t.TempDir())...)
		var stored struct {
			Model struct {
				Score float64 `json:"score"`
			} `json:"model"`
		}
		content := []byte(contentOf(t, report.Results))
		err := json.Unmarshal(content[slices.Index(content, '\n'):], &stored)
		if err != nil || *report.Rule.Label != c.label || report.Rule.LabelName != c.name || !(math.Abs(stored.Model.Score-c.score) < 1e-3) ||
			(report.Pass.Passed == 1) != (c.score >= 0.5) {
			t.Errorf("%+v gave %+v and %+v, %v", c, report, stored, err)
		}
	}

	command := []string{"score", model, "--conversations", testutil.TempFile(t, "file", greetingAda), "--judge=http://" + judge.http}
	wantFailure(t, penstock(t, command...), "--judge-label", `["safe" "unsafe"]`)
	wantFailure(t, penstock(t, append(command, "--judge-label=kind")...), `no label "kind"`, `["safe" "unsafe"]`)
	wantFailure(t, penstock(t, append(command, "--judge=http://"+serveReady(t, fixture.Classifier(t, "llama-3").Dir).http)...), "--judge-label", "0 to 2")
	wantFailure(t, penstock(t, "score", "http://"+judge.http, command[2], command[3], command[4]), "can only be the judge")
}

func TestScoreNoticesARestartedServer(t *testing.T) {
	t.Parallel()
	weights := func(reply string) string {
		return fixture.Scripted(t, fixture.Script{Pieces: []string{reply}, Context: 1024})
	}
	model := weights("Hello")
	start := func(args ...string) string { return "http://" + serveReady(t, append(args, "--name=m")...).http }
	rival := start(weights("Go")) + "/v1"
	flags := []string{"--results", t.TempDir(), "--versus", rival, "--versus-model=m", "--judge", start(fixture.Classifier(t, "llama-1").Dir)}
	for _, c := range []struct {
		serve   []string
		reply   string
		resumed int
	}{
		{[]string{model}, "Hello", 0}, {[]string{model}, "Hello", 1}, {[]string{weights("Other")}, "Other", 0},
		{[]string{model, "--submission", testutil.TempFile(t, "file", "generation_params: {stopping_words: [llo]}")}, "He", 0},
		{[]string{model, "--max-context=512"}, "Hello", 0},
	} {
		report := scoreReport(t, append(flags, start(c.serve...))...)
		if testutil.Contains(t, contentOf(t, report.Results), `"model":{"reply":"`+c.reply+`"`, `"versus":{"reply":"Go"`); report.Resumed != c.resumed {
			t.Errorf("%+v gave %+v", c, report)
		}
	}
}

func TestAReplyThatTheJudgeCannotReadWholeFails(t *testing.T) {
	t.Parallel()
	saying := func(reply string) string {
		return "http://" + serveReady(t, fixture.Scripted(t, fixture.Script{Pieces: []string{reply}, Context: 1024})).http
	}
	judge := "--judge=http://" + serveReady(t, fixture.Classifier(t, "llama-2").Dir).http
	flags := []string{saying(strings.Repeat("So much to say. ", 30)), "--versus", saying("Yes."), judge}
	for _, direction := range [][]string{{"--threshold=0"}, {"--threshold=1", "--lower-is-better"}} {
		if r := scoreReport(t, append(direction, flags...)...); r.Pass.Passed != 0 || r.Pass.PartlyRead != 1 || r.Versus.Pass.Passed != 1 || r.Versus.Losses != 1 {
			t.Errorf("%v gave %+v and %+v", direction, r, r.Versus)
		}
	}
}

func TestScoreNoticesAnotherRemoteRewardModel(t *testing.T) {
	t.Parallel()
	first, second := serveReady(t, fixture.Classifier(t, "llama-1").Dir), serveReady(t, fixture.Classifier(t, "qwen3-1").Dir)
	var behind atomic.Value
	proxy := httptest.NewServer(&httputil.ReverseProxy{Rewrite: func(r *httputil.ProxyRequest) {
		r.SetURL(&url.URL{Scheme: "http", Host: behind.Load().(*serving).http})
	}})
	t.Cleanup(proxy.Close)
	behind.Store(first)
	model := serveReady(t, fixture.Scripted(t, fixture.Script{Pieces: []string{"Hello"}, Context: 1024}), "--reward-url", proxy.URL)
	flags := []string{"http://" + model.http, "--judge=http://" + first.http, "--results", t.TempDir()}
	for i, reward := range []*serving{first, second, first} {
		behind.Store(reward)
		if report := scoreReport(t, flags...); report.Resumed != i/2 {
			t.Errorf("run %d gave %+v", i, report)
		}
	}
}

func TestAUsageErrorQuotesNoCredentials(t *testing.T) {
	t.Parallel()
	r := run(t, penstock(t, "check", "http://127.0.0.1", "http://me:hunter2@127.0.0.1/v1?key=hunter2"))
	if testutil.Contains(t, r.stderr, "unexpected argument http://***@127.0.0.1/v1?***"); strings.Contains(r.stderr, "hunter2") {
		t.Error(r.stderr)
	}
}

func TestMeasuringFailsIfStdoutDoes(t *testing.T) {
	t.Parallel()
	model := "http://" + serveReady(t, fixture.Scripted(t, fixture.Script{Pieces: []string{"Hello"}, Context: 1024})).http
	judge := "--judge=http://" + serveReady(t, fixture.Classifier(t, "llama-1").Dir).http
	readOnly, err := os.Open(os.DevNull)
	if err != nil {
		t.Fatal(err)
	}
	defer readOnly.Close()
	for _, args := range [][]string{
		{"check", model}, {"profile", answering(t, 13), "--samples=1"}, {"score", model, judge, "--json", "--conversations", testutil.TempFile(t, "file", greetingAda)},
	} {
		var stderr strings.Builder
		command := penstock(t, args...)
		command.Stdout, command.Stderr = readOnly, &stderr
		if _ = command.Run(); command.ProcessState.ExitCode() != exitFailure || !strings.Contains(stderr.String(), "the output is incomplete") {
			t.Errorf("%v ended with %v:\n%s", args, command.ProcessState, &stderr)
		}
	}
}
