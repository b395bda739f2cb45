package server

import (
	"context"
	"fmt"
	"log/slog"
	"net/http"
	"strings"
	"testing"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/metadata"

	"github.com/penstock-llm/penstock/internal/engine"
	"github.com/penstock-llm/penstock/internal/fleet/reward"
	"github.com/penstock-llm/penstock/internal/testing/fixture"
	"github.com/penstock-llm/penstock/internal/testing/testutil"
	"github.com/penstock-llm/penstock/server/internal/call"
)

const threeKeys = `
- {name: chat, key: chat-sesame, weight: 3}
- {name: batch, key: batch-sesame}
- {name: ops, key: ops-sesame, admin: true}`

// withKeys starts a server with no model, and gives its file of keys too.
func withKeys(t *testing.T) (*harness, string) {
	t.Helper()
	file := testutil.TempFile(t, "keys.yaml", threeKeys)
	h := listenWith(t, Options{APIKey: testKey, APIKeys: file})
	t.Cleanup(func() { testutil.Equal(t, strings.Contains(h.log.String(), "sesame"), false, "a key is in the log") })
	return h, file
}

// bearer is a transport that adds a key.
type bearer struct {
	http.RoundTripper
	key string
}

func (b bearer) RoundTrip(r *http.Request) (*http.Response, error) {
	r = r.Clone(r.Context())
	r.Header.Set("Authorization", "Bearer "+b.key)
	return b.RoundTripper.RoundTrip(r)
}

// as gives a client that sends a key over HTTP, and a context that sends it over gRPC.
func (h *harness) as(t *testing.T, key string) (*apiClient, context.Context) {
	return &apiClient{URL: h.URL, Conn: h.Conn, HTTP: &http.Client{Transport: bearer{h.HTTP.Transport, key}}},
		metadata.AppendToOutgoingContext(t.Context(), "authorization", "Bearer "+key)
}

// sender sends saltedText with a key, and must succeed.
type sender func(key string, parameters obj)

// senders has one for each protocol, by name.
func (h *harness) senders(t *testing.T) map[string]sender {
	all := map[string]sender{}
	for _, p := range allProtocols {
		all[p.Name] = func(key string, parameters obj) {
			client, ctx := h.as(t, key)
			r := client.Send(ctx, p, "", saltedText, with(obj{"max_tokens": 2, "ignore_eos": true}, parameters))
			testutil.NoError(t, r.Err)
			r.OK(t)
		}
	}
	for _, way := range allWays {
		all[way.name] = func(key string, parameters obj) {
			client, ctx := h.as(t, key)
			ask := asking(saltedText, obj{"max_tokens": 2, "ignore_eos": true})
			ask.parameters = parameters
			client.askV2(ctx, way, ask).ok(t)
		}
	}
	return all
}

// lastCaller is that of the latest call to end.
func (h *harness) lastCaller(t *testing.T, ended int) any {
	t.Helper()
	testutil.WaitFor(t, "the call to be logged", func() bool { return len(h.logLines(t)) == ended })
	return h.logLines(t)[ended-1]["caller"]
}

func TestTheLogNamesTheKey(t *testing.T) {
	h, _ := withKeys(t)
	ended := 0
	for name, send := range h.load(t, fixture.Tiny(t, "llama"), engine.Options{}).senders(t) {
		for key, want := range map[string]string{"chat-sesame": "chat", "batch-sesame": "batch", testKey: "api-key"} {
			send(key, nil)
			ended++
			testutil.Equal(t, h.lastCaller(t, ended), any(want), name)
		}
	}
}

func TestWithoutKeysTheCallerIsTheAddress(t *testing.T) {
	h, ended := tiny(t, engine.Options{}), 0
	for name, send := range h.senders(t) {
		send("unused", nil)
		ended++
		testutil.Equal(t, h.lastCaller(t, ended), any("127.0.0.1"), name)
	}
	forwarded := http.Header{"X-Forwarded-For": {"192.0.2.1"}, "Forwarded": {"for=192.0.2.1"}, "X-Real-Ip": {"192.0.2.1"}}
	testutil.Must(h.Do(t.Context(), http.MethodPost, "/tokenize", obj{"prompt": "a"}, forwarded))
	testutil.Equal(t, h.lastCaller(t, ended+1), any("127.0.0.1"), "behind a proxy")
}

