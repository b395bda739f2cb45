package server

import (
	"context"
	"errors"
	"maps"
	"net/http"
	"slices"
	"strings"
	"testing"

	"github.com/penstock-llm/penstock/internal/engine"
	"github.com/penstock-llm/penstock/internal/frontend"
	"github.com/penstock-llm/penstock/internal/testing/fixture"
	"github.com/penstock-llm/penstock/internal/testing/testutil"
	"github.com/penstock-llm/penstock/server/internal/call"
	"github.com/penstock-llm/penstock/server/internal/httpserve"
	"github.com/penstock-llm/penstock/server/internal/openapi"
)

// Paths as the document spells them.
const (
	predictTemplate  = "/v1/models/{model}:predict"
	inferTemplate    = "/v2/models/{model}/infer"
	generateTemplate = "/v2/models/{model}/generate"
)

func TestTheDocumentHasEveryRouteAndNoOther(t *testing.T) {
	unserved := theContract().Paths.Map()
	for _, r := range allRoutes() {
		if strings.HasPrefix(r.Path, "/playground/") {
			r.Path = "/playground/{file}"
		}
		if item := theContract().Paths.Value(r.Path); item == nil || item.GetOperation(r.Method) == nil || len(item.Operations()) > 1 {
			t.Errorf("server/internal/openapi must have %s, with %s alone", r.Path, r.Method)
		} else {
			testutil.Equal(t, item.GetOperation(r.Method).Security != nil, r.Kind == call.Probe, r.Path+" needs no key")
		}
		delete(unserved, r.Path)
	}
	for path := range unserved {
		t.Errorf("%s is not a route", path)
	}
}

func TestTheDocumentNeedsNoKeyOrModel(t *testing.T) {
	for _, h := range []*harness{listen(t), locked(t, fixture.Tiny(t, "llama"))} {
		testutil.Equal(t, string(h.callDocumented(t, "/openapi.json", nil).Body), string(testutil.Must(openapi.JSON())))
	}
}

func TestTheContractRefusesWhatIsUndocumented(t *testing.T) {
	for body, fault := range map[string]string{
		`{"id": "a", "version": "v", "predictions": [], "new": 1}`:                      "'new' not allowed",
		`{"id": "a", "version": "v", "predictions": [{"candidates": [{"new": true}]}]}`: "'new' not allowed",
		`{"id": "a", "version": "v", "predictions": [{"finish_reason": "new"}]}`:        "must be one of",
	} {
		reply := response{http.StatusOK, http.Header{"Content-Type": {httpserve.JSONType}}, []byte(body)}
		testutil.ErrorContains(t, theContract().checkReply(predictTemplate, reply), fault)
		testutil.NoError(t, theContract().fit("urn:published#/components/schemas/PredictResponse", reply.Body))
	}
	event := `data: {"id": "a", "version": "v", "index": 0, "text": "", "new": 1}` + httpserve.EventEnd
	stream := response{http.StatusOK, http.Header{"Content-Type": {eventStream}}, []byte(event)}
	testutil.ErrorContains(t, theContract().checkReply(predictTemplate, stream), "'new' not allowed")
}

// eachExample yields the bodies that the document gives for each path, and nil for a path that takes none.
func eachExample(t *testing.T, use func(path, name string, body any)) {
	for _, path := range slices.Sorted(maps.Keys(theContract().Paths.Map())) {
		_, operation := theContract().operation(path)
		if operation.RequestBody == nil {
			use(path, "", nil)
			continue
		}
		examples := operation.RequestBody.Value.Content[httpserve.JSONType].Examples
		if len(examples) == 0 {
			t.Errorf("%s has no example", path)
		}
		for name, example := range examples {
			use(path, name, example.Value.Value)
		}
	}
}

// succeeds sends a request whose reply must fit the document, and have each of some texts.
func (c *apiClient) succeeds(t *testing.T, path string, body any, texts ...string) {
	t.Helper()
	got := c.callDocumented(t, path, body)
	if got.Status != http.StatusOK || got.Header.Get(call.IgnoredHeader) != "" || body != nil && strings.Contains(string(got.Body), `{"error":`) {
		t.Errorf("%s with %v gave %d, %v: %s", path, body, got.Status, got.Header, got.Body)
	}
	testutil.Contains(t, string(got.Body), texts...)
}

