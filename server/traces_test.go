package server

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"os"
	"slices"
	"strings"
	"testing"
	"time"

	"google.golang.org/grpc/metadata"

	"github.com/penstock-llm/penstock/internal/engine"
	"github.com/penstock-llm/penstock/internal/fleet/reward"
	"github.com/penstock-llm/penstock/internal/frontend"
	"github.com/penstock-llm/penstock/internal/testing/fixture"
	"github.com/penstock-llm/penstock/internal/testing/testutil"
)

const (
	callersTrace = "4bf92f3577b34da6a3ce929d0e0e4736"
	callersSpan  = callersTrace + "-00f067aa0ba902b7"
	sampled      = "00-" + callersSpan + "-01"
)

var bestOfThree = obj{"best_of": 3, "max_tokens": 4}

// traced reads the OTEL_* variables as they are now.
func traced(t *testing.T, scorer frontend.Scorer) *harness {
	t.Helper()
	h := listenWith(t, Options{Traces: true})
	h.ranking.scorer = scorer
	return h.load(t, harmfulModel(t), engine.Options{})
}

// headed adds headers to HTTP requests.
type headed struct {
	http.RoundTripper
	pairs []string
}

func (h headed) RoundTrip(r *http.Request) (*http.Response, error) {
	r = r.Clone(r.Context())
	for pair := range slices.Chunk(h.pairs, 2) {
		r.Header.Set(pair[0], pair[1])
	}
	return h.RoundTripper.RoundTrip(r)
}

// sending gives a context and a client that send the headers over both transports.
func (h *harness) sending(pairs ...string) (context.Context, *apiClient) {
	c := *h.apiClient
	c.HTTP = &http.Client{Transport: headed{c.HTTP.Transport, pairs}}
	return metadata.AppendToOutgoingContext(context.Background(), pairs...), &c
}

func TestARankedChatIsTraced(t *testing.T) {
	eachOTLP(t, func(t *testing.T, protocol string) {
		var c collector
		c.start(t, protocol)
		t.Setenv("OTEL_SERVICE_NAME", "chat")
		t.Setenv("OTEL_EXPORTER_OTLP_HEADERS", "tenant=ours")
		h := traced(t, always(1))
		version := h.version(t) // which, like a probe, has no span
		h.Get("/health")
		reply := parse[openAIReply](t, h.Post("/v1/chat/completions", obj{
			"model": "alias", "messages": userSays("hi"), "n": 2, "best_of": 3, "max_tokens": 4, "temperature": 0.5, "top_p": 0.9, "top_k": 7, "seed": 11,
		}))
		calls := c.calls(t, h)
		testutil.Equal(t, len(calls), 1, "calls")
		testutil.Equal(t, calls[0].GetName(), "chat "+testModel)
		for key, want := range (obj{
			"service.name": "chat", "service.version": "v-test", "penstock.route": "chat", "penstock.version": version, "error.type": nil,
			"gen_ai.operation.name": "chat", "gen_ai.provider.name": "penstock", "gen_ai.request.model": testModel,
			"gen_ai.request.max_tokens": 4, "gen_ai.request.temperature": 0.5, "gen_ai.request.top_p": 0.9, "gen_ai.request.top_k": 7,
			"gen_ai.request.seed": 11, "gen_ai.request.stream": false, "gen_ai.request.choice.count": 2,
			"gen_ai.response.id": reply.ID, "gen_ai.response.model": testModel, "gen_ai.response.finish_reasons": []string{"stop", "stop"},
			"gen_ai.usage.input_tokens": reply.Usage.Prompt, "gen_ai.usage.output_tokens": reply.Usage.Completion, "gen_ai.usage.cache_read.input_tokens": 0,
		}) {
			testutil.Equal(t, calls[0].attrs[key], want, key)
		}
		testutil.Equal(t, c.phases(t, calls[0]), "queue prefill decode ranking")
		testutil.Equal(t, c.tenant, "ours")
		testutil.Contains(t, h.log.String(), `"trace_id":"`+calls[0].id()[:32])
	})
}

