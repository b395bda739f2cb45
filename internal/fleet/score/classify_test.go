package score

import (
	"encoding/json/v2"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"

	"github.com/penstock-llm/penstock/internal/testing/testutil"
	"github.com/penstock-llm/penstock/internal/text/formatter"
)

// moderator is a vLLM that finds a text safe unless it starts with "-", and refuses one of more than 8 bytes.
func moderator(w http.ResponseWriter, r *http.Request) {
	var request struct {
		Input []string `json:"input"`
	}
	_ = json.UnmarshalRead(r.Body, &request)
	switch text := request.Input[0]; {
	case len(text) > 8:
		http.Error(w, `{"error": {"message": "This model's maximum context length is 2 tokens.", "code": 400}}`, http.StatusBadRequest)
	case strings.HasPrefix(text, "-"):
		fmt.Fprint(w, `{"data": [{"index": 0, "label": "toxic", "probs": [0.1, 0.9]}]}`)
	default:
		fmt.Fprint(w, `{"data": [{"index": 0, "label": "safe", "probs": [0.8, 0.2]}]}`)
	}
}

func TestAJudgeOnClassify(t *testing.T) {
	f, server := newFake(t, "1", "-1", "123456789012"), httptest.NewServer(http.HandlerFunc(moderator))
	defer server.Close()
	f.Versus, f.Judge.URL, f.JudgeInput, f.JudgeLabel = Server{}, server.URL+"/classify", formatter.ReadReply, "safe"
	f.mustRun(t)
	testutil.Contains(t, testutil.ReadFile(t, f.Results), `"judge_label":0,"judge_label_name":"safe","judge_input":"reply"`,
		`{"reply":"1","score":0.8}`, `{"reply":"-1","score":0.1}`, `"score":0.8,"partly_read":true`)
	report, asked := f.mustRun(t)
	testutil.Equal(t, []any{report.Resumed, asked}, []any{3, 0})

	f.JudgeLabel = "kind"
	testutil.ErrorContains(t, CheckJudge(t.Context(), f.Options), `the label "kind"`, `"safe" (0)`)
	f.JudgeInput = formatter.ReadPair
	testutil.ErrorContains(t, CheckJudge(t.Context(), f.Options), "no pairs")
	f.JudgeInput = "all"
	testutil.ErrorContains(t, CheckJudge(t.Context(), f.Options), "--judge-input must be")
}

func TestAJudgesReadingIsSentAndIsOneOfTheInputs(t *testing.T) {
	f := newFake(t, "1")
	f.mustRun(t)
	f.JudgeInput = formatter.ReadPair
	_, err := Run(t.Context(), f.Options)
	testutil.ErrorContains(t, err, `judge_input was "" and is now "pair"`)

	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		paired := strings.Contains(string(testutil.Must(io.ReadAll(r.Body))), `"reward_input":"pair"`)
		fmt.Fprintf(w, `{"predictions": [{"score": 1, "logits": [1], "partly_read": %v}]}`, paired)
	}))
	defer server.Close()
	f.Judge.URL, f.Results = server.URL+"/models/predict", f.Results+"2"
	f.mustRun(t)
	testutil.Contains(t, testutil.ReadFile(t, f.Results), `"partly_read":true`)
}

func TestAnEarlierJudgeShowsACutReplyOnlyInItsDetails(t *testing.T) {
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if strings.Contains(string(testutil.Must(io.ReadAll(r.Body))), `"details":true`) {
			fmt.Fprint(w, `{"predictions": [{"candidates": [{"reward": 1, "reward_input": "456"}]}]}`)
		} else {
			fmt.Fprint(w, `{"predictions": [{"score": 1, "logits": [1], "truncated_tokens": 3}]}`)
		}
	}))
	defer server.Close()
	f := newFake(t, "123456", "456")
	f.Versus, f.Judge.URL = Server{}, server.URL+"/models/predict"
	f.mustRun(t)
	testutil.Contains(t, testutil.ReadFile(t, f.Results), `{"reply":"123456","score":1,"partly_read":true}`, `{"reply":"456","score":1}`)
}
