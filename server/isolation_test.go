package server

import (
	"bytes"
	"context"
	"fmt"
	"net/http"
	"runtime"
	"slices"
	"testing"

	"google.golang.org/grpc/codes"

	"github.com/penstock-llm/penstock/internal/engine"
	"github.com/penstock-llm/penstock/internal/testing/fixture"
	"github.com/penstock-llm/penstock/internal/testing/testutil"
	"github.com/penstock-llm/penstock/kernels"
)

func TestWarmPromptsEqualColdOnes(t *testing.T) {
	h, alone := tiny(t, engine.Options{}), solo(t)
	seed := 0
	fresh := func(n int) []int64 {
		seed++
		return ids(n, seed)
	}
	h.each(t, idProtocols, func(t *testing.T, p protocol) {
		parameters := p.WithLogprobs(obj{"temperature": 0, "max_tokens": 6})
		// Only whole pages are cached, and the last token is always computed.
		for _, c := range []struct{ length, cached int }{{15, 8}, {16, 8}, {17, 16}} {
			warm, cold := fresh(c.length), fresh(c.length)
			testutil.Equal(t, h.Ask(t, p, warm, parameters).OK(t).CachedTokens, 0, "cached at first")
			results := h.together(t, p, [][]int64{cold, warm}, func(int) obj { return parameters })
			results[0].SameAs(t, alone.Ask(t, p, cold, parameters))
			results[1].SameAs(t, alone.Ask(t, p, warm, parameters))
			if results[0].CachedTokens != 0 || results[1].CachedTokens < c.cached {
				t.Errorf("of %d tokens, %d were cached cold and %d warm", c.length, results[0].CachedTokens, results[1].CachedTokens)
			}
		}
		tail := fresh(10)
		for range 2 {
			prompt := slices.Concat(fresh(8), tail)
			r := h.Ask(t, p, prompt, parameters)
			r.SameAs(t, alone.Ask(t, p, prompt, parameters))
			testutil.Equal(t, r.CachedTokens, 0, "cached after a different first page")
		}
	})
}

func TestPreemptionChangesNothing(t *testing.T) {
	alone := solo(t)
	prompts := [][]int64{ids(8, 0), ids(8, 1), ids(8, 2), ids(8, 3)}
	// Two branches of 40 tokens on a shared prompt need 11 pages, so 10 pages can take only 32.
	for _, c := range []struct{ n, tokens, pages int }{{1, 40, 10}, {2, 32, 10}, {2, 40, 11}} {
		t.Run(fmt.Sprintf("%+v", c), func(t *testing.T) {
			h := tiny(t, engine.Options{KVPages: c.pages, ReserveTokens: 1})
			h.each(t, idProtocols, func(t *testing.T, p protocol) {
				parameters := p.WithLogprobs(obj{
					"seed": 7, "max_tokens": c.tokens, "ignore_eos": true, map[bool]string{true: "n", false: "best_of"}[p.OpenAI]: c.n,
					"presence_penalty": 0.5, "frequency_penalty": 0.5, "repetition_penalty": 1.2,
				})
				before := h.engineMetric(t, "preemptions_total")
				for i, r := range h.together(t, p, prompts, func(int) obj { return parameters }) {
					r.SameAs(t, alone.Ask(t, p, prompts[i], parameters))
				}
				if h.engineMetric(t, "preemptions_total") == before {
					t.Error("nothing was preempted")
				}
			})
		})
	}
}

func TestCrowdedPoolServesEveryone(t *testing.T) {
	h := tiny(t, engine.Options{KVPages: 10, MaxQueue: 20})
	var pending []<-chan result
	for i := range 30 {
		pending = append(pending, h.Start(t.Context(), idProtocols[i%len(idProtocols)], "", ids(8, i), obj{"max_tokens": 40, "ignore_eos": true}))
	}
	served := 0
	for _, done := range pending {
		if r := <-done; r.Code != "" {
			r.Fails(t, "QUEUE_FULL", http.StatusTooManyRequests, codes.ResourceExhausted)
		} else {
			testutil.Equal(t, r.OK(t).OutputTokens, 40, "output tokens")
			served++
		}
	}
	if served < 20 {
		t.Errorf("%d were served, fewer than the queue holds", served)
	}
}

