package server

import (
	"context"
	"io"
	"net/http"
	"net/http/httptest"
	"slices"
	"testing"
	"time"

	"github.com/penstock-llm/penstock/internal/engine"
	"github.com/penstock-llm/penstock/internal/fleet/reward"
	"github.com/penstock-llm/penstock/internal/testing/fixture"
	"github.com/penstock-llm/penstock/internal/testing/testutil"
	"github.com/penstock-llm/penstock/kernels"
)

// carrier sends a call of several equal prompts, and gives its error's code, or "" for success.
type carrier struct {
	name    string
	several bool // it can carry more than one prompt
	send    func(ctx context.Context, c *apiClient, prompts int, parameters obj) string
}

// carriers has every protocol and every way of V2.
func carriers() (all []carrier) {
	for _, p := range allProtocols {
		all = append(all, carrier{p.Name, !p.Chat, func(ctx context.Context, c *apiClient, prompts int, parameters obj) string {
			r := c.sendMany(ctx, p, prompts, parameters)
			if r.Code == "QUEUE_FULL" && !r.Retry && r.Status != http.StatusOK {
				return "QUEUE_FULL, without a delay"
			} else if r.Err != nil {
				return r.Err.Error()
			}
			return r.Code
		}})
	}
	for _, way := range allWays {
		several := slices.Contains(tensorWays, way)
		all = append(all, carrier{way.name, several, func(ctx context.Context, c *apiClient, prompts int, parameters obj) string {
			var text any = "go"
			if several {
				text = slices.Repeat([]string{"go"}, prompts)
			}
			a := c.askV2(ctx, way, asking(text, parameters))
			if a.err != nil {
				return a.err.Error()
			}
			return a.code
		}})
	}
	return all
}

func (c *apiClient) sendMany(ctx context.Context, p protocol, prompts int, parameters obj) result {
	path, body := p.Request("go", parameters)
	if !p.OpenAI {
		body["instances"] = slices.Repeat(body["instances"].([]obj), prompts)
	} else if !p.Chat {
		body["prompt"] = slices.Repeat([]string{"go"}, prompts)
	}
	return c.SendBody(ctx, p, "", path, body)
}

func (k carrier) start(ctx context.Context, h *harness, prompts int, parameters obj) <-chan string {
	done := make(chan string, 1)
	go func() { done <- k.send(ctx, h.apiClient, prompts, parameters) }()
	return done
}

func (h *harness) eachCarrier(t *testing.T, several bool, test func(t *testing.T, k carrier)) {
	t.Helper()
	for _, k := range carriers() {
		if several && !k.several {
			continue
		}
		t.Run(k.name, func(t *testing.T) {
			defer h.gate.open()
			test(t, k)
			h.checkHealthy(t)
		})
	}
}

func longReplies(n int) obj {
	return obj{"best_of": n, "temperature": 1, "max_tokens": 40, "ignore_eos": true}
}

// holdAfter lets so many steps pass, and stops the next.
func (g *gate) holdAfter(steps int) <-chan struct{} {
	return g.hold(func(*kernels.Batch) bool { steps--; return steps < 0 })
}

// wantSmallPasses queues a small request behind a held step, and wants its reply before a later step is let go.
func (h *harness) wantSmallPasses(t *testing.T, k carrier) {
	t.Helper()
	before := h.engine.Stats()
	small := k.start(t.Context(), h, 1, obj{"max_tokens": 4, "ignore_eos": true})
	h.waitQueued(t, before.Running+before.Waiting+1)
	release := h.gate.released
	held := h.gate.holdAfter(4 + 10)
	close(release)
	<-held
	testutil.Equal(t, <-small, "", "the small request's error")
	h.gate.open()
}

func TestAWideCallGivesWayInTheBatch(t *testing.T) {
	h := tiny(t, engine.Options{DecodeBatch: 16})
	h.eachCarrier(t, false, func(t *testing.T, k carrier) {
		held := h.gate.holdAfter(2)
		wide := k.start(t.Context(), h, 2, longReplies(16))
		<-held
		h.wantSmallPasses(t, k)
		testutil.Equal(t, <-wide, "", "the wide call's error")
	})
}

func TestWhatFitsPassesAGroupThatWaitsForPages(t *testing.T) {
	h := tiny(t, engine.Options{KVPages: 60})
	h.eachCarrier(t, false, func(t *testing.T, k carrier) {
		held := h.gate.holdAfter(2)
		long := k.start(t.Context(), h, 1, longReplies(4))
		<-held
		wide := k.start(t.Context(), h, 1, longReplies(8))
		h.waitQueued(t, 2)
		h.wantSmallPasses(t, k)
		testutil.Equal(t, []string{<-long, <-wide}, []string{"", ""}, "the others' errors")
	})
}

