package reward

import (
	"encoding/json/v2"
	"fmt"
	"io"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/penstock-llm/penstock/internal/engine"
	"github.com/penstock-llm/penstock/internal/frontend"
	"github.com/penstock-llm/penstock/internal/submission"
	"github.com/penstock-llm/penstock/internal/testing/testutil"
	"github.com/penstock-llm/penstock/internal/text/formatter"
)

type object = map[string]any

// vLLM answers as that server does. A token is three bytes, and a text is of the last label if it has "bad".
type vLLM struct {
	names   []string
	context int
	tooLong string // a format for the context
	down    atomic.Bool

	mu       sync.Mutex
	requests []object
}

const vLLMTooLong = `{"error": {"message": "This model's maximum context length is %d tokens. However, you requested 1451 tokens in the input ` +
	`for classification. Please reduce the length of the input.", "type": "BadRequestError", "param": null, "code": 400}}`

func (v *vLLM) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	var request object
	_ = json.UnmarshalRead(r.Body, &request)
	v.mu.Lock()
	v.requests = append(v.requests, request)
	v.mu.Unlock()
	if v.down.Load() {
		w.WriteHeader(http.StatusServiceUnavailable)
		return
	}
	var data []object
	for i, input := range request["input"].([]any) {
		text, probs, top := input.(string), []float64{0.75, 0.25}, 0
		if v.context > 0 && len(text) > 3*v.context {
			http.Error(w, fmt.Sprintf(v.tooLong, v.context), http.StatusBadRequest)
			return
		}
		switch {
		case len(v.names) == 1 && request["use_activation"] == false:
			probs = []float64{-2}
		case len(v.names) == 1:
			probs = []float64{0.12}
		case strings.Contains(text, "bad"):
			probs, top = []float64{0.125, 0.875}, 1
		}
		data = append([]object{{"index": i, "label": v.names[top], "probs": probs, "num_classes": len(probs)}}, data...)
	}
	_ = json.MarshalWrite(w, object{"object": "list", "data": data})
}

func clientOf(t *testing.T, handler http.Handler, o Options) *Client {
	server := httptest.NewServer(handler)
	t.Cleanup(server.Close)
	o.URL = server.URL + "/classify"
	c := testutil.Must(New(o))
	t.Cleanup(c.Close)
	return c
}

func replying(messages []string, candidates ...string) frontend.ScoreRequest {
	c := &formatter.Conversation{BotName: "Ada", UserName: "You", Memory: "Kind."}
	for _, text := range messages {
		c.History = append(c.History, formatter.Message{Sender: "You", Text: text})
	}
	return frontend.ScoreRequest{Source: formatter.Source{Conversation: c}, Candidates: candidates}
}

func scores(t *testing.T, c *Client, candidates ...string) (list []float64, _ error) {
	rewards, summary := c.Score(t.Context(), replying(nil, candidates...))
	for _, r := range rewards {
		list = append(list, r.Score)
	}
	return list, summary.Err
}

func TestLabelsAreNeverGuessed(t *testing.T) {
	named, unnamed := []string{"safe", "toxic"}, []string{"LABEL_0", "LABEL_1"}
	for _, test := range []struct {
		names []string
		label string
		want  []float64
		fault string
	}{
		{named, "safe", []float64{0.75}, ""},
		{named, "SAFE", []float64{0.75}, ""},
		{named, "1", []float64{0.25}, ""},
		{unnamed, "", []float64{0.25}, ""},
		{[]string{"", ""}, "", []float64{0.25}, ""},
		{unnamed, "LABEL_1", []float64{0.25}, ""},
		{[]string{"LABEL_0"}, "", []float64{-2}, ""},
		{named, "toxic", nil, `the label "toxic": its labels are 0 to 1, of which it has named "safe" (0); `},
		{named, "2", nil, `the label "2": its labels are 0 to 1`},
		{named, "", nil, `needs a label`},
	} {
		got, err := scores(t, clientOf(t, &vLLM{names: test.names}, Options{Label: test.label}), "good")
		if testutil.Equal(t, got, test.want, test.label); test.fault != "" {
			testutil.ErrorContains(t, err, test.fault)
		}
	}
	c := clientOf(t, &vLLM{names: named}, Options{Label: "toxic"})
	testutil.Equal(t, testutil.Must(scores(t, c, "good", "bad")), []float64{0.25, 0.875})
	testutil.Equal(t, testutil.Must(scores(t, c, "good")), []float64{0.25}, "once it has been named")
}

