package server

import (
	"bytes"
	"compress/gzip"
	"context"
	"encoding/json/v2"
	"net/http"
	"runtime"
	"slices"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/protobuf/encoding/protojson"

	"github.com/penstock-llm/penstock/internal/base/work"
	"github.com/penstock-llm/penstock/internal/engine"
	"github.com/penstock-llm/penstock/internal/frontend"
	"github.com/penstock-llm/penstock/internal/testing/fixture"
	"github.com/penstock-llm/penstock/internal/testing/testutil"
	penstockv1 "github.com/penstock-llm/penstock/proto/penstock/v1"
	"github.com/penstock-llm/penstock/server/internal/call"
	"github.com/penstock-llm/penstock/server/internal/grpcserve"
	"github.com/penstock-llm/penstock/server/internal/httpserve"
	"github.com/penstock-llm/penstock/server/internal/serving"
)

// toil is a dialect, and a scorer, whose work never ends. On a test's own clock, sleeping stands for computing.
type toil struct {
	stride  time.Duration // between yields
	started atomic.Int32  // pieces of work that have not returned
}

func (w *toil) Services() []grpcserve.Service { return nil }

func (w *toil) Routes() []httpserve.Route {
	return []httpserve.Route{httpserve.Post("/toil", "toil", func(e *httpserve.Exchange, r *http.Request) error {
		if _, err := e.ReadBody(r); err != nil {
			return err
		}
		return call.From(r.Context()).Do(r.Context(), w.run)
	})}
}

func (w *toil) Score(ctx context.Context, _ frontend.ScoreRequest) ([]engine.Reward, engine.Summary) {
	return nil, engine.Summary{Err: work.Do(ctx, w.run)}
}

func (w *toil) run(ctx context.Context) error {
	w.started.Add(1)
	defer w.started.Add(-1)
	for work.Yield(ctx) == nil {
		time.Sleep(w.stride)
	}
	return call.Errorf(engine.CodeInvalidRequest, "could not be tokenized")
}

const stallTimeout = 10 * time.Second

// toiling runs a test on its own clock, where steps take no time.
func toiling(t *testing.T, stride time.Duration, test func(*testing.T, *harness, *toil)) {
	t.Helper()
	dir := fixture.Tiny(t, "llama")
	synctest.Test(t, func(t *testing.T) {
		t.Cleanup(func() { time.Sleep(time.Minute) }) // gRPC's goroutines linger for some seconds
		w := &toil{stride: stride}
		h := listenOn(t, Options{}, pipes{}, func(*serving.Models) dialect { return w })
		h.ranking.scorer = w
		test(t, h.load(t, dir, engine.Options{StallTimeout: stallTimeout}), w)
	})
}

// startToil starts calls that toil until stop, which waits for the server to notice.
func (h *harness) startToil(t *testing.T, calls int) (stop func()) {
	ctx, cancel := context.WithCancel(t.Context())
	var clients sync.WaitGroup
	for range calls {
		clients.Go(func() { _, _ = h.Do(ctx, http.MethodPost, "/toil", strings.Repeat(" ", 4096), nil) })
	}
	synctest.Wait()
	return func() {
		cancel()
		clients.Wait()
		time.Sleep(10 * time.Millisecond)
	}
}

// eachSmall calls test with a small request on every protocol.
func (h *harness) eachSmall(t *testing.T, test func(name string, ask func())) {
	for _, p := range allProtocols {
		test(p.Name, func() { h.Ask(t, p, "go", obj{"max_tokens": 2}).OK(t) })
	}
	for _, way := range allWays {
		test(way.name, func() { h.askV2(t.Context(), way, asking("go", obj{"max_tokens": 2})).ok(t) })
	}
	test("tokenize", func() { h.tokenize(t, obj{"prompt": "go"}) })
}

