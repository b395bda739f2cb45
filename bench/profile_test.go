package bench

import (
	"context"
	"encoding/json/v2"
	"errors"
	"fmt"
	"io"
	"maps"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"
)

const goodReply = `{"predictions": [{"text": "x", "input_tokens": 40, "output_tokens": 5, "cached_tokens": 1}]}`

// serve starts a server of the model org/name, whose predict calls are counted from 0.
func serve(t *testing.T, predict func(call int, w http.ResponseWriter, r *http.Request)) Options {
	var calls atomic.Int64
	mux := http.NewServeMux()
	mux.HandleFunc("GET /v1/models", func(w http.ResponseWriter, _ *http.Request) {
		fmt.Fprint(w, `{"models": ["org/name", "alias"]}`)
	})
	mux.HandleFunc("POST /v1/models/org/name:predict", func(w http.ResponseWriter, r *http.Request) {
		predict(int(calls.Add(1))-1, w, r)
	})
	server := httptest.NewServer(mux)
	t.Cleanup(server.Close)
	return Options{URL: server.URL, Concurrency: []int{1}, Samples: 1, Workload: Workload{40, 5, 3}}
}

func answer(_ int, w http.ResponseWriter, _ *http.Request) { fmt.Fprint(w, goodReply) }

func TestRequests(t *testing.T) {
	var prompts sync.Map
	o := serve(t, func(_ int, w http.ResponseWriter, r *http.Request) {
		var body struct {
			Instances []struct {
				IDs []int `json:"input_ids"`
			} `json:"instances"`
			Parameters map[string]any `json:"parameters"`
		}
		if err := json.UnmarshalRead(r.Body, &body); err != nil || len(body.Instances) != 1 {
			t.Errorf("got %+v, %v", body, err)
			return
		}
		want := map[string]any{"max_output_tokens": 5.0, "best_of": 3.0, "ignore_eos": true, "temperature": 0.9, "top_k": 80.0, "min_p": 0.05}
		ids := body.Instances[0].IDs
		if _, seen := prompts.LoadOrStore(fmt.Sprint(ids), true); seen || len(ids) != 40 || slices.Max(ids) > 255 || !maps.Equal(body.Parameters, want) {
			t.Errorf("got %+v; prompt seen before: %v", body, seen)
		}
		fmt.Fprint(w, goodReply)
	})
	base := o.URL
	for _, suffix := range []string{"", "/", "/v1", "/v1/models/org/name:predict"} {
		o.URL, o.Samples = base+suffix, 4
		summary, err := Profile(t.Context(), o)
		if err != nil {
			t.Fatalf("%s: %v", o.URL, err)
		}
		if l := summary.Levels[0]; l.Errors != 0 || l.InputTokens != 160 || l.OutputTokens != 20 || l.CachedTokens != 4 {
			t.Errorf("%s: got %+v", o.URL, l)
		}
	}
}

func TestAScoreIsAWholeReply(t *testing.T) {
	o := serve(t, func(_ int, w http.ResponseWriter, _ *http.Request) {
		fmt.Fprint(w, `{"predictions": [{"score": 0, "logits": [0], "input_tokens": 40}]}`)
	})
	if summary, err := Profile(t.Context(), o); err != nil || summary.Levels[0].Errors != 0 || summary.Levels[0].InputTokens != 40*o.Samples {
		t.Errorf("got %+v, %v", summary, err)
	}
}

func TestClosedLoop(t *testing.T) {
	const clients = 4
	var open atomic.Int64
	// No request of a wave is answered until all of them have arrived.
	waves := []chan struct{}{make(chan struct{}), make(chan struct{})}
	o := serve(t, func(call int, w http.ResponseWriter, _ *http.Request) {
		if n := open.Add(1); n > clients {
			t.Errorf("%d requests at once", n)
		}
		if call%clients == clients-1 {
			close(waves[call/clients])
		}
		<-waves[call/clients]
		open.Add(-1)
		fmt.Fprint(w, goodReply)
	})
	o.Concurrency, o.Samples = []int{clients}, clients*len(waves)
	if summary, err := Profile(t.Context(), o); err != nil || summary.Levels[0].Errors != 0 {
		t.Errorf("got %+v, %v", summary, err)
	}
}

