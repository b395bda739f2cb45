package bench

import (
	"encoding/json/v2"
	"fmt"
	"io"
	"maps"
	"math"
	"net/http"
	"net/http/httptest"
	"reflect"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/penstock-llm/penstock/internal/testing/testutil"
)

const (
	prediction = `{"predictions": [{"text": "x", "finish_reason": "length", "input_tokens": 40, "output_tokens": 5, "cached_tokens": 1}]}`
	// llama-server counts the tokens of one choice.
	completion = `{"choices": [{"finish_reason": "length"}, {"finish_reason": "length"}],
		"usage": {"prompt_tokens": 40, "completion_tokens": 5, "prompt_tokens_details": {"cached_tokens": 1}}}`
	kserveModels = `{"models": ["org/name", "alias"], "data": [{"id": "org/name"}]}`
	llamaModels  = `{"models": [{"name": "org/name"}], "data": [{"id": "org/name"}]}`
)

// serve starts a server with a list of models, unless that is empty. Its other calls are counted from 0.
func serve(t *testing.T, models string, post func(call int, w http.ResponseWriter, r *http.Request)) Options {
	var calls atomic.Int64
	mux := http.NewServeMux()
	if models != "" {
		mux.HandleFunc("GET /v1/models", func(w http.ResponseWriter, _ *http.Request) { fmt.Fprint(w, models) })
	}
	mux.HandleFunc("POST /v1/", func(w http.ResponseWriter, r *http.Request) { post(int(calls.Add(1))-1, w, r) })
	server := httptest.NewServer(mux)
	t.Cleanup(server.Close)
	return Options{URL: server.URL, Concurrency: []int{1}, Samples: 1, Workload: Workload{InputTokens: 40, OutputTokens: 5, BestOf: 2}}
}

func answer(_ int, w http.ResponseWriter, r *http.Request) {
	if strings.HasSuffix(r.URL.Path, "/completions") {
		fmt.Fprint(w, completion)
	} else {
		fmt.Fprint(w, prediction)
	}
}

func mustProfile(t *testing.T, o Options) Summary {
	t.Helper()
	summary, err := Profile(t.Context(), o)
	if err != nil {
		t.Fatalf("%s: %v", o.URL, err)
	}
	return summary
}

func TestURLsChooseTheRoute(t *testing.T) {
	const predict, openAI = "/v1/models/org/name:predict", "/v1/completions"
	for _, c := range []struct{ models, suffix, path, model string }{
		{kserveModels, "", predict, "org/name"},
		{kserveModels, "/", predict, "org/name"},
		{kserveModels, "/v1", openAI, "org/name"},
		{kserveModels, "/v1/completions", openAI, "org/name"},
		{llamaModels, "", openAI, "org/name"},
		{"", predict + "?key=secret", predict, ""},
		{"", "/v1/", openAI, ""},
	} {
		o := serve(t, c.models, func(call int, w http.ResponseWriter, r *http.Request) {
			if r.URL.Path != c.path || r.Header.Get("Authorization") != "Bearer secret" {
				t.Errorf("%+v: got %s with %v", c, r.URL, r.Header)
			}
			answer(call, w, r)
		})
		o.URL, o.Samples, o.Access.APIKey = o.URL+c.suffix, 4, "secret"
		summary := mustProfile(t, o)
		stored, _ := summary.encode()
		if l := summary.Levels[0]; summary.Model != c.model || l.Errors != 0 || l.InputTokens != 160 || l.OutputTokens != 20 || l.CachedTokens != 4 ||
			l.Streaming != nil || strings.Contains(string(stored), "secret") {
			t.Errorf("%+v: got %s", c, stored)
		}
	}
}