func TestACallThatFillsThePoolGivesUpPages(t *testing.T) {
	h := tiny(t, engine.Options{KVPages: 60})
	h.eachCarrier(t, true, func(t *testing.T, k carrier) {
		held, before := h.gate.holdAfter(2), h.engine.Stats().Preemptions
		many := k.start(t.Context(), h, 12, longReplies(1))
		<-held
		h.wantSmallPasses(t, k)
		testutil.Equal(t, <-many, "", "the large call's error")
		testutil.Equal(t, h.engine.Stats().Preemptions-before, 1, "preemptions")
	})
}

func TestTheLargestCallGivesWayInAFullQueue(t *testing.T) {
	h := tiny(t, engine.Options{MaxQueue: 8})
	h.eachCarrier(t, true, func(t *testing.T, k carrier) {
		held := h.gate.hold(anyStep)
		running := k.start(t.Context(), h, 1, longReplies(1))
		<-held
		largest, other := k.start(t.Context(), h, 5, longReplies(1)), k.start(t.Context(), h, 3, longReplies(1))
		h.waitQueued(t, 9)
		testutil.Equal(t, <-k.start(t.Context(), h, 5, longReplies(1)), "QUEUE_FULL", "a call as large")
		small := k.start(t.Context(), h, 1, obj{"max_tokens": 1})
		h.waitQueued(t, 10)
		h.gate.open()
		testutil.Equal(t, []string{<-running, <-largest, <-other, <-small}, []string{"", "QUEUE_FULL", "", ""}, "errors")
	})
}

func TestWaitingBehindItsOwnPromptsIsNoTimeout(t *testing.T) {
	const timeout = 200 * time.Millisecond
	h := tiny(t, engine.Options{DecodeBatch: 2, QueueTimeout: timeout})
	h.eachCarrier(t, true, func(t *testing.T, k carrier) {
		held := h.gate.hold(anyStep)
		done := k.start(t.Context(), h, 3, obj{"max_tokens": 4})
		<-held
		time.Sleep(timeout) // the passing of time is what is tested
		h.gate.open()
		testutil.Equal(t, <-done, "", "error")
	})
}

func TestTheLowerPriorityGoesFirst(t *testing.T) {
	h := tiny(t, engine.Options{DecodeBatch: 1})
	h.eachCarrier(t, false, func(t *testing.T, k carrier) {
		held := h.gate.hold(anyStep)
		running := k.start(t.Context(), h, 1, obj{"max_tokens": 1})
		<-held
		late := k.start(t.Context(), h, 1, obj{"max_tokens": 1, "priority": 1})
		h.waitQueued(t, 2)
		urgent := k.start(t.Context(), h, 1, with(longReplies(1), obj{"priority": -1}))
		h.waitQueued(t, 3)
		release := h.gate.released
		held = h.gate.holdAfter(40)
		close(release)
		<-held
		testutil.Equal(t, []string{<-running, <-urgent}, []string{"", ""}, "errors, with the last request held")
		h.gate.open()
		testutil.Equal(t, <-late, "", "error")
	})
}

func TestRequestsThatWaitForAScorerHoldPlaces(t *testing.T) {
	silent := httptest.NewServer(http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) {
		_, _ = io.Copy(io.Discard, r.Body)
		<-r.Context().Done()
	}))
	defer silent.Close()
	scorer := testutil.Must(reward.New(reward.Options{URL: silent.URL}))
	defer scorer.Close()
	h := serveRanked(t, fixture.Tiny(t, "llama"), engine.Options{MaxQueue: 4}, ranking{scorer: scorer})
	ranked := obj{"best_of": 2, "max_tokens": 2, "temperature": 1}
	h.eachCarrier(t, true, func(t *testing.T, k carrier) {
		waiting := k.start(t.Context(), h, 4, ranked)
		testutil.WaitFor(t, "the replies to be generated", func() bool { return h.engineMetric(t, "requests_scoring") == 4 })
		testutil.Equal(t, h.engineMetric(t, "requests_running"), 4, "running")
		testutil.Equal(t, <-k.start(t.Context(), h, 4, ranked), "QUEUE_FULL", "a call as large")
		testutil.Equal(t, <-k.start(t.Context(), h, 1, obj{"max_tokens": 1}), "", "a small call")
		testutil.Equal(t, <-waiting, "QUEUE_FULL", "the call that gave way")
	})
}