func TestTheDocumentsExamplesSucceed(t *testing.T) {
	generator, scorer := experiment(t), classifier(t, "llama-2")
	eachExample(t, func(path, name string, body any) {
		if name != "classifier" {
			generator.succeeds(t, path, body)
		}
		if name == "classifier" || body == nil {
			scorer.succeeds(t, path, body)
		}
	})
}

// experiment ranks with a reward model, has variants, and keeps a record.
func experiment(t *testing.T) *harness {
	h := listenWith(t, Options{Record: t.TempDir()})
	file := testutil.TempFile(t, "chat.yaml", `
formatter: {memory_template: "{memory}\n", prompt_template: ""} # for a tiny context
variants: {calm: {share: 0.5}, wild: {share: 0.5, generation_params: {temperature: 1.5}}}`)
	testutil.NoError(t, h.server.Open(t.Context(), OpenOptions{
		Submission: file, Model: harmfulModel(t), RewardModel: fixture.Classifier(t, "llama2-2").Dir, Device: "cpu", KVPages: 64,
	}))
	return h
}

// generations has a body for each route that generates, whole and streamed.
func generations(parameters obj) map[string][]obj {
	both := func(body obj) []obj { return []obj{body, with(body, obj{"stream": true})} }
	parameters = with(obj{"max_tokens": 3}, parameters)
	predicting := with(parameters, obj{"max_output_tokens": parameters["max_tokens"]})
	delete(predicting, "max_tokens")
	return map[string][]obj{
		predictTemplate:              both(obj{"instances": []any{"go", obj{"text": "go"}}, "parameters": predicting}),
		"/v1/completions":            both(with(parameters, obj{"prompt": []string{"go", "on"}})),
		"/v1/chat/completions":       both(with(parameters, obj{"messages": userSays("go")})),
		inferTemplate:                {{"inputs": textTensor, "parameters": parameters}},
		generateTemplate:             {with(parameters, obj{"text_input": "go"})},
		generateTemplate + "_stream": {with(parameters, obj{"text_input": "go"})},
	}
}

var textTensor = []obj{{"name": "text_input", "datatype": "BYTES", "shape": []int{1}, "data": []string{"go"}}}

func (c *apiClient) generatesEverywhere(t *testing.T, parameters obj, texts ...string) {
	t.Helper()
	for path, bodies := range generations(parameters) {
		for _, body := range bodies {
			c.succeeds(t, path, body, texts...)
		}
	}
}

func TestRankedRepliesFitTheDocument(t *testing.T) {
	details := obj{"best_of": 3, "details": true}
	h := experiment(t)
	h.generatesEverywhere(t, obj{"user": "ada"}, `"variant"`)
	h.succeeds(t, "/v1/models/{model}", nil, "variants", "reward_model")
	h.generatesEverywhere(t, with(details, obj{"variant": "wild"}), "reward_input", "rewards")

	broken := frontend.Part{Name: "broken", Optional: true, Scorer: remoteScorer(t, http.HandlerFunc(quotingServer))}
	partial := frontend.Part{Name: "partial", Scorer: rule(func(string) engine.Reward { return engine.Reward{Partial: true} })}
	listen(t).blended(t, harmfulModel(t), broken, partial).generatesEverywhere(t, details, "skipped_rewards", "partly_read")
	listen(t).blended(t, harmfulModel(t), safety(always(0))).generatesEverywhere(t, details, "vetoed", "content_filter")
}

func TestLogprobsAndReasoningFitTheDocument(t *testing.T) {
	h := harmonyModel(t, nil)
	all := obj{"n": 2, "max_tokens": len(harmonyPieces), "temperature": 0, "top_logprobs": 2, "return_token_ids": true, "details": true}
	openAI := obj{"stream_options": obj{"include_usage": true, "continuous_usage_stats": true}}
	v2 := obj{
		"id": "mine", "return_finish_reason": true, "return_cumulative_logprob": true, "return_logprobs": true,
		"return_num_input_tokens": true, "return_num_output_tokens": true,
	}
	for path, more := range map[string]obj{
		"/v1/completions": with(openAI, obj{"echo": true}), "/v1/chat/completions": with(openAI, obj{"logprobs": true}),
		generateTemplate: v2, generateTemplate + "_stream": v2,
	} {
		for _, body := range generations(all)[path] {
			h.succeeds(t, path, with(body, more), "logprob", "token_ids")
			h.succeeds(t, path, with(with(body, more), obj{"n": 1}), "logprob", "token_ids")
		}
	}
	h.succeeds(t, "/v1/chat/completions", with(all, obj{"messages": userSays("go"), "logprobs": true}), "reasoning_content", "reasoning_tokens")
	delete(v2, "id")
	h.succeeds(t, inferTemplate, obj{"inputs": textTensor, "parameters": with(all, v2)}, "FP32", "UINT32")
	h.succeeds(t, inferTemplate, obj{"inputs": textTensor, "parameters": obj{"binary_data_output": true}}, "binary_data_size")
}