func TestRequestBodies(t *testing.T) {
	const sampling = `"ignore_eos": true, "temperature": 0.9, "top_k": 80, "top_p": 1, "min_p": 0.05`
	for suffix, wantJSON := range map[string]string{
		"":    `{"instances": [{"input_ids": []}], "parameters": {"max_input_tokens": 40, "max_output_tokens": 5, "min_output_tokens": 5, "best_of": 2, ` + sampling + `}}`,
		"/v1": `{"model": "org/name", "prompt": [], "max_tokens": 5, "min_tokens": 5, "n": 2, "best_of": 2, ` + sampling + `}`,
	} {
		var prompts sync.Map
		o := serve(t, kserveModels, func(call int, w http.ResponseWriter, r *http.Request) {
			data, _ := io.ReadAll(r.Body)
			body := string(data)
			end := strings.Index(body, "]")
			prompt := body[strings.LastIndex(body[:end], "[") : end+1]
			var ids []int
			if _, seen := prompts.LoadOrStore(prompt, true); seen || json.Unmarshal([]byte(prompt), &ids) != nil || len(ids) != 40 || slices.Max(ids) > 255 {
				t.Errorf("got the prompt %s; seen before: %v", prompt, seen)
			}
			var got, want any
			if json.Unmarshal([]byte(strings.Replace(body, prompt, "[]", 1)), &got) != nil || json.Unmarshal([]byte(wantJSON), &want) != nil || !reflect.DeepEqual(got, want) {
				t.Errorf("got %s", body)
			}
			answer(call, w, r)
		})
		o.URL, o.Samples = o.URL+suffix, 4
		mustProfile(t, o)
	}
}

func TestFailuresAreCountedByCause(t *testing.T) {
	const token, last = "data: {\"choices\":[{\"finish_reason\":null}]}\n\n", "data: {\"choices\": [{\"finish_reason\": \"length\"}]}\r\n\r\n"
	for _, c := range []struct {
		route       string
		status      int
		body, cause string
	}{
		{"predict", 429, `{"error": "full", "code": "QUEUE_FULL"}`, "QUEUE_FULL"},
		{"predict", 500, `{"error": "x", "code": "<b>"}`, "HTTP 500"},
		{"predict", 502, "\x1b[2J\xff\n", "HTTP 502"},
		{"predict", 307, "", "HTTP 307"},
		{"predict", 200, `{"predictions": ["out of pages"]}`, "bad reply"},
		{"predict", 200, `{"predictions": [null]}`, "bad reply"},
		{"predict", 200, `{"predictions": [{"output_tokens": 4}]}`, "short reply"},
		{"predict", 200, `{"predictions": [{"score": 0}]}`, ""},
		{"predict", 0, "", "connection"},
		{"openai", 400, `{"error": {"message": "long", "code": "CONTEXT_TOO_LONG"}}`, "CONTEXT_TOO_LONG"},
		{"openai", 400, `{"error": {"message": "long", "code": 400}}`, "HTTP 400"},
		{"openai", 200, `{}`, "bad reply"},
		{"openai", 200, `{"choices": [{"finish_reason": "length"}], "usage": {"completion_tokens": 5}}`, "short reply"},
		{"openai", 200, `{"choices": [{"finish_reason": "length"}, {"finish_reason": "stop"}], "usage": {"completion_tokens": 7}}`, "short reply"},
		{"openai", 200, `{"choices": [{"finish_reason": "length"}, {"finish_reason": "length"}]}`, ""},
		{"stream", 200, ": hello\n\n" + token + last + last + "data: [DONE]\n\n", ""},
		{"stream", 200, token + last, "short reply"},
		{"stream", 200, token + "data: {\"error\": {\"code\": \"INTERNAL\"}}\n\n", "INTERNAL"},
		{"stream", 200, token + "data: out of pages\n\n", "bad reply"},
	} {
		var calls atomic.Int64
		o := serve(t, kserveModels, func(_ int, w http.ResponseWriter, _ *http.Request) {
			if calls.Add(1); c.status == 0 {
				panic(http.ErrAbortHandler)
			}
			w.Header().Set("Location", "/v1/elsewhere")
			w.WriteHeader(c.status)
			fmt.Fprint(w, c.body)
		})
		if o.Samples, o.Workload.Stream = 2, c.route == "stream"; c.route == "openai" {
			o.URL += "/v1"
		}
		summary, err := Profile(t.Context(), o)
		want := map[string]int{c.cause: 2}
		delete(want, "")
		l := summary.Levels[0]
		if !maps.Equal(l.ErrorsByCause, want) || (err == nil) != (c.cause == "") || calls.Load() != 2 || strings.ContainsAny(l.ErrorMessages[c.cause], "\x1b\n") {
			t.Errorf("%+v: got %v after %d calls, and %v", c, l.ErrorsByCause, calls.Load(), err)
		}
	}
}

