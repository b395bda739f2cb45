package main

import (
	"encoding/json"
	"fmt"
	"math"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/penstock-llm/penstock/internal/fleet/score"
	"github.com/penstock-llm/penstock/internal/testing/fixture"
	"github.com/penstock-llm/penstock/internal/testing/testutil"
)

func TestScore(t *testing.T) {
	t.Parallel()
	serve := func(args ...string) *serving {
		s := startServing(t, penstock(t, append([]string{"serve"}, args...)...))
		s.await("Try:")
		go func() { // a full pipe would block the server
			for more := true; more; more = s.log.Scan() {
				continue
			}
		}()
		return s
	}
	model := serve(fixture.Scripted(t, fixture.Script{Pieces: []string{" Come", " in!"}, Context: 1024}), "--api-key=sesame")
	rival := serve(fixture.Scripted(t, fixture.Script{Pieces: []string{" Go", " away."}, Context: 1024}))
	judge := serve(fixture.Classifier(t, "llama-3").Dir, "--name=judge")

	const chat = `{"bot_name": "Ada", "chat_history": [{"sender": "user", "message": %q}%s]}`
	messages := []string{"Hi", "Is it raining?", "Who are you?", strings.Repeat("More than the judge can read. ", 20)}
	file := "\ufeff"
	for _, message := range messages {
		file += fmt.Sprintf(chat, message, "") + "\r\n\r\n"
	}
	// askJudge gives the probability of label 2, as a user would find it.
	askJudge := func(message, reply string) float64 {
		instance := fmt.Sprintf(chat, message, fmt.Sprintf(`, {"sender": "Ada", "message": %q}`, reply))
		_, body := judge.send(http.MethodPost, "/v1/models/judge:predict", `{"instances": [`+instance+`], "parameters": {"max_input_tokens": 64}}`)
		var answer struct{ Predictions []struct{ Logits [3]float64 } }
		if err := json.Unmarshal([]byte(body()), &answer); err != nil || len(answer.Predictions) != 1 {
			t.Fatalf("the judge gave %+v, %v", answer, err)
		}
		l := answer.Predictions[0].Logits
		return math.Exp(l[2]) / (math.Exp(l[0]) + math.Exp(l[1]) + math.Exp(l[2]))
	}
	var scores []float64
	wins := 0
	for _, message := range messages {
		if scores = append(scores, askJudge(message, "Come in!")); scores[len(scores)-1] > askJudge(message, "Go away.") {
			wins++
		}
	}
	slices.Sort(scores)

	command := func(url string, args ...string) []string {
		return append([]string{"score", url, "--api-key=sesame", "--judge=http://" + judge.http, "--judge-label=2", "--conversations", testutil.TempFile(t, "file", file)}, args...)
	}
	compare := command("http://"+model.http, "--versus=grpc://"+rival.grpc, fmt.Sprint("--threshold=", (scores[0]+scores[1])/2), "--results", t.TempDir())
	var report score.Report
	if err := json.Unmarshal([]byte(mustRun(t, penstock(t, append(compare, "--json")...)).stdout), &report); err != nil {
		t.Fatal(err)
	}
	if c := report.Versus; report.Scored != 4 || report.Pass.Passed != 3 || c.Wins != wins || c.Losses != 4-wins {
		t.Errorf("got %+v and %+v, want %d wins", report, c, wins)
	}
	stored, _ := os.ReadFile(report.Results)
	testutil.Contains(t, string(stored), "model-labelled", `"reply":"Come in!"`, `"reply":"Go away."`)
	testutil.Contains(t, mustRun(t, penstock(t, compare...)).stdout, "4 of them in an earlier run", "0.7500, standard error 0.2165064", "Elo difference", "model-labelled")
	testutil.Contains(t, mustRun(t, penstock(t, command("http://"+rival.http, "--versus=http://"+rival.http)...)).stdout, "0 won, 4 tied, 0 lost")

	for want, args := range map[string][]string{
		"was made with other inputs":  append(slices.Clip(compare), "--seed=1", "--results", report.Results),
		"its labels are 0 to 2":       append(slices.Clip(compare), "--judge-label=3"),
		"must be from 0 to 1":         append(slices.Clip(compare), "--threshold=50"),
		"serve a sequence classifier": append(slices.Clip(compare), "--judge=http://"+rival.http),
		"can only be the judge":       command("http://" + judge.http),
		"OpenAI route":                command("http://" + rival.http + "/v1"),
		"UNAUTHENTICATED":             command("http://"+rival.http, "--versus=grpc://"+model.grpc),
	} {
		wantFailure(t, penstock(t, args...), want)
	}
	good := file
	file = good + "{}"
	wantFailure(t, penstock(t, command("http://"+model.http)...), "line 9: bot_name is missing")
	file = good + fmt.Sprintf(chat, strings.Repeat("More than the model can read. ", 200), "")
	testutil.Contains(t, wantFailure(t, penstock(t, command("http://"+model.http)...), "line 9: the model at", "CONTEXT_TOO_LONG"), "4 of 5 conversations")
}

func TestScoreOutlivesAHangUpUnderNohup(t *testing.T) {
	t.Parallel()
	started := make(chan *os.Process, 1)
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		process := <-started
		started <- process
		_ = process.Signal(syscall.SIGHUP) // it may have ended, which fails the test
		w.WriteHeader(http.StatusServiceUnavailable)
	}))
	defer server.Close()
	url := server.URL + "/v1/models/m:predict"
	plain := penstock(t, "score", url, "--judge", url, "--retries=1", "--conversations", testutil.TempFile(t, "file", `{"bot_name": "Ada", "chat_history": []}`))
	var stderr strings.Builder
	command := exec.CommandContext(t.Context(), "nohup", plain.Args...)
	command.Dir, command.Env, command.Stderr = plain.Dir, plain.Env, &stderr
	if err := command.Start(); err != nil {
		t.Fatal(err)
	}
	started <- command.Process
	_ = command.Wait() // the message says how it ended
	testutil.Contains(t, stderr.String(), "failed with", "503")
}
