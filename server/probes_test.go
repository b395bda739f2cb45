package server

import (
	"context"
	"encoding/json/v2"
	"io"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/health/grpc_health_v1"

	"github.com/penstock-llm/penstock/internal/engine"
	"github.com/penstock-llm/penstock/internal/fleet/reward"
	"github.com/penstock-llm/penstock/internal/testing/fixture"
	"github.com/penstock-llm/penstock/internal/testing/testutil"
	"github.com/penstock-llm/penstock/proto/inference"
	penstockv1 "github.com/penstock-llm/penstock/proto/penstock/v1"
)

// checkEveryProbe adds those of the Open Inference Protocol.
func (h *harness) checkEveryProbe(t *testing.T, live, ready bool) {
	t.Helper()
	h.checkProbes(t, live, ready)
	rpc, ctx := h.v2RPC(), t.Context()
	testutil.Equal(t, []bool{
		testutil.Must(rpc.ServerLive(ctx, &inference.ServerLiveRequest{})).GetLive(),
		testutil.Must(rpc.ServerReady(ctx, &inference.ServerReadyRequest{})).GetReady(),
		testutil.Must(rpc.ModelReady(ctx, &inference.ModelReadyRequest{Name: testModel})).GetReady(),
		h.Get(v2Path+"/ready").Status == http.StatusOK,
		strings.Contains(string(h.Get("/v1/models/alias").Body), `"ready":true`),
	}, []bool{live, ready, ready, ready, ready}, "probes")
}

// watchHealth gives a function that waits for the next verdict. The first must be that the server is ready.
func (h *harness) watchHealth(t *testing.T) (next func() bool) {
	t.Helper()
	stream := testutil.Must(grpc_health_v1.NewHealthClient(h.Conn).Watch(t.Context(), &grpc_health_v1.HealthCheckRequest{}))
	next = func() bool {
		return testutil.Must(stream.Recv()).GetStatus() == grpc_health_v1.HealthCheckResponse_SERVING
	}
	testutil.Equal(t, next(), true, "the first verdict")
	return next
}

func TestAStuckSlotFailsEveryProbe(t *testing.T) {
	toiling(t, 2*stallTimeout, func(t *testing.T, h *harness, _ *toil) {
		next := h.watchHealth(t)
		defer h.startToil(t, 1)()
		time.Sleep(stallTimeout * 9 / 10)
		h.checkEveryProbe(t, true, true)
		testutil.Equal(t, next(), false, "the next verdict")
		h.checkEveryProbe(t, false, false)
		h.checkRefusesWork(t, "stuck")
		testutil.Equal(t, strings.Contains(h.server.Err().Error(), "--stall-timeout of 10s"), true, "the flag is named")
	})
}

func TestAStuckStepThatNobodyWaitsForReachesWatchers(t *testing.T) {
	toiling(t, 0, func(t *testing.T, h *harness, _ *toil) {
		next, held := h.watchHealth(t), h.gate.hold(anyStep)
		ctx, cancel := context.WithCancel(t.Context())
		done := h.Start(ctx, predictRoute, "", "go", nil)
		<-held
		cancel()
		<-done
		testutil.Equal(t, next(), false, "the next verdict")
		h.checkEveryProbe(t, false, false)
	})
}

// Waiting for the engine or for a client is no stall.
func TestNoSlotIsHeldWhileAReplyWaits(t *testing.T) {
	onOwnClock(t, func(t *testing.T, h *harness) {
		long := obj{"max_tokens": 12, "ignore_eos": true}
		h.BeforeReading = func(context.Context, string) { time.Sleep(3 * time.Second) }
		for _, p := range allProtocols {
			h.Ask(t, p, "go", long).OK(t)
		}
		for _, way := range allWays {
			h.askV2(t.Context(), way, asking("go", long)).ok(t)
		}
		echoed := obj{"n": 8, "echo": true, "logprobs": 5, "return_token_ids": false}
		for _, p := range []protocol{completionsRoute, completionsStream} {
			path, body := p.Request([][]int64{ids(1000, 0), ids(1000, 1)}, with(long, echoed))
			if reply := h.Post(path, body); reply.Status != http.StatusOK || len(reply.Body) < 1<<20 {
				t.Errorf("got %d, and %d bytes", reply.Status, len(reply.Body))
			}
		}
		h.checkEveryProbe(t, true, true)
	}, func(o *engine.Options) { o.StallTimeout = time.Second })
}