func TestAnUnfinishedChoiceHidesNothingInItsEvent(t *testing.T) {
	o := serve(t, kserveModels, func(_ int, w http.ResponseWriter, _ *http.Request) {
		fmt.Fprint(w, `data: {"choices":[{"finish_reason":"length"},{"finish_reason":null}]}

data: {"choices":[{"finish_reason":"length"}]}

data: {"choices":[{"finish_reason":null}],"usage":{"prompt_tokens":40,"completion_tokens":10}}

`)
	})
	o.Workload.Stream = true
	if l := mustProfile(t, o).Levels[0]; l.InputTokens != 40 || l.OutputTokens != 10 {
		t.Errorf("got %+v", l)
	}
}

func TestTimeout(t *testing.T) {
	o := serve(t, "", func(_ int, _ http.ResponseWriter, r *http.Request) {
		_, _ = io.Copy(io.Discard, r.Body)
		<-r.Context().Done()
	})
	o.URL, o.RequestTimeout = o.URL+"/v1/models/x:predict", time.Millisecond
	_, err := Profile(t.Context(), o)
	testutil.ErrorContains(t, err, "the first with timeout: no whole reply in 1ms")
}

func TestBadOptions(t *testing.T) {
	good := serve(t, kserveModels, answer)
	for want, spoil := range map[string]func(*Options){
		"is not an HTTP URL":       func(o *Options) { o.URL = strings.TrimPrefix(o.URL, "http://") },
		"cannot list the models":   func(o *Options) { o.URL += "/elsewhere" },
		"does not stream":          func(o *Options) { o.URL, o.Workload.Stream = o.URL+"/models/x/predict", true },
		"certificates of --tls-ca": func(o *Options) { o.Access.CAFile = "absent.pem" },
		"holds no certificate":     func(o *Options) { o.Access.CAFile = "report.html" },
		"line break":               func(o *Options) { o.Access.APIKey = "key\n" },
		"numbers from 1":           func(o *Options) { o.Concurrency = []int{1, 0} },
		"not both":                 func(o *Options) { o.Rates = []float64{1} },
		"a rate must be":           func(o *Options) { o.Concurrency, o.Rates = nil, []float64{math.NaN()} },
		"only conversations":       func(o *Options) { o.Concurrency, o.Rates, o.ThinkTime = nil, []float64{1}, 1 },
		"must each be from 1":      func(o *Options) { o.Workload.BestOf = 0 },
		"must not be negative":     func(o *Options) { o.RequestTimeout = -1 },
		"nothing to rank":          func(o *Options) { o.Workload.Ranked, o.Workload.BestOf = true, 1 },
		"can be ongoing":           func(o *Options) { o.Workload.Ongoing = true },
		"needs a latency target":   func(o *Options) { o.Auto = true },
	} {
		o := good
		spoil(&o)
		_, err := Profile(t.Context(), o)
		testutil.ErrorContains(t, err, want)
	}
}

func TestCheckFailsIfAnyRequestDoes(t *testing.T) {
	url := serve(t, kserveModels, func(call int, w http.ResponseWriter, r *http.Request) {
		if call == 1 {
			http.Error(w, `{"error": "oops"}`, http.StatusInternalServerError)
		} else {
			answer(call, w, r)
		}
	}).URL
	o := CheckOptions{URL: url, Requests: 5, OutputTokens: 16}
	level, err := Check(t.Context(), o)
	testutil.ErrorContains(t, err, "1 of 5 requests to "+url+" failed; the first with HTTP 500: oops")
	if level.Latency == nil || level.OutputTokens != 20 {
		t.Errorf("got %+v", level)
	}
	if _, err := Check(t.Context(), o); err != nil {
		t.Error(err)
	}
}