func TestASpanHasItsVariantsSettings(t *testing.T) {
	var c collector
	c.start(t, "http/protobuf")
	h := listenWith(t, Options{Traces: true})
	testutil.NoError(t, h.server.Open(t.Context(), OpenOptions{
		Model: harmfulModel(t), Submission: testutil.TempFile(t, "s.yaml", lengths), Device: "cpu", Threads: 1, KVPages: 64,
	}))
	reply := parse[obj](t, h.Post("/v1/completions", obj{"prompt": "go", "variant": "hidden"}))
	got := c.calls(t, h)[0].attrs
	testutil.Equal(t, []any{got["penstock.variant"], got["penstock.version"], got["gen_ai.request.max_tokens"]}, []any{"hidden", reply["system_fingerprint"], 2})
}

func TestEveryProtocolHonoursTraceparent(t *testing.T) {
	var c collector
	c.start(t, "http/protobuf")
	h := traced(t, nil)
	for _, parent := range []string{sampled, "00-" + callersSpan + "-00"} {
		ctx, client := h.sending("traceparent", parent)
		for _, k := range carriers() {
			testutil.Equal(t, k.send(ctx, client, 1, obj{"max_tokens": 4}), "", k.name)
		}
	}
	ctx, client := h.sending("traceparent", "00-nonsense")
	client.Send(ctx, predictRoute, "", "go", nil).OK(t)

	followers := 0
	for _, call := range c.calls(t, h) {
		testutil.Equal(t, c.phases(t, call), "queue prefill decode", call.GetName())
		if call.parent() == callersSpan {
			followers++
		}
	}
	testutil.Equal(t, []int{followers, len(c.calls(t))}, []int{len(carriers()), len(carriers()) + 1}, "calls in the caller's trace, and in all")
}

func TestARewardServerJoinsTheTrace(t *testing.T) {
	var c collector
	c.start(t, "grpc")
	t.Setenv("OTEL_SERVICE_NAME", "judge")
	judge := listenWith(t, Options{Traces: true}).load(t, fixture.Classifier(t, "llama2-2").Dir, engine.Options{})
	scorer := testutil.Must(reward.New(reward.Options{URL: judge.URL, Formatter: terseTurns()}))
	t.Cleanup(scorer.Close)
	t.Setenv("OTEL_SERVICE_NAME", "")
	h := traced(t, scorer)
	h.Ask(t, predictRoute, "a", bestOfThree).OK(t)

	calls := c.calls(t, h, judge)
	testutil.Equal(t, len(calls), 2, "calls")
	ours, theirs := calls[0], calls[1]
	testutil.Equal(t, []any{ours.attrs["service.name"], ours.GetName()}, []any{"penstock", "text_completion " + testModel})
	testutil.Equal(t, []any{theirs.attrs["service.name"], theirs.GetName(), theirs.parent()}, []any{"judge", "classify " + testModel, ours.id()})
	testutil.Equal(t, c.phases(t, theirs), "queue prefill")
}

func TestPhasesHaveTheirTrueTimes(t *testing.T) {
	var c collector
	c.start(t, "http/protobuf")
	during := map[string]time.Time{}
	h := traced(t, rule(func(string) engine.Reward {
		during["ranking"] = time.Now()
		return engine.Reward{}
	}))
	held := h.gate.hold(anyStep)
	done := h.Start(t.Context(), predictRoute, "", "go", bestOfThree)
	<-held
	during["prefill"] = time.Now()
	h.gate.open()
	(<-done).OK(t)

	testutil.Equal(t, c.phases(t, c.calls(t, h)[0]), "queue prefill decode ranking")
	for _, s := range c.spans {
		if at, ok := during[s.GetName()]; ok && (uint64(at.UnixNano()) < s.GetStartTimeUnixNano() || uint64(at.UnixNano()) > s.GetEndTimeUnixNano()) {
			t.Errorf("%v does not hold %d", s, at.UnixNano())
		}
	}
}