func TestTooBigForThePool(t *testing.T) {
	tiny(t, engine.Options{KVPages: 10}).Ask(t, completionsRoute, ids(8, 0), obj{"n": 2, "max_tokens": 40}).
		Fails(t, "KVCACHE_PAGES_FULL", http.StatusBadRequest, codes.ResourceExhausted, "11", "10")

	h := tiny(t, engine.Options{KVPages: 6})
	h.each(t, allProtocols, func(t *testing.T, p protocol) {
		for _, parameters := range []obj{{"max_tokens": 50}, {"max_tokens": 20, "best_of": 4}} {
			r := h.Ask(t, p, "go", parameters).Fails(t, "KVCACHE_PAGES_FULL", http.StatusBadRequest, codes.ResourceExhausted, "6")
			testutil.Equal(t, r.Retry, false, "retry")
		}
		h.Ask(t, p, "go", obj{"max_tokens": 20}).OK(t)
	})
}

// latestContext is the server's context for the last call to arrive.
func (h *harness) latestContext() context.Context {
	h.latest.Lock()
	defer h.latest.Unlock()
	return h.latest.ctx
}

// awaitCancellations waits until ctx has ended and the news has reached the engine. It travels on
// the goroutines of context.AfterFunc, which a tiny model would outrun by dozens of steps.
func awaitCancellations(ctx context.Context, t *testing.T) {
	t.Helper()
	<-ctx.Done()
	_ = context.Cause(ctx) // returns once ctx has started those goroutines
	stacks := make([]byte, 4<<20)
	testutil.WaitFor(t, "the cancellation to arrive", func() bool {
		return !bytes.Contains(stacks[:runtime.Stack(stacks, true)], []byte("created by context."))
	})

}

func TestDisconnectStopsTheWork(t *testing.T) {
	const promptTokens, fewSteps = 400, 3
	dir := fixture.Scripted(t, fixture.Script{Pieces: []string{"hi"}, Context: 4096})
	h := serve(t, dir, engine.Options{KVPages: 2048, MaxBatchTokens: 16, NoPrefixCache: true})
	phases := map[string]func(*kernels.Batch) bool{"queued": nil, "prefill": reaches(100), "decode": reaches(promptTokens + 10)}
	for name, when := range phases {
		t.Run(name, func(t *testing.T) {
			h.each(t, idProtocols, func(t *testing.T, p protocol) {
				parameters := obj{"max_tokens": 3000, "ignore_eos": true, map[bool]string{true: "n", false: "best_of"}[p.OpenAI]: 3}
				ctx, cancel := context.WithCancel(t.Context())
				defer cancel()
				var done, ahead <-chan result
				if when == nil {
					held := h.gate.hold(anyStep)
					ahead = h.Start(t.Context(), p, "", "a", obj{"max_tokens": 1})
					<-held
					done = h.Start(ctx, p, "", ids(promptTokens, 0), parameters)
					h.waitQueued(t, 2)
				} else {
					held := h.gate.hold(when)
					done = h.Start(ctx, p, "", ids(promptTokens, 0), parameters)
					<-held
				}
				serverCtx, steps := h.latestContext(), h.gate.stepCount()
				cancel()
				<-done
				awaitCancellations(serverCtx, t)
				h.gate.open()
				if ahead != nil {
					(<-ahead).OK(t)
				}
				h.waitIdle(t)
				if more := h.gate.stepCount() - steps; more > fewSteps {
					t.Errorf("%d more steps ran", more)
				}
				for _, gauge := range []string{"requests_running", "requests_waiting", "kv_pages_used"} {
					testutil.Equal(t, h.engineMetric(t, gauge), 0, gauge)
				}
			})
		})
	}
	testutil.WaitFor(t, "every disconnect to be counted", func() bool {
		return h.metric(t, `penstock_requests_total{code="CANCELLED"}`) == float64(len(phases)*len(idProtocols))
	})

}