// wantApart sends one request under two keys. Only a key that comes again may find pages in the engine's cache.
func wantApart(t *testing.T, name string, e *engine.Engine, send sender, parameters obj) {
	t.Helper()
	var hits []bool
	for _, key := range []string{"chat-sesame", "batch-sesame", "chat-sesame", testKey} {
		before := e.Stats().CachedTokens
		send(key, parameters)
		hits = append(hits, e.Stats().CachedTokens > before)
	}
	testutil.Equal(t, hits, []bool{false, false, true, false}, "hits over "+name)
}

func TestKeysShareNoPages(t *testing.T) {
	h, _ := withKeys(t)
	senders := h.load(t, fixture.Tiny(t, "llama"), engine.Options{}).senders(t)
	wantApart(t, "no salt", h.engine, senders[predictRoute.Name], nil)
	for name, send := range senders {
		wantApart(t, name, h.engine, send, obj{"cache_salt": name})
		wantSalted(t, name, h.engine, func(salt obj) { send("ops-sesame", salt) })
	}
	for _, want := range []int{0, 16} {
		client, _ := h.as(t, "ops-sesame")
		testutil.Equal(t, min(client.Ask(t, predictRoute, saltedText, obj{"max_tokens": 1}).OK(t).CachedTokens, 16), want, "cached_tokens of what others have sent")
	}
}

func TestKeysShareNoPagesOfClassifiersAndRewardModels(t *testing.T) {
	dir := fixture.Classifier(t, "llama-1").Dir
	judge, _ := withKeys(t)
	judge.load(t, dir, engine.Options{})
	wantApart(t, "a classifier", judge.engine, judge.senders(t)[inferJSON.name], obj{"priority": 1})

	local, _ := withKeys(t)
	local.ranking.format = terseTurns()
	local.load(t, fixture.Tiny(t, "llama"), engine.Options{Rewards: []engine.RewardOptions{{Dir: dir}}})
	wantApart(t, "a local scorer", local.engine.Rewards()[0], local.senders(t)[completionsRoute.Name], obj{"best_of": 2, "seed": 1})

	scorer := testutil.Must(reward.New(reward.Options{URL: judge.URL, APIKey: "ops-sesame"}))
	t.Cleanup(scorer.Close)
	remote, _ := withKeys(t)
	remote.ranking.scorer = scorer
	remote.load(t, fixture.Tiny(t, "llama"), engine.Options{})
	wantApart(t, "a remote scorer", judge.engine, remote.senders(t)[completionsRoute.Name], obj{"best_of": 2, "seed": 1})
}

func (h *harness) scrape(t *testing.T, key string) string {
	t.Helper()
	client, _ := h.as(t, key)
	reply := client.Get("/metrics")
	testutil.Equal(t, reply.Status, http.StatusOK, "a scrape's status")
	return string(reply.Body)
}

func TestOnlyAnAdminSeesMetricsByCaller(t *testing.T) {
	h, _ := withKeys(t)
	h.load(t, fixture.Tiny(t, "llama"), engine.Options{})
	chat, _ := h.as(t, "chat-sesame")
	chat.Ask(t, completionsRoute, ids(10, 1), obj{"max_tokens": 3, "ignore_eos": true}).OK(t)
	chat.Post("/v1/completions", "{")
	for _, key := range []string{"ops-sesame", testKey} {
		testutil.Contains(t, h.scrape(t, key), "penstock_requests_total",
			`penstock_caller_requests_total{caller="chat",code="OK"} 1`, `penstock_caller_requests_total{caller="chat",code="INVALID_REQUEST"} 1`,
			`penstock_caller_input_tokens_total{caller="chat"} 10`, `penstock_caller_output_tokens_total{caller="chat"} 3`,
			`penstock_caller_requests_total{caller="batch",code="OK"} 0`)
	}
	series := strings.Count(h.scrape(t, testKey), "\n")
	for _, key := range []string{"", "wrong-sesame", "chat-sesame"} {
		testutil.Equal(t, strings.Contains(h.scrape(t, key), "caller="), false, "shown to "+key)
		stranger, _ := h.as(t, key+"!")
		testutil.Equal(t, stranger.Post("/tokenize", "{}").Status, http.StatusUnauthorized)
	}
	testutil.Equal(t, strings.Count(h.scrape(t, testKey), "\n"), series, "series after strangers")
}

