package server

import (
	"encoding/json/v2"
	"net/http"
	"strings"
	"testing"

	"google.golang.org/grpc/codes"

	"github.com/penstock-llm/penstock/internal/engine"
	"github.com/penstock-llm/penstock/internal/testing/testutil"
)

func TestModels(t *testing.T) {
	h := tiny(t, engine.Options{MaxContext: 48})
	info := h.engine.Info()
	for _, prefix := range []string{"", "/openai"} {
		card := parse[obj](t, h.Get(prefix+"/v1/models/"+testModel))
		testutil.Equal(t, card, obj{
			"name": testModel, "ready": true, "id": testModel, "object": "model", "created": card["created"], "owned_by": "penstock",
			"max_model_len": 48.0, "vocab_size": 512.0, "architecture": info.Architecture, "revision": "abc123",
			"profile": info.Profile, "device": "cpu", "build": "v-test",
			"version": card["version"], "kv_dtype": "f16", "hardware": info.DeviceDescription, "replicas": 1.0,
		}, "card")

		testutil.Equal(t, parse[obj](t, h.Get(prefix+"/v1/models")), obj{
			"models": []any{testModel, "alias"}, "object": "list", "data": []any{card, with(card, obj{"name": "alias", "id": "alias"})},
		}, "list")

	}
}

func TestNamesAreDistinctText(t *testing.T) {
	h := listenWith(t, Options{Names: []string{"caf\xe9", "alias", "alias"}}).load(t, endlessModel(t), engine.Options{})
	testutil.Equal(t, parse[obj](t, h.Get("/v1/models"))["models"], any([]any{"caf\uFFFD", "alias"}), "names")
}

func TestUnknownRoutesAndMethods(t *testing.T) {
	h := scripted(t, "hi")
	for path, p := range map[string]protocol{
		"/nowhere": predictRoute, "/models/alias": predictRoute, "/v1/models/:predict": predictRoute,
		"/v1/models/alias/predict": predictRoute, "/v1/models/alias:explain": predictRoute,
		"/v1/embeddings": chatRoute, "/openai/v1/responses": chatRoute,
	} {
		p.Read(h.Post(path, "{}")).Fails(t, "ROUTE_NOT_FOUND", http.StatusNotFound, codes.NotFound, path)
	}
	for path, p := range map[string]protocol{predictPath: predictRoute, "/tokenize": predictRoute, "/v1/completions": chatRoute} {
		reply := h.Get(path)
		p.Read(reply).Fails(t, "METHOD_NOT_ALLOWED", http.StatusMethodNotAllowed, codes.Unimplemented, "POST")
		testutil.Equal(t, reply.Header.Get("Allow"), "POST", "Allow")
	}
	testutil.Equal(t, h.Post("/health", "{}").Status, http.StatusMethodNotAllowed, "POST to a probe")
	testutil.Equal(t, testutil.Must(h.Do(t.Context(), http.MethodHead, "/health", nil, nil)).Status, http.StatusOK, "HEAD to a probe")
}

func TestRequestIDs(t *testing.T) {
	h := scripted(t, "hi")
	h.each(t, allProtocols, func(t *testing.T, p protocol) {
		id := func(given string) string { return h.Send(t.Context(), p, given, "go", nil).OK(t).RequestID }
		testutil.Equal(t, id("3f2c-A_b.9"), "3f2c-A_b.9", "plain")
		testutil.Equal(t, id(`a" level=<b>`), "a__level=_b_", "hostile")
		testutil.Equal(t, id(strings.Repeat("x", 1000)), strings.Repeat("x", 128), "long")
		if first, second := id(""), id(""); first == second {
			t.Error("two requests were given one id")
		}
	})
	for _, path := range allPaths() {
		if h.Get(path).Header.Get("X-Request-Id") == "" {
			t.Errorf("%s has no request id", path)
		}
	}
}