func TestScoresFitTheDocument(t *testing.T) {
	conversation := obj{"bot_name": "Ada", "chat_history": []obj{{"sender": "user", "message": "Hi"}, {"sender": "Ada", "message": "Hello"}}}
	instances := []any{"a", obj{"text": "a", "text_pair": "b"}, obj{"input_ids": ids(3, 0)}, conversation, with(conversation, obj{"candidates": []string{"a", "b"}})}
	for _, name := range []string{"bert-1", "bert-2"} {
		h := classifier(t, name)
		for _, stream := range []bool{false, true} {
			h.succeeds(t, predictTemplate, obj{"instances": instances, "parameters": obj{"details": true}, "stream": stream}, "logits", "reward_input")
		}
		h.succeeds(t, "/classify", obj{"messages": userSays("go"), "truncate_prompt_tokens": -1}, "probs")
		h.succeeds(t, inferTemplate, obj{"inputs": textTensor}, "score")
		h.succeeds(t, generateTemplate, obj{"text_input": "a", "text_pair": "b", "return_num_input_tokens": true}, "score")
		h.succeeds(t, generateTemplate+"_stream", obj{"text_input": "a"}, "score")
	}
}

func TestTheDocumentsRangesAreTheServers(t *testing.T) {
	h, bounds := scripted(t, "a"), 0
	for name, property := range theContract().Components.Schemas["CompletionRequest"].Value.Properties {
		for outward, bound := range map[float64]*float64{-1: property.Value.Min, 1: property.Value.Max} {
			if bound != nil {
				bounds++
				inside := h.callDocumented(t, "/v1/completions", obj{"prompt": []int{40}, name: *bound})
				outside := h.callDocumented(t, "/v1/completions", obj{"prompt": []int{40}, name: *bound + outward*max(2, *bound)})
				testutil.Equal(t, []int{inside.Status, outside.Status}, []int{http.StatusOK, http.StatusBadRequest}, name)
			}
		}
	}
	if bounds == 0 {
		t.Error("no parameter has a range")
	}
}

func TestErrorsFitTheDocument(t *testing.T) {
	loading, keyed, ready := listen(t), listenWith(t, Options{APIKey: testKey}), tiny(t, engine.Options{})
	eachExample(t, func(path, _ string, body any) {
		loading.callDocumented(t, path, body)
		keyed.callDocumented(t, path, body)
		if body != nil {
			testutil.Equal(t, ready.callDocumented(t, path, "[").Status, http.StatusBadRequest, path)
		}
	})
	for path, bodies := range generations(obj{"max_tokens": 1 << 20}) {
		testutil.Contains(t, string(ready.callDocumented(t, path, bodies[0]).Body), "CONTEXT_TOO_LONG")
	}
	sdk := testutil.Must(ready.Do(t.Context(), http.MethodGet, "/v1/models/other", nil, http.Header{"User-Agent": {"OpenAI/Python"}}))
	testutil.Contains(t, string(sdk.Body), "invalid_request_error")
	testutil.NoError(t, theContract().checkReply("/v1/models/{model}", sdk))
}

func TestAStreamsLastErrorFitsTheDocument(t *testing.T) {
	for path, bodies := range generations(obj{"max_tokens": 40, "ignore_eos": true}) {
		if _, operation := theContract().operation(path); operation.Responses.Value("200").Value.Content[eventStream] == nil {
			continue
		}
		h := listen(t).load(t, harmfulModel(t), engine.Options{})
		h.gate.hold(reaches(30))
		h.BeforeReading = func(context.Context, string) { h.gate.openWith(errors.New("the device is gone")) }
		got := h.callDocumented(t, path, bodies[len(bodies)-1])
		testutil.Equal(t, got.Status, http.StatusOK, path)
		testutil.Contains(t, string(got.Body), `data: {"error":`)
		eachExample(t, func(path, _ string, body any) { h.callDocumented(t, path, body) })
	}
}