func TestNewKeysApplyToNewCalls(t *testing.T) {
	h, file := withKeys(t)
	h.load(t, fixture.Tiny(t, "llama"), engine.Options{})
	chat, chatContext := h.as(t, "chat-sesame")
	batch, batchContext := h.as(t, "batch-sesame")
	chat.Ask(t, predictRoute, "a", obj{"max_tokens": 1}).OK(t)
	stream := testutil.Must(h.v2RPC().ModelStreamInfer(batchContext))
	held := h.gate.hold(anyStep)
	sendOn(t, stream, "before", asking("a", obj{"max_tokens": 1}))
	<-held

	testutil.WriteFile(t, file, "- {name: chat, key: chat-sesame, weight: 5}")
	testutil.WaitFor(t, "the file to be read", func() bool { return strings.Contains(h.log.String(), "reloaded") })
	sendOn(t, stream, "after", asking("a", obj{"max_tokens": 1}))
	h.gate.open()
	testutil.Must(receiveFinals(stream, 1))["before"].ok(t)
	_, ended := stream.Recv()
	refusal(ended).fails(t, "UNAUTHENTICATED", http.StatusUnauthorized, codes.Unauthenticated)
	for _, p := range allProtocols {
		testutil.Equal(t, batch.Send(batchContext, p, "", "a", nil).Code, "UNAUTHENTICATED", p.Name)
	}

	chat.Send(chatContext, predictRPC, "", "a", obj{"max_tokens": 1}).OK(t)
	h.latest.Lock()
	testutil.Equal(t, call.From(h.latest.ctx).Caller.Weight, 5.0, "weight")
	h.latest.Unlock()
	page := h.scrape(t, testKey)
	testutil.Contains(t, page, `penstock_caller_requests_total{caller="chat",code="OK"} 2`)
	testutil.Equal(t, strings.Contains(page, `caller="batch"`), false, "a removed key has series")
}

func TestABrokenFileOfKeysOpensNothing(t *testing.T) {
	s := New(Options{APIKeys: testutil.TempFile(t, "keys.yaml", "[]")})
	for _, err := range []error{s.Err(), s.Open(t.Context(), OpenOptions{Model: fixture.Tiny(t, "llama")}), s.Serve(loopback{}.listen(), loopback{}.listen())} {
		testutil.ErrorContains(t, err, "keys.yaml", "empty")
	}
	testutil.NoError(t, s.Shutdown(t.Context()))
}

func TestEveryProtocolTakesAPriority(t *testing.T) {
	h := tiny(t, engine.Options{})
	for _, send := range h.senders(t) {
		for _, priority := range []any{0, -3, 1 << 62, nil} {
			send("unused", obj{"priority": priority})
		}
	}
	for _, p := range []protocol{completionsRoute, chatRoute, predictRoute} {
		h.Ask(t, p, "a", obj{"priority": "high"}).Fails(t, "INVALID_REQUEST", http.StatusBadRequest, codes.InvalidArgument, "priority")
	}
}

// stuckLog takes nothing until it is closed.
type stuckLog chan struct{}

func (s stuckLog) Write(p []byte) (int, error) {
	<-s
	return len(p), nil
}

func TestNothingWaitsForALoggerThatBlocks(t *testing.T) {
	log := make(stuckLog)
	defer close(log)
	h := listenWith(t, Options{Logger: slog.New(slog.NewTextHandler(log, nil))})
	testutil.NoError(t, h.server.Open(t.Context(), OpenOptions{Model: fixture.Tiny(t, "llama"), Device: "cpu", Threads: 1, KVPages: 16}))
	for h.metric(t, "penstock_log_lines_dropped_total") == 0 {
		for range 1000 {
			_, err := h.server.Predict(t.Context(), nil)
			testutil.Equal(t, err != nil, true, fmt.Sprint("an empty body gave ", err))
		}
	}
	for _, send := range h.senders(t) {
		send("unused", nil)
	}
	testutil.NoError(t, h.server.Shutdown(t.Context()))
}