func TestMetrics(t *testing.T) {
	h := tiny(t, engine.Options{KVPages: 32})
	parameters := obj{"max_tokens": 4, "ignore_eos": true}
	h.Ask(t, completionsStream, ids(17, 0), parameters).OK(t)
	h.Ask(t, chatRoute, "go", obj{"n": -1}).Invalid(t)

	held := h.gate.hold(reaches(18))
	done := h.Start(t.Context(), predictRPC, "", ids(17, 0), parameters)
	<-held
	for name, want := range map[string]float64{"requests_running": 1, "kv_pages_used": 3, "kv_usage_ratio": 3.0 / 32} {
		testutil.Equal(t, h.engineMetric(t, name), want, name)
	}
	h.gate.open()
	(<-done).OK(t)
	h.waitIdle(t)

	for name, want := range map[string]float64{
		"requests_running": 0, "requests_waiting": 0, "kv_pages_used": 0, "kv_pages_cached": 2, "kv_pages_capacity": 32, "kv_usage_ratio": 0,
		"prefill_tokens_total": 18, "cached_tokens_total": 16, "generated_tokens_total": 8, "preemptions_total": 0,
		"queue_time_seconds_count": 2, "time_to_first_token_seconds_count": 2, "time_per_token_seconds_count": 2, "request_time_seconds_count": 2,
		"tokens_per_step_count": 8, "tokens_per_step_sum": 24,
	} {
		testutil.Equal(t, h.engineMetric(t, name), want, name)
	}
	for code, want := range map[string]float64{"OK": 2, "INVALID_REQUEST": 1, "INTERNAL": 0} {
		testutil.Equal(t, h.metric(t, `penstock_requests_total{code="`+code+`"}`), want, code)
	}
	info := h.engine.Info()
	testutil.Equal(t, h.metric(t, `penstock_info{architecture="`+info.Architecture+`",device="cpu",model="`+testModel+
		`",profile="`+info.Profile+`",revision="abc123",role="generator",version="v-test"}`), 1, "info")

	for line := range strings.Lines(string(h.Get("/metrics").Body)) {
		if !strings.HasPrefix(line, "#") && !strings.HasPrefix(line, "penstock_") {
			t.Errorf("a series lacks the prefix: %s", line)
		}
	}
}

func (h *harness) logLines(t *testing.T) (lines []obj) {
	t.Helper()
	for text := range strings.Lines(h.log.String()) {
		var line obj
		if err := json.Unmarshal([]byte(text), &line); err != nil {
			t.Fatal(err)
		}
		lines = append(lines, line)
	}
	return lines
}

func TestLogHasALineForEachRequestAndNoText(t *testing.T) {
	h := scripted(t, "secret reply")
	h.checkProbes(t, true, true)
	h.Get("/metrics")
	testutil.Equal(t, h.log.String(), "", "log after probes")

	for i, p := range allProtocols {
		r := h.Ask(t, p, "secret prompt", obj{"stop": []string{"secret word"}, "temperature": 0}).Says(t, "secret reply", "stop")
		lines := h.logLines(t)
		testutil.Equal(t, len(lines), i+1, "lines")
		line := lines[i]
		testutil.Equal(t, []any{line["id"], line["code"], line["input_tokens"], line["cached_tokens"], line["output_tokens"]}, []any{r.RequestID, "OK", float64(r.PromptTokens), float64(r.CachedTokens), 2.0}, "line")

		if queued, first, total := line["queue_ms"].(float64), line["first_token_ms"].(float64), line["total_ms"].(float64); queued > first || first > total {
			t.Errorf("the times are out of order: %v", line)
		}
	}
	h.Post("/secret", "secret")
	h.Post("/v1/models/secret:predict", obj{"instances": []string{"secret"}})
	h.Post(predictPath, obj{"secret": "secret"})
	h.Post("/tokenize", obj{"prompt": "secret"})
	testutil.Equal(t, len(h.logLines(t)), len(allProtocols)+4, "lines")
	if log := h.log.String(); strings.Contains(log, "secret") {
		t.Errorf("the log has a caller's text:\n%s", log)
	}
}