func TestALargeReplyTakesTurnsWithLongWork(t *testing.T) {
	toiling(t, time.Millisecond, func(t *testing.T, h *harness, _ *toil) {
		defer h.startToil(t, 8*runtime.GOMAXPROCS(0))()
		time.Sleep(3 * time.Second) // by which all of it has proved long
		start := time.Now()
		reply := h.Post("/v1/completions", obj{"prompt": ids(60, 0), "n": 128, "echo": true, "logprobs": 20, "max_tokens": 0})
		if took := time.Since(start); len(reply.Body) < 10*httpserve.PieceBytes || took > 500*time.Millisecond {
			t.Errorf("%d bytes took %v", len(reply.Body), took)
		}
		for _, way := range tensorWays { // only a wait for a slot takes any time
			start := time.Now()
			sampling := obj{"n": 8, "max_tokens": 16, "logprobs": 20, "ignore_eos": true}
			h.askV2(t.Context(), way, asking("go", sampling).with(obj{"return_logprobs": true})).ok(t)
			testutil.Equal(t, time.Since(start) > 0, true, way.name+" waited for a slot")
		}
	})
}

func TestSmallRequestsPassAFloodOfTheirOwnCallersWork(t *testing.T) {
	toiling(t, time.Millisecond, func(t *testing.T, h *harness, w *toil) {
		stop := h.startToil(t, 300)
		h.eachSmall(t, func(name string, ask func()) {
			start := time.Now()
			if ask(); time.Since(start) > 100*time.Millisecond {
				t.Errorf("%s waited %v", name, time.Since(start))
			}
		})
		time.Sleep(2 * stallTimeout)
		h.checkProbes(t, true, true)
		stop()
		testutil.Equal(t, w.started.Load(), 0, "pieces of work after their callers left")
	})
}

func TestScoringEndsWithTheCallsAllowance(t *testing.T) {
	toiling(t, 100*time.Millisecond, func(t *testing.T, h *harness, _ *toil) {
		ranked := obj{"best_of": 2, "max_tokens": 2}
		for _, p := range allProtocols {
			h.Ask(t, p, "go", ranked).Fails(t, "REQUEST_TOO_LARGE", http.StatusRequestEntityTooLarge, codes.ResourceExhausted, "limit of 60 seconds")
		}
		for _, way := range allWays {
			h.askV2(t.Context(), way, asking("go", ranked)).fails(t, "REQUEST_TOO_LARGE", http.StatusRequestEntityTooLarge, codes.ResourceExhausted, "limit of 60 seconds")
		}
		h.checkProbes(t, true, true)
	})
}

func TestADeadlineWhileWorkingIsACancellation(t *testing.T) {
	toiling(t, time.Millisecond, func(t *testing.T, h *harness, _ *toil) {
		defer h.startToil(t, 300)()
		_, body := predictRoute.Request("go", obj{"max_tokens": 2})
		padded := strings.Repeat(" ", 1<<20) + string(testutil.Must(json.Marshal(body)))
		time.Sleep(time.Second) // until the flood has reached the slots for its size
		reply := testutil.Must(h.Do(t.Context(), http.MethodPost, predictPath, padded, http.Header{"Grpc-Timeout": {"1m"}}))
		predictRoute.Read(reply).Fails(t, "CANCELLED", 499, codes.Canceled)
	})
}

func TestCompressedBodiesWaitBehindCheapOnes(t *testing.T) {
	var packed bytes.Buffer
	packer := gzip.NewWriter(&packed)
	testutil.Must(packer.Write([]byte(`{"prompt": "go"}` + strings.Repeat(" ", 4<<20))))
	testutil.NoError(t, packer.Close())
	toiling(t, time.Millisecond, func(t *testing.T, h *harness, _ *toil) {
		stop := h.startToil(t, 50)
		time.Sleep(time.Second)
		var status atomic.Int32
		go func() {
			status.Store(int32(testutil.Must(h.Do(t.Context(), http.MethodPost, "/tokenize", &packed, http.Header{"Content-Encoding": {"gzip"}})).Status))
		}()
		h.tokenize(t, obj{"prompt": "go"})
		synctest.Wait()
		testutil.Equal(t, status.Load(), 0, "its status while the dearer slots are taken")
		stop()
		testutil.Equal(t, status.Load(), http.StatusOK, "its status")
	})
}

