package server

import (
	"context"
	"encoding/json/v2"
	"fmt"
	"net/http"
	"runtime"
	"slices"
	"strings"
	"testing"
	"time"

	"google.golang.org/grpc/codes"

	"github.com/penstock-llm/penstock/internal/engine"
	"github.com/penstock-llm/penstock/internal/testing/fixture"
	"github.com/penstock-llm/penstock/internal/testing/testutil"
	"github.com/penstock-llm/penstock/server/internal/httpserve"
	"github.com/penstock-llm/penstock/server/internal/wire"
)

// tight lets all calls hold 3 MiB, and one call 1 MiB.
var tight = Options{callMemory: 8 << 20}

func (h *harness) waitNothingHeld(t *testing.T) {
	t.Helper()
	testutil.WaitFor(t, "no memory to be held", func() bool { return h.metric(t, "penstock_request_memory_bytes") == 0 })
}

func (r result) neverFits(t *testing.T, limit string) {
	t.Helper()
	r.Fails(t, "REQUEST_TOO_LARGE", http.StatusRequestEntityTooLarge, codes.ResourceExhausted, limit, "--request-memory")
	testutil.Equal(t, r.Retry, false, "retry")
}

func TestAnEchoThatCouldNeverFitIsRefusedBeforeAnyWork(t *testing.T) {
	h := endless(t, Options{})
	h.each(t, []protocol{completionsRoute, completionsStream}, func(t *testing.T, p protocol) {
		steps := h.gate.stepCount()
		for _, prompt := range []any{ids(2000, 0), slices.Repeat([][]int64{ids(2000, 0)}, 16)} {
			h.Ask(t, p, prompt, obj{"n": 128, "echo": true, "logprobs": 20, "max_tokens": 0}).neverFits(t, "128 MiB")
		}
		testutil.Equal(t, h.gate.stepCount(), steps, "steps")
	})
}

func TestAReplyThatCouldNeverFitIsRefusedBeforeAnyWork(t *testing.T) {
	h := listenWith(t, tight).load(t, endlessModel(t), engine.Options{KVPages: 1 << 16})
	for _, p := range []protocol{completionsRoute, chatRoute, predictRoute, predictRPC} {
		h.Ask(t, p, "go", obj{"best_of": 128, "max_tokens": 4000, "temperature": 1}).neverFits(t, "1 MiB")
	}
	eachWay(t, allWays, func(t *testing.T, way v2Way) {
		long := asking("go", obj{"n": 128, "max_tokens": 4000})
		logprobs := asking("go", obj{"n": 8, "max_tokens": 80, "logprobs": 20}).with(obj{"return_logprobs": true})
		echo := asking(strings.Repeat("\x01", 2000), obj{"n": 128, "max_tokens": 1}).with(obj{"exclude_input_in_output": false})
		for _, ask := range []v2Ask{long, logprobs, echo} {
			h.askV2(t.Context(), way, ask).fails(t, "REQUEST_TOO_LARGE", http.StatusRequestEntityTooLarge, codes.ResourceExhausted, "1 MiB")
		}
	})
	testutil.Equal(t, h.gate.stepCount(), 0, "steps")
	h.waitNothingHeld(t)
}

func TestEveryLargeEchoIsRefusedAsTooLarge(t *testing.T) {
	h := endless(t, Options{})
	echo := asking(slices.Repeat([]string{strings.Repeat("z", 4096)}, 129), obj{"n": 128, "max_tokens": 1}).with(obj{"exclude_input_in_output": false})
	eachWay(t, tensorWays, func(t *testing.T, way v2Way) {
		h.askV2(t.Context(), way, echo).fails(t, "REQUEST_TOO_LARGE", http.StatusRequestEntityTooLarge, codes.ResourceExhausted, "128 MiB")
	})
}

func TestAV2ReplyIsRefusedBeforeAnyWorkOrArrives(t *testing.T) {
	h := listenWith(t, tight).load(t, fixture.Tiny(t, "llama"), engine.Options{})
	eachWay(t, tensorWays, func(t *testing.T, way v2Way) {
		for n := 6; ; n++ {
			steps := h.gate.stepCount()
			sampling := obj{"n": n, "max_tokens": 32, "logprobs": 20, "ignore_eos": true, "seed": 1}
			answer := h.askV2(t.Context(), way, asking("go", sampling).with(obj{"return_logprobs": true}))
			if n > 6 && h.gate.stepCount() == steps {
				answer.fails(t, "REQUEST_TOO_LARGE", http.StatusRequestEntityTooLarge, codes.ResourceExhausted, "1 MiB")
				return
			}
			answer.ok(t)
		}
	})
}

func TestV2KeepsOnlyTheTextOfTokensThatNoOutputShows(t *testing.T) {
	h := listenWith(t, tight).load(t, endlessModel(t), engine.Options{KVPages: 512})
	ask := asking(slices.Repeat([]string{"go"}, 16), obj{"max_tokens": 1700, "ignore_eos": true}).with(obj{"return_num_output_tokens": true})
	testutil.Equal(t, h.askV2(t.Context(), inferJSON, ask).only(t)["num_output_tokens"], slices.Repeat([]any{1700.0}, 16), "tokens")
}