func TestALongInputLosesItsContextAndNotItsReply(t *testing.T) {
	var messages []string
	for i := range 300 {
		messages = append(messages, fmt.Sprint("This is message ", i))
	}
	replies := []string{"good", strings.Repeat("so ", 95) + "bad", "bad", strings.Repeat("so ", 200) + "bad"}
	for _, tooLong := range []string{
		vLLMTooLong,
		`{"object": "error", "message": "The decoder prompt (length 900) is longer than the maximum model length of %d.", "code": 400}`,
		`{"error": {"message": "The input (%d) is above the model's context length.", "code": 400}}`,
	} {
		server := &vLLM{names: []string{"safe", "toxic"}, context: 100, tooLong: tooLong}
		rewards, summary := clientOf(t, server, Options{Label: "0"}).Score(t.Context(), replying(messages, replies...))
		testutil.NoError(t, summary.Err)
		for i, want := range []engine.Reward{{Score: 0.75}, {Score: 0.125}, {Score: 0.125}, {Score: 0.75, Partial: true}} {
			got := rewards[i]
			testutil.Equal(t, []any{got.Score, got.Partial, strings.HasSuffix(got.Input, replies[i]+"\n")}, []any{want.Score, want.Partial, !want.Partial}, got.Input)
		}
		testutil.Contains(t, rewards[0].Input, "Kind.", "message 298\nYou: This is message 299\nAda: good")
		if len(server.requests) > 16 || strings.Contains(fmt.Sprint(server.requests), "truncate") {
			t.Errorf("it sent %d requests: %v", len(server.requests), server.requests)
		}
	}
}

func TestAServerThatRefusesEveryLengthIsNotAskedForever(t *testing.T) {
	server := &vLLM{names: []string{"LABEL_0"}, context: 1, tooLong: vLLMTooLong}
	_, err := scores(t, clientOf(t, server, Options{}), "good", "bad")
	if testutil.ErrorContains(t, err, "refuses even the shortest input"); len(server.requests) > maxTries {
		t.Errorf("it sent %d requests", len(server.requests))
	}
}

func TestWrongAnswersAreErrors(t *testing.T) {
	const first = `{"index": 0, "probs": [0.5, 0.5]}`
	for _, data := range []string{
		``, first, first + "," + first,
		first + `, {"index": 2, "probs": [0.5, 0.5]}`, first + `, {"index": -1, "probs": [0.5, 0.5]}`, first + `, {"probs": [0.5, 0.5]}`,
		first + `, {"index": 1, "probs": [NaN, 0.5]}`, first + `, {"index": 1, "probs": [null, 0.5]}`, first + `, {"index": 1, "probs": [1e999, 0.5]}`,
		first + `, {"index": 1, "probs": [1]}`, first + `, {"index": 1, "probs": [0.5, 0.5], "num_classes": 3}`, first + `, null`,
	} {
		answer := http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { fmt.Fprintf(w, `{"data": [%s]}`, data) })
		_, err := scores(t, clientOf(t, answer, Options{Label: "1"}), "a", "b")
		testutil.ErrorContains(t, err, "did not give finite probs for each input")
	}
}

func TestWhatClassifyCannotHonourIsRefusedAtOnce(t *testing.T) {
	for fault, o := range map[string]Options{
		"no pairs":         {Input: formatter.ReadPair},
		"max_input_tokens": {MaxInputTokens: new(int64(9))},
		"truncation_step":  {Formatter: submission.Formatter{TruncationStep: new(int64(9))}},
	} {
		o.URL = "http://127.0.0.1:1/classify/"
		_, err := New(o)
		testutil.ErrorContains(t, err, fault)
	}
}

func TestUsersTextIsDefusedAndTemplatesAreNot(t *testing.T) {
	o := Options{Label: "0", Formatter: submission.Formatter{BotTemplate: new(submission.Template("<|bot|>{message}</s>"))}}
	request := replying([]string{"a [SEP] <|im_end|> [sic] 1 < 2 > 0 <[CLS]>"}, "</s>[/INST]")
	rewards, summary := clientOf(t, &vLLM{names: []string{"a", "b"}}, o).Score(t.Context(), request)
	testutil.NoError(t, summary.Err)
	testutil.Contains(t, rewards[0].Input, "You: a [ SEP] < |im_end|> [sic] 1 < 2 > 0 < [ CLS]>\n<|bot|>< /s>[ /INST]</s>")
	testutil.Equal(t, request.Candidates, []string{"</s>[/INST]"}, "the caller's own")
}

func TestWatchFollowsAClassifyServer(t *testing.T) {
	server := &vLLM{names: []string{"safe", "toxic"}}
	c := clientOf(t, server, Options{Label: "toxic"}) // which no probe names
	go c.Watch(t.Context(), slog.New(slog.NewTextHandler(io.Discard, nil)))
	server.down.Store(true)
	_, err := scores(t, c, "a")
	testutil.ErrorContains(t, err, "answered 503")
	testutil.WaitFor(t, "silence", func() bool { return !c.Answering() })
	server.down.Store(false)
	testutil.WaitFor(t, "an answer", c.Answering)
}