func TestErrorsAreCountedByCause(t *testing.T) {
	o := serve(t, func(call int, w http.ResponseWriter, _ *http.Request) {
		switch call {
		case 0, 1:
			http.Error(w, `{"error": "full", "code": "QUEUE_FULL"}`, http.StatusTooManyRequests)
		case 2:
			w.WriteHeader(http.StatusBadGateway)
		case 3:
			fmt.Fprint(w, `{"predictions": ["out of pages"]}`)
		case 4:
			fmt.Fprint(w, `{"predictions": [{"output_tokens": 4}]}`)
		case 5:
			panic(http.ErrAbortHandler)
		default:
			fmt.Fprint(w, goodReply)
		}
	})
	o.Samples = 8
	summary, err := Profile(t.Context(), o)
	if err != nil {
		t.Fatal(err)
	}
	want := map[string]int{"QUEUE_FULL": 2, "HTTP 502": 1, "bad reply": 1, "short reply": 1, "connection": 1}
	if l := summary.Levels[0]; !maps.Equal(l.ErrorsByCause, want) || l.Errors != 6 || l.OutputTokens != 10 {
		t.Errorf("got %+v", l)
	}
}

func TestLevelWithoutSuccessEndsTheSweep(t *testing.T) {
	o := serve(t, func(_ int, _ http.ResponseWriter, r *http.Request) {
		_, _ = io.Copy(io.Discard, r.Body)
		<-r.Context().Done()
	})
	o.URL += "/v1/models/org/name:predict"
	o.Concurrency, o.Samples, o.RequestTimeout = []int{1, 2}, 2, time.Millisecond
	summary, err := Profile(t.Context(), o)
	if err == nil || !strings.Contains(err.Error(), "every request failed at concurrency 1; the first with timeout") {
		t.Errorf("got %v", err)
	}
	if len(summary.Levels) != 1 || summary.Levels[0].Latency != nil {
		t.Errorf("got %+v", summary)
	}
}

func TestInterruptKeepsFinishedLevels(t *testing.T) {
	ctx, interrupt := context.WithCancel(t.Context())
	o := serve(t, func(call int, w http.ResponseWriter, _ *http.Request) {
		if call == 6 {
			interrupt()
		}
		fmt.Fprint(w, goodReply)
	})
	var seen []int
	o.Concurrency, o.Samples = []int{1, 2, 3}, 3
	o.OnLevel = func(s Summary) error { seen = append(seen, len(s.Levels)); return nil }
	summary, err := Profile(ctx, o)
	if !errors.Is(err, context.Canceled) || len(summary.Levels) != 2 || !slices.Equal(seen, []int{1, 2}) {
		t.Errorf("got %d levels, reports %v and error %v", len(summary.Levels), seen, err)
	}
}

func TestBadOptions(t *testing.T) {
	good := serve(t, answer)
	for want, spoil := range map[string]func(*Options){
		"is not an HTTP URL":      func(o *Options) { o.URL = strings.TrimPrefix(o.URL, "http://") },
		"cannot list the models":  func(o *Options) { o.URL += "/elsewhere" },
		"numbers of at least 1":   func(o *Options) { o.Concurrency = []int{1, 0} },
		"cannot keep 2 clients":   func(o *Options) { o.Concurrency = []int{2} },
		"must each be at least 1": func(o *Options) { o.Workload.BestOf = 0 },
		"must not be negative":    func(o *Options) { o.RequestTimeout = -1 },
	} {
		o := good
		spoil(&o)
		if _, err := Profile(t.Context(), o); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %q", err, want)
		}
	}
}