func TestDetokenizingCountsTheTextOfItsIDs(t *testing.T) {
	word := strings.Repeat("long", 100)
	h := listenWith(t, tight).load(t, fixture.Scripted(t, fixture.Script{Pieces: []string{word}}), engine.Options{})
	id := h.Ask(t, completionsRoute, "go", obj{"max_tokens": 1}).OK(t).Choices[0].IDs
	testutil.Equal(t, parse[obj](t, h.Post("/detokenize", obj{"tokens": id}))["prompt"], any(word), "text")
	testutil.Equal(t, h.Post("/detokenize", obj{"tokens": slices.Repeat(id, 2000)}).Status, http.StatusRequestEntityTooLarge, "status")
}

func TestWhatRealClientsAskForIsQueued(t *testing.T) {
	h := listen(t).load(t, tinyWithContext(t, 1<<18), engine.Options{KVPages: 1 << 15})
	for _, c := range []struct {
		prompts    int
		parameters obj
	}{
		{1, obj{"max_tokens": 250_000, "logprobs": 20}},
		{1, obj{"max_tokens": 4096, "logprobs": 20, "n": 8}},
		{1024, obj{"max_tokens": 2000}},
		{1024, obj{"max_tokens": 4096, "return_token_ids": false}},
	} {
		h.gate.hold(anyStep)
		ctx, leave := context.WithCancel(t.Context())
		done := h.Start(ctx, completionsRoute, "", slices.Repeat([]string{"a"}, c.prompts), c.parameters)
		h.waitQueued(t, c.prompts)
		leave()
		<-done
		h.gate.open()
		h.checkHealthy(t)
	}
	h.waitNothingHeld(t)
}

func TestTheLeastBudgetTakesTheLargestBody(t *testing.T) {
	h := endless(t, Options{RequestMemory: 1})
	h.each(t, []protocol{completionsRoute, predictRPC}, func(t *testing.T, p protocol) {
		h.Ask(t, p, strings.Repeat("a ", wire.MaxRequestBytes/2-200), obj{"max_input_tokens": 8, "max_tokens": 1}).OK(t)
	})
}

func TestALongReplyArrivesWholeInPieces(t *testing.T) {
	h := tiny(t, engine.Options{})
	h.each(t, openAIProtocols, func(t *testing.T, p protocol) {
		parameters := p.Logprobs(20, obj{"temperature": 0, "max_tokens": 20, "ignore_eos": true})
		if !p.Chat {
			parameters["echo"] = true
		}
		alone := h.Ask(t, p, "Once upon a time", parameters).OK(t).Choices[0]
		path, body := p.Request("Once upon a time", with(parameters, obj{"n": 64}))
		reply := h.Post(path, body)
		if len(reply.Body) < 2*httpserve.PieceBytes {
			t.Fatalf("%d bytes are too few for this test", len(reply.Body))
		}
		got, want := p.Read(reply).OK(t).Choices, slices.Repeat([]choiceResult{alone}, 64)
		testutil.Equal(t, fmt.Sprint(got), fmt.Sprint(want), "choices") // a null is NaN, which equals nothing
	})
	h.waitNothingHeld(t)
}

// checkCutOff starts a stream that is read only once the server has ended it.
func checkCutOff(t *testing.T, ask func(context.Context, *harness)) {
	onOwnClockWith(t, Options{callMemory: 4 << 20, ClientTimeout: time.Hour}, func(t *testing.T, h *harness) {
		h.BeforeReading = func(context.Context, string) {
			h.BeforeReading = nil
			time.Sleep(8000 * stepTime)
			testutil.Contains(t, h.log.String(), "REQUEST_TOO_LARGE")
			testutil.Equal(t, h.bytesHeld(), 0, "bytes held")
		}
		ask(t.Context(), h)
		testutil.Equal(t, h.BeforeReading == nil, true, "the stream began")
		h.checkHealthy(t)
	})
}

func TestAnUnreadStreamCounts(t *testing.T) {
	parameters := obj{"ignore_eos": true, "max_tokens": 8000, "temperature": 1e3, "seed": 1}
	for _, p := range []protocol{completionsStream, chatStream, generateRPC} {
		t.Run(p.Name, func(t *testing.T) {
			checkCutOff(t, func(ctx context.Context, h *harness) { h.Send(ctx, p, "", "go", parameters) })
		})
	}
	eachWay(t, streamingWays, func(t *testing.T, way v2Way) {
		checkCutOff(t, func(ctx context.Context, h *harness) {
			h.askV2(ctx, way, asking("go", parameters).with(obj{"stream": true}))
		})
	})
}

// crowdOut starts small requests until a call has given way to them, and then lets all of them finish.
func (h *harness) crowdOut(t *testing.T) {
	t.Helper()
	var small []<-chan result
	for !strings.Contains(h.log.String(), "QUEUE_FULL") {
		small = append(small, h.Start(t.Context(), completionsRoute, "", "go", obj{"max_tokens": 1}))
		time.Sleep(50 * time.Millisecond)
	}
	h.gate.open()
	for _, done := range small {
		(<-done).OK(t)
	}
}

