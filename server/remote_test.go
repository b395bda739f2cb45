package server

import (
	"context"
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"time"

	"google.golang.org/grpc/codes"

	"github.com/penstock-llm/penstock/internal/base/requestid"
	"github.com/penstock-llm/penstock/internal/engine"
	"github.com/penstock-llm/penstock/internal/fleet/reward"
	"github.com/penstock-llm/penstock/internal/testing/fixture"
	"github.com/penstock-llm/penstock/internal/testing/testutil"
)

func scoringAt(t *testing.T, o reward.Options) *harness {
	t.Helper()
	scorer := testutil.Must(reward.New(o))
	t.Cleanup(scorer.Close)
	return serveRanked(t, fixture.Tiny(t, "llama"), engine.Options{NoPrefixCache: true}, ranking{scorer: scorer})
}

func TestRemoteScoresAreTheLocalOnes(t *testing.T) {
	scorer, local := classifier(t, "llama2-2"), rewarded(t, 30)
	for _, path := range []string{"", "/v1/", predictPath, "/models/alias/predict"} {
		remote := scoringAt(t, reward.Options{URL: scorer.URL + path, Formatter: terseTurns(), MaxInputTokens: new(int64(30))})
		for _, instance := range []obj{talk(nil, "a</s>b"), talk(nil, "Hi", "The water runs down", "Is it cold?"), {"text": "a</s>"}, {"input_ids": ids(20, 1)}} {
			got := remote.predictOne(t, instance, bestOfFive)
			if testutil.Equal(t, got, local.predictOne(t, instance, bestOfFive), "prediction"); got["reward"] == nil {
				t.Fatalf("nothing was scored: %v", got)
			}
		}
	}

	// The template's </s> is a token, and the user's is not, so the same text read as raw text differs.
	best := local.predictOne(t, talk(nil, "a</s>b"), bestOfFive)["candidates"].([]any)[0].(obj)
	input := best["reward_input"].(string)
	if !strings.HasPrefix(input, "You: a</s>b\n</s>") || scorer.predictOne(t, obj{"text": input}, nil)["score"] == best["reward"] {
		t.Errorf("the user's spelling became a token in %q", input)
	}
}

func TestASharedScorerTakesAGroupWiderThanItsPool(t *testing.T) {
	scorer := listen(t).load(t, fixture.Classifier(t, "llama2-2").Dir, engine.Options{KVPages: 8, PageSize: 8})
	remote := scoringAt(t, reward.Options{URL: scorer.URL, Formatter: terseTurns()})
	instance, wide := talk(nil, "Is it cold?"), with(bestOfFive, obj{"best_of": 20})
	testutil.Equal(t, remote.predictOne(t, instance, wide), rewarded(t, 0).predictOne(t, instance, wide), "prediction")
	testutil.Equal(t, scorer.rewardMetric(t, "kv_pages_used"), 0, "pages held")
}

func TestARemoteFailureIsTheCause(t *testing.T) {
	answering := func(status int, body string) string {
		s := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
			if status == 0 {
				panic(http.ErrAbortHandler)
			}
			w.Header().Set("Location", "/elsewhere")
			w.WriteHeader(status)
			_, _ = io.WriteString(w, body)
		}))
		t.Cleanup(s.Close)
		return s.URL
	}
	for _, c := range []struct {
		url, code string
		status    int
		rpcCode   codes.Code
		cause     string
	}{
		{listen(t).URL, "NOT_READY", 503, codes.Unavailable, "the model is still loading"},
		{scripted(t, "hi").URL, "INTERNAL", 500, codes.Internal, "this model generates text"},
		{classifier(t, "gpt2-1").URL + "/v1/models/other:predict", "INTERNAL", 500, codes.Internal, `there is no model "other"`},
		{answering(429, `{"error": "the queue is full", "code": "QUEUE_FULL"}`), "QUEUE_FULL", 429, codes.ResourceExhausted, "the queue is full"},
		{answering(502, "<html>"), "NOT_READY", 503, codes.Unavailable, "Bad Gateway"},
		{answering(307, ""), "INTERNAL", 500, codes.Internal, "Temporary Redirect"},
		{answering(200, `{"predictions": [{"candidates": [{"reward": 1}, null]}]}`), "INTERNAL", 500, codes.Internal, "did not score every candidate"},
		{answering(0, ""), "NOT_READY", 503, codes.Unavailable, "did not answer"},
	} {
		h := scoringAt(t, reward.Options{URL: strings.Replace(c.url, "//", "//user:secret@", 1)})
		for _, p := range []protocol{predictRoute, chatStream, generateRPC} {
			r := h.Ask(t, p, "a", obj{"best_of": 2, "max_tokens": 2}).Fails(t, c.code, c.status, c.rpcCode, "the reward server at 127.0.0.1", c.cause)
			if r.Retry != (c.status != 500) || strings.Contains(r.Message+h.log.String(), "secret") || !strings.Contains(h.log.String(), "the reward server") {
				t.Errorf("got %+v, and the log\n%s", r, h.log.String())
			}
		}
	}
}

func TestRemoteScoringEndsWithItsRequest(t *testing.T) {
	asked, left := make(chan string, 2), make(chan struct{}, 2)
	silent := httptest.NewServer(http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) {
		_, _ = io.Copy(io.Discard, r.Body) // only then is a closed connection noticed
		asked <- r.Header.Get(requestid.Header)
		<-r.Context().Done()
		left <- struct{}{}
	}))
	t.Cleanup(silent.Close)
	parameters := obj{"best_of": 2, "max_tokens": 2}

	ctx, cancel := context.WithCancel(t.Context())
	done := scoringAt(t, reward.Options{URL: silent.URL}).Start(ctx, predictRoute, "id-1", "a", parameters)
	testutil.Equal(t, <-asked, "id-1", "request id")
	cancel()
	<-left
	<-done

	scoringAt(t, reward.Options{URL: silent.URL, Timeout: time.Millisecond}).Ask(t, predictRoute, "a", parameters).
		Fails(t, "NOT_READY", http.StatusServiceUnavailable, codes.Unavailable, "--reward-timeout of 1ms")
}