func TestAWideCallHasFewSpans(t *testing.T) {
	var c collector
	c.start(t, "http/protobuf")
	h := traced(t, nil)
	h.sendMany(t.Context(), predictRoute, 200, obj{"max_tokens": 2}).OK(t)
	call := c.calls(t, h)[0]
	testutil.Equal(t, []any{len(c.spans), call.attrs["penstock.inputs"], len(call.attrs["gen_ai.response.finish_reasons"].([]string))}, []any{1 + 8*3, 200, 128})
}

func TestFailedCallsAreTraced(t *testing.T) {
	var c collector
	c.start(t, "http/protobuf")
	ctx, leave := context.WithCancel(t.Context())
	h := traced(t, remoteScorer(t, http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) {
		_, _ = io.Copy(io.Discard, r.Body) // only then is a closed connection noticed
		leave()
		<-r.Context().Done()
	})))
	h.Post("/v1/completions", "{")
	h.Ask(t, chatRoute, "go", obj{"top_p": 7})
	h.Send(ctx, predictRoute, "", "go", bestOfThree)
	h.waitIdle(t)

	held := h.gate.hold(anyStep)
	running := h.Start(t.Context(), predictRoute, "", "go", nil)
	<-held
	queued := h.Start(t.Context(), chatRoute, "", "go", nil)
	h.waitQueued(t, 2)
	h.gate.openWith(errors.New("the device is on fire"))
	<-running
	<-queued

	got := map[string]string{}
	for _, call := range c.calls(t, h) {
		testutil.Equal(t, call.failed(), true, call.GetName())
		got[fmt.Sprint(call.GetName(), ": ", call.attrs["error.type"])] = c.phases(t, call)
	}
	testutil.Equal(t, got, map[string]string{
		"completions: INVALID_REQUEST":                 "",
		"chat " + testModel + ": INVALID_REQUEST":      "",
		"text_completion " + testModel + ": CANCELLED": "queue prefill decode ranking!",
		"text_completion " + testModel + ": INTERNAL":  "queue prefill!",
		"chat " + testModel + ": INTERNAL":             "queue!",
	})
}

func TestTracesHoldNoText(t *testing.T) {
	eachOTLP(t, func(t *testing.T, protocol string) {
		var c collector
		c.start(t, protocol)
		h := traced(t, remoteScorer(t, http.HandlerFunc(quotingServer)))
		ctx, client := h.sending("traceparent", sampled, "tracestate", "k="+harm, "baggage", "k="+harm, "user-agent", harm)
		for _, p := range allProtocols {
			given := obj{"stop": []string{harm + "!"}, "user": harm, "cache_salt": harm, "max_tokens": 4}
			testutil.Equal(t, client.Send(ctx, p, harm, harm, given).OK(t).Choices[0].Text(), harm)
			testutil.Contains(t, client.Send(ctx, p, harm, harm, with(given, bestOfThree)).Message, harm)
		}
		for path, body := range map[string]obj{
			"/" + harm: {}, "/v1/models/" + harm + ":predict": {"instances": []obj{{"text": harm}}},
			"/v1/completions": {"model": harm, "prompt": harm}, predictPath: {harm: 1},
		} {
			testutil.Contains(t, string(client.Post(path, body).Body), harm)
		}
		testutil.Equal(t, len(c.calls(t, h)), 2*len(allProtocols)+4, "calls")
		if strings.Contains(string(c.raw), harm) {
			t.Errorf("the collector got %q", c.raw)
		}
	})
}