func TestALargeCallGivesWayToSmallOnes(t *testing.T) {
	// Its stop words take 0.4 MiB, and it is queued behind a step that does not end.
	stops := slices.Repeat([]string{strings.Repeat("s", 1000)}, 64)
	for _, p := range allProtocols {
		onOwnClockWith(t, tight, func(t *testing.T, h *harness) {
			h.gate.hold(anyStep)
			large := h.Start(t.Context(), p, "", "go", obj{"stop": stops})
			h.waitQueued(t, 1)
			h.crowdOut(t)
			r := (<-large).Fails(t, "QUEUE_FULL", http.StatusTooManyRequests, codes.ResourceExhausted, "--request-memory")
			testutil.Equal(t, r.Retry, true, "retry")
			h.waitNothingHeld(t)
		})
	}
}

func TestACallThatWaitsForItsClientGivesWayAtOnce(t *testing.T) {
	echo := string(testutil.Must(json.Marshal(obj{"prompt": strings.Repeat("z", 2500), "echo": true, "n": 128, "max_tokens": 1})))
	stalls := map[string]func(*testing.T, *harness){
		"a reply": func(t *testing.T, h *harness) { h.dial(t).post(t, "/v1/completions", "", len(echo), echo) },
		"a body": func(t *testing.T, h *harness) {
			h.dial(t).post(t, "/v1/completions", "", 800_000, strings.Repeat(" ", 700_000))
		},
	}
	for _, method := range inferMethods {
		stalls[method] = func(t *testing.T, h *harness) {
			reply := h.largeReply(t, method, 400_000)
			t.Cleanup(func() { _ = reply.Body.Close() })
		}
	}
	for name, stall := range stalls {
		t.Run(name, func(t *testing.T) {
			onOwnClockWith(t, tight, func(t *testing.T, h *harness) {
				start := time.Now()
				stall(t, h)
				time.Sleep(defaultClientTimeout / 4)
				h.gate.hold(anyStep)
				h.crowdOut(t) // a call is logged when its handler has returned
				h.waitNothingHeld(t)
				testutil.Equal(t, time.Since(start) < defaultClientTimeout, true, "it ended before the client timeout")
			})
		})
	}
}

func liveBytes() int64 {
	var stats runtime.MemStats
	runtime.GC()
	runtime.GC() // which empties the pools
	runtime.ReadMemStats(&stats)
	return int64(stats.HeapAlloc + stats.StackInuse)
}

func TestAQueuedCallIsChargedWhatItHolds(t *testing.T) {
	stops, members := make([]string, 64), obj{}
	for i := range stops {
		stops[i] = fmt.Sprint(strings.Repeat("s", 70), i)
	}
	for i := range 60000 {
		members[fmt.Sprint("m", i)] = 0
	}
	tensors, _ := asking(slices.Repeat([]string{"a"}, 1024), obj{"n": 128, "stop": stops}).body(false)
	conversation := obj{"bot_name": "A", "chat_history": slices.Repeat([]obj{{"sender": "A", "message": "Hello."}}, 100)}
	for name, c := range map[string]struct {
		path          string
		calls, inputs int
		body          obj
	}{
		"choices":       {"/v1/completions", 2, 1024, obj{"prompt": slices.Repeat([]string{"a"}, 1024), "n": 128, "stop": stops}},
		"V2's choices":  {v2Path + "/infer", 2, 1024, tensors},
		"ids":           {"/v1/completions", 1, 512, obj{"prompt": slices.Repeat([][]int64{ids(2048, 0)}, 512)}},
		"predict's ids": {predictPath, 1, 512, obj{"instances": slices.Repeat([]obj{{"input_ids": ids(2048, 0)}}, 512)}},
		"conversations": {predictPath, 1, 512, obj{"instances": slices.Repeat([]obj{conversation}, 512)}},
		"messages":      {"/v1/chat/completions", 200, 1, obj{"messages": slices.Repeat(userSays("Hello."), 200)}},
		"members":       {"/v1/completions", 2, 1, with(members, obj{"prompt": "a"})},
		"small calls":   {"/v1/completions", 500, 1, obj{"prompt": "a", "stream": true}},
	} {
		t.Run(name, func(t *testing.T) {
			h := endless(t, Options{})
			body, clients := string(testutil.Must(json.Marshal(c.body))), make([]rawClient, c.calls)
			for i := range clients { // a connection is counted apart from its calls
				clients[i] = h.dial(t)
				clients[i].post(t, "/tokenize", "", 2, "{}")
				clients[i].reply(t)
			}
			h.gate.hold(anyStep)
			before := liveBytes()
			for _, client := range clients {
				client.post(t, c.path, "", len(body), body)
			}
			h.waitQueued(t, c.calls*c.inputs)
			live, charged := liveBytes()-before, h.bytesHeld()
			runtime.KeepAlive(body)
			if t.Logf("%d bytes are live, and %d charged", live, charged); live > charged+charged/4 {
				t.Error("the charge is too low")
			}
		})
	}
}