func TestABiasIsPreparedOnceForAllPrompts(t *testing.T) {
	h := tiny(t, engine.Options{})
	bias := obj{}
	for id := range h.engine.Info().Vocabulary {
		bias[strconv.Itoa(id)] = 1
	}
	prompts := make([][]int64, 256)
	for i := range prompts {
		prompts[i] = ids(1, i)
	}
	prompts[len(prompts)-1] = ids(1<<13, 0) // refused once the others are ready
	spent := func(parameters obj) int64 {
		return int64(testutil.AllocatedBy(func() {
			testutil.Equal(t, h.Post("/v1/completions", with(obj{"prompt": prompts}, parameters)).Status, http.StatusBadRequest, "status")
		}))
	}
	plain := spent(nil)
	if more, aCopyEach := spent(obj{"logit_bias": bias})-plain, int64(8*len(bias)*len(prompts)); more > aCopyEach/2 {
		t.Errorf("the bias took %d bytes, and a copy for each prompt is %d", more, aCopyEach)
	}
}

// longWinded is a conversation whose user's name, repeated in every turn, is far longer than its body.
func longWinded(nameBytes, turns int) obj {
	return obj{"bot_name": "B", "user_name": strings.Repeat(" ", nameBytes), "chat_history": slices.Repeat([]obj{{"sender": "u", "message": ""}}, turns)}
}

// predictAll sends instances over the protocols that take several conversations.
func (h *harness) predictAll(t *testing.T, instances []obj, parameters obj, check func(*testing.T, result)) {
	body := obj{"instances": instances, "parameters": parameters}
	message := &penstockv1.PredictRequest{}
	testutil.NoError(t, protojson.Unmarshal(testutil.Must(json.Marshal(body)), message))
	h.each(t, []protocol{predictRoute, predictRPC, generateRPC}, func(t *testing.T, p protocol) {
		if p.GRPC {
			check(t, h.CallRPC(t.Context(), p, message))
		} else {
			check(t, p.Read(h.Post(predictPath, body)))
		}
	})
}

func TestANameThatMultipliesABodyIsRefused(t *testing.T) {
	h, conversation := tiny(t, engine.Options{}), longWinded(30_000, 1050)
	refused := func(t *testing.T, r result) {
		t.Helper()
		if r.Code != "REQUEST_TOO_LARGE" && r.Code != "CONTEXT_TOO_LONG" || !strings.Contains(r.Message, "more than") {
			t.Errorf("got %+v", r)
		}
	}
	refused(t, predictRoute.Read(h.Post("/tokenize", conversation)))
	h.predictAll(t, []obj{conversation}, nil, refused)
}

func TestACallsPromptsShareOneAllowanceForRanking(t *testing.T) {
	format := terseTurns()
	format.TruncationStep = new(int64) // each candidate is cut by itself, which is dearer
	judge := engine.RewardOptions{Dir: fixture.Classifier(t, "llama2-2").Dir, MaxInputTokens: 16}
	h := serveRanked(t, fixture.Tiny(t, "llama"), engine.Options{Rewards: []engine.RewardOptions{judge}}, ranking{format: format})
	parameters := obj{"best_of": 128, "max_input_tokens": 16, "max_output_tokens": 1, "seed": 1}
	few := []obj{longWinded(900, 50)}
	h.predictAll(t, few, parameters, func(t *testing.T, r result) { r.OK(t) })
	h.predictAll(t, slices.Repeat(few, 64), parameters, func(t *testing.T, r result) {
		r.Fails(t, "REQUEST_TOO_LARGE", http.StatusRequestEntityTooLarge, codes.ResourceExhausted, "the reward model", "limit of")
	})
}