func TestTheVariablesOfTraces(t *testing.T) {
	for _, test := range []struct {
		settings string
		calls    int
		warning  string
	}{
		{"TRACES_EXPORTER=OTLP SDK_DISABLED=false EXPORTER_OTLP_PROTOCOL=", 1, ""},
		{"EXPORTER_OTLP_ENDPOINT= EXPORTER_OTLP_TRACES_ENDPOINT=URL/v1/traces", 1, ""},
		{"EXPORTER_OTLP_PROTOCOL=grpc EXPORTER_OTLP_TRACES_PROTOCOL=http/protobuf", 1, ""},
		{"EXPORTER_OTLP_ENDPOINT= SERVICE_NAME=chat", 0, ""},
		{"SDK_DISABLED=TRUE EXPORTER_OTLP_PROTOCOL=pigeon", 0, ""},
		{"TRACES_EXPORTER=none", 0, ""},
		{"TRACES_SAMPLER=always_off", 0, ""},
		{"TRACES_SAMPLER=traceidratio TRACES_SAMPLER_ARG=0", 0, ""},
		{"TRACES_SAMPLER=traceidratio TRACES_SAMPLER_ARG=10%", 0, `OTEL_TRACES_SAMPLER_ARG is \"10%\", and must be a number from 0 to 1`},
		{"TRACES_SAMPLER=xray", 0, `OTEL_TRACES_SAMPLER is \"xray\", and must be one of always_on`},
		{"TRACES_EXPORTER=zipkin", 0, `OTEL_TRACES_EXPORTER is \"zipkin\", and must be one of otlp, none`},
		{"SDK_DISABLED=1", 0, "OTEL_SDK_DISABLED is"},
		{"EXPORTER_OTLP_PROTOCOL=http/json", 0, "must be one of http/protobuf, grpc"},
		{"EXPORTER_OTLP_ENDPOINT=ADDRESS", 0, "OTEL_EXPORTER_OTLP_ENDPOINT must be a URL that starts with http://"},
		{"RESOURCE_ATTRIBUTES=team", 0, "OTEL_RESOURCE_ATTRIBUTES must be"},
	} {
		t.Run(test.settings, func(t *testing.T) {
			var c collector
			c.start(t, "http/protobuf")
			url := os.Getenv("OTEL_EXPORTER_OTLP_ENDPOINT")
			for setting := range strings.FieldsSeq(test.settings) {
				name, value, _ := strings.Cut(setting, "=")
				t.Setenv("OTEL_"+name, strings.NewReplacer("URL", url, "ADDRESS", strings.TrimPrefix(url, "http://")).Replace(value))
			}
			h := traced(t, nil)
			h.Ask(t, predictRoute, "go", nil).OK(t)
			testutil.Equal(t, len(c.calls(t, h)), test.calls, "calls")
			testutil.Contains(t, h.log.String(), test.warning)
			testutil.Equal(t, strings.Contains(h.log.String(), `"WARN"`), test.warning != "", "warned")
		})
	}
}

func TestABadCollectorHoldsNothingUp(t *testing.T) {
	for name, answer := range map[string]func(context.Context) error{
		"refusing": func(context.Context) error { return errors.New("no room") },
		"silent":   func(ctx context.Context) error { <-ctx.Done(); return nil },
		"absent":   nil,
	} {
		t.Run(name, func(t *testing.T) {
			eachOTLP(t, func(t *testing.T, protocol string) {
				c := collector{answer: answer}
				if stop := c.start(t, protocol); answer == nil {
					stop()
				}
				// An export would outlast the test, and the queue is soon full.
				for name, value := range map[string]string{
					"EXPORTER_OTLP_TIMEOUT": "3600000", "BSP_EXPORT_TIMEOUT": "3600000", "BSP_MAX_EXPORT_BATCH_SIZE": "1", "BSP_MAX_QUEUE_SIZE": "4",
				} {
					t.Setenv("OTEL_"+name, value)
				}
				h := traced(t, nil)
				for range 10 {
					h.Ask(t, predictRoute, "go", nil).OK(t)
				}
				c.calls(t, h)
				testutil.Equal(t, strings.Count(h.log.String(), "spans were lost"), 1, "warnings")
				if name == "refusing" {
					testutil.Contains(t, h.log.String(), "no room")
					testutil.Equal(t, c.exported() > 1, true, "several failures")
				}
			})
		})
	}
}