// fickleScorer answers with a status of the test's choosing, and with 500 to a text that has "poison".
// While it is mute, it scores nothing.
type fickleScorer struct {
	status, asked atomic.Int32
	mute          atomic.Bool
}

func (s *fickleScorer) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	defer s.asked.Add(1)
	status := int(s.status.Load())
	body, _ := io.ReadAll(r.Body)
	if strings.Contains(string(body), "poison") {
		status = http.StatusInternalServerError
	}
	if status == 0 {
		panic(http.ErrAbortHandler)
	}
	w.WriteHeader(status)
	var request penstockv1.PredictRequest
	reply := obj{}
	if json.Unmarshal(body, &request) == nil && !s.mute.Load() {
		reply["predictions"] = []obj{{"candidates": slices.Repeat([]obj{{"reward": 1}}, len(request.GetInstances()[0].GetCandidates()))}}
	}
	_ = json.MarshalWrite(w, reply)
}

func scoredBy(t *testing.T, scorer *fickleScorer, defaultBestOf int64) *harness {
	t.Helper()
	remote := httptest.NewServer(scorer)
	t.Cleanup(remote.Close)
	client := testutil.Must(reward.New(reward.Options{URL: remote.URL}))
	t.Cleanup(client.Close)
	h := listen(t)
	h.ranking.scorer, h.submission.GenerationParams.BestOf = client, &defaultBestOf
	return h.load(t, fixture.Tiny(t, "llama"), engine.Options{})
}

func TestReadinessFollowsTheScorerThatDefaultRequestsNeed(t *testing.T) {
	var scorer fickleScorer
	h, short := scoredBy(t, &scorer, 2), obj{"max_tokens": 2}
	next := h.watchHealth(t)
	for _, status := range []int32{0, http.StatusServiceUnavailable} {
		scorer.status.Store(status)
		h.Ask(t, predictRoute, "go", short).NotReady(t, "the reward server")
		testutil.Equal(t, next(), false, "the verdict")
		h.checkEveryProbe(t, true, false)
		h.Ask(t, predictRoute, "go", with(short, obj{"best_of": 1})).OK(t)

		scorer.status.Store(http.StatusOK)
		testutil.Equal(t, next(), true, "the verdict, with no traffic")
		h.checkEveryProbe(t, true, true)
	}
}

func TestAReplyWithoutScoresIsNoAnswer(t *testing.T) {
	var scorer fickleScorer
	h := scoredBy(t, &scorer, 2)
	next := h.watchHealth(t)
	scorer.status.Store(http.StatusOK)
	scorer.mute.Store(true)
	h.Ask(t, predictRoute, "go", obj{"max_tokens": 2}).Fails(t, "INTERNAL", http.StatusInternalServerError, codes.Internal, "did not score")
	testutil.Equal(t, next(), false, "the verdict")
	scorer.mute.Store(false)
	testutil.Equal(t, next(), true, "the verdict, once it scores")
}

func TestABusyScorerOrABadInputLeavesTheServerReady(t *testing.T) {
	var scorer fickleScorer
	h, short := scoredBy(t, &scorer, 2), obj{"max_tokens": 2}
	scorer.status.Store(http.StatusTooManyRequests)
	for _, p := range allProtocols {
		r := h.Ask(t, p, "go", short).Fails(t, "QUEUE_FULL", http.StatusTooManyRequests, codes.ResourceExhausted, "answered 429")
		testutil.Equal(t, r.Retry, true, "retryable")
	}
	for _, way := range allWays {
		h.askV2(t.Context(), way, asking("go", short)).fails(t, "QUEUE_FULL", http.StatusTooManyRequests, codes.ResourceExhausted, "answered 429")
	}
	for range 2 { // the second probe shows that the first was judged
		before := scorer.asked.Load()
		h.Ask(t, predictRoute, "poison", short).Fails(t, "INTERNAL", http.StatusInternalServerError, codes.Internal)
		testutil.WaitFor(t, "a probe", func() bool { return scorer.asked.Load() >= before+2 })
		h.checkEveryProbe(t, true, true)
	}
	testutil.Equal(t, strings.Contains(h.log.String(), "not ready"), false, "a warning")
}

func TestAScorerThatDefaultRequestsDoNotNeedIsNotProbed(t *testing.T) {
	var scorer fickleScorer
	h := scoredBy(t, &scorer, 1)
	for range 3 {
		h.Ask(t, predictRoute, "go", obj{"best_of": 2, "max_tokens": 2}).NotReady(t, "the reward server")
		h.checkEveryProbe(t, true, true)
	}
	testutil.Equal(t, scorer.asked.Load(), 3, "requests")
}
