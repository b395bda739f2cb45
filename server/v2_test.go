package server

import (
	"encoding/json/v2"
	"maps"
	"math"
	"net/http"
	"slices"
	"strconv"
	"strings"
	"testing"

	"google.golang.org/grpc/codes"
	"google.golang.org/protobuf/encoding/protojson"

	"github.com/penstock-llm/penstock/internal/base/requestid"
	"github.com/penstock-llm/penstock/internal/engine"
	"github.com/penstock-llm/penstock/internal/submission"
	"github.com/penstock-llm/penstock/internal/testing/fixture"
	"github.com/penstock-llm/penstock/internal/testing/testutil"
	"github.com/penstock-llm/penstock/proto/inference"
)

var everyOutput = obj{
	"return_finish_reason": true, "return_cumulative_logprob": true, "return_logprobs": true,
	"return_num_input_tokens": true, "return_num_output_tokens": true, "return_token_ids": true,
}

// joined puts the responses to a request for [everyOutput] in the terms of the other protocols.
func joined(t *testing.T, responses []map[string][]any) result {
	t.Helper()
	r := result{RequestID: "any"}
	for _, count := range responses[0]["num_input_tokens"] {
		r.PromptTokens += int(count.(float64))
	}
	for _, outputs := range responses {
		for i, text := range outputs["text_output"] {
			c := r.Choice(i)
			c.Chunks = append(c.Chunks, text.(string))
			if finish := outputs["finish_reason"][i].(string); finish != "None" {
				c.Finishes = []string{finish}
			}
			r.OutputTokens += int(outputs["num_output_tokens"][i].(float64))
			var ids []int64
			var logprobs []map[int64]struct {
				Logprob float64 `json:"logprob"`
			}
			if json.Unmarshal([]byte(outputs["token_ids"][i].(string)), &ids) != nil || json.Unmarshal([]byte(outputs["logprobs"][i].(string)), &logprobs) != nil {
				t.Fatalf("unreadable outputs: %v", outputs)
			}
			for j, id := range ids {
				c.IDs, c.Logprobs = append(c.IDs, id), append(c.Logprobs, logprobs[j][id].Logprob)
			}
			sum := 0.0
			for _, logprob := range c.Logprobs {
				sum += logprob
			}
			if got := outputs["cumulative_logprob"][i].(float64); !(math.Abs(got-sum) <= 1e-4) {
				t.Errorf("choice %d has the cumulative logprob %v, and its tokens' add up to %v", i, got, sum)
			}
		}
	}
	return r
}

func TestV2EqualsCompletions(t *testing.T) {
	h := solo(t)
	for _, sampling := range []obj{
		{"temperature": 0, "max_tokens": 8},
		{"seed": 5, "max_tokens": 9, "n": 3, "top_k": 40, "top_p": 0.9, "repetition_penalty": 1.3, "logit_bias": obj{"50": 3}},
		{"seed": 6, "max_completion_tokens": 5, "min_tokens": 5, "temperature": 1.5, "add_special_tokens": false},
		{"max_tokens": 0},
	} {
		sampling = with(sampling, obj{"logprobs": 2})
		want := h.Ask(t, completionsRoute, "Héllo there", sampling)
		ask := asking("Héllo there", sampling).with(everyOutput)
		ask.id = "mine"
		eachWay(t, allWays, func(t *testing.T, way v2Way) {
			answer := h.askV2(t.Context(), way, ask)
			answer.only(t)
			joined(t, answer.responses).SameAs(t, want)
			testutil.Equal(t, answer.id, "mine", "id")
		})
		eachWay(t, streamingWays, func(t *testing.T, way v2Way) {
			joined(t, h.askV2(t.Context(), way, ask.with(obj{"stream": true})).ok(t)).SameAs(t, want)
		})
	}
}

func TestV2BatchesAndBestOf(t *testing.T) {
	h := solo(t)
	texts, sampling := []string{"one", "and two", ""}, obj{"seed": 1, "max_tokens": 4, "n": 2, "best_of": 4}
	var want []any
	for _, c := range h.Ask(t, completionsRoute, texts, with(sampling, obj{"echo": true})).OK(t).Choices {
		want = append(want, c.Text())
	}
	eachWay(t, tensorWays, func(t *testing.T, way v2Way) {
		answer := h.askV2(t.Context(), way, v2Ask{inputs: obj{"text_input": texts, "sampling_parameters": sampling, "return_num_input_tokens": true}})
		testutil.Equal(t, answer.only(t)["text_output"], want, "texts")
		testutil.Equal(t, answer.shapes, map[string][]int64{"text_output": {6}, "num_input_tokens": {3}}, "shapes")
	})
}

func TestV2Settings(t *testing.T) {
	h := scripted(t, "Hel", "lo", " wor", "ld", "12")
	eachWay(t, allWays, func(t *testing.T, way v2Way) {
		for _, c := range []struct {
			inputs, parameters obj
			want               string
		}{
			{want: "Say: Hello world12"},
			{inputs: obj{"exclude_input_in_output": true}, want: "Hello world12"},
			{parameters: obj{"echo": false, "max_tokens": 2, "temperature": 0.5, "unknown": "ignored"}, want: "Hello"},
			{parameters: obj{"max_tokens": "3", "temperature": "0.1", "exclude_input_in_output": "True"}, want: "Hello wor"},
			{parameters: obj{"stop": "12"}, want: "Say: Hello world"},
			{inputs: obj{"sampling_parameters": `{"max_tokens": "1", "top_p": null}`}, parameters: obj{"max_tokens": 3}, want: "Say: Hel"},
			{inputs: obj{"sampling_parameters": obj{"stop": []string{"ld"}}}, parameters: obj{"echo": false}, want: "Hello wor"},
		} {
			ask := v2Ask{inputs: with(c.inputs, obj{"text_input": "Say: ", "stream": false}), parameters: c.parameters}
			testutil.Equal(t, h.askV2(t.Context(), way, ask).only(t), map[string][]any{"text_output": {c.want}}, "outputs")
		}
	})
	eachWay(t, tensorWays, func(t *testing.T, way v2Way) {
		ask := asking("Say: ", nil).with(obj{"return_logprobs": true})
		ask.outputs = []string{"num_output_tokens", "finish_reason"}
		testutil.Equal(t, h.askV2(t.Context(), way, ask).only(t), map[string][]any{"num_output_tokens": {6.0}, "finish_reason": {"stop"}}, "the named outputs")
	})
}

func TestV2InferBodies(t *testing.T) {
	h := scripted(t, "Hel", "lo")
	// One input is nested JSON and one is binary; one output overrides the request's choice of form.
	head := "\uFEFF" + `{"id": "7", "parameters": {"binary_data_output": true}, "inputs": [
		{"name": "text_input", "datatype": "BYTES", "shape": [1, 1], "data": [["Say: "]]},
		{"name": "exclude_input_in_output", "datatype": "BOOL", "shape": [1], "parameters": {"binary_data_size": 1}}],
		"outputs": [{"name": "text_output"}, {"name": "finish_reason", "parameters": {"binary_data": false}}]}`
	reply := testutil.Must(h.Do(t.Context(), http.MethodPost, "/v2/models/alias/versions/1/infer", head+"\x01", http.Header{jsonLengthHeader: {strconv.Itoa(len(head))}}))
	want := `{"model_name":"alias","model_version":"1","id":"7","parameters":{"version":"` + h.version(t) + `","reply_id":"` + h.lastCall(t)["reply_id"].(string) + `"},"outputs":[` +
		`{"name":"text_output","datatype":"BYTES","shape":[1],"parameters":{"binary_data_size":9}},` +
		`{"name":"finish_reason","datatype":"BYTES","shape":[1],"data":["stop"]}]}`
	testutil.Equal(t, string(reply.Body), want+"\x05\x00\x00\x00Hello", "body")
	testutil.Equal(t, reply.Header.Get(jsonLengthHeader), strconv.Itoa(len(want)), "length of the JSON")

	body, _ := asking("Say: ", nil).body(false)
	reply = h.Post(v2Path+"/infer", body)
	testutil.Equal(t, readV2(reply).id, reply.Header.Get(requestid.Header), "an id for a request without one")
}

func TestV2GenerateDetails(t *testing.T) {
	h := scripted(t, "Hel", "lo")
	for finish, beside := range map[string]obj{"eos_token": nil, "stop_sequence": {"stop": []string{"lo"}}, "length": {"max_tokens": 2}} {
		request := with(beside, obj{"text_input": "Say: ", "parameters": obj{"details": true}})
		details := parse[obj](t, h.Post(v2Path+"/generate", request))["details"].(obj)
		tokens := details["logprobs"].([]any)
		testutil.Equal(t, []any{details["finish_reason"], tokens[0].(obj)["text"], tokens[len(tokens)-1].(obj)["special"]}, []any{finish, "Hel", finish == "eos_token"}, "details")

		events := readV2(h.Post(v2Path+"/generate_stream", request)).ok(t)
		last := events[len(events)-1]["details"][0].(obj)
		testutil.Equal(t, []any{last["finish_reason"], last["token"].(obj)["id"]}, []any{finish, tokens[len(tokens)-1].(obj)["id"]}, "the last event's details")
	}
}

func TestV2LogprobsRankAlternatives(t *testing.T) {
	ask := asking("Say: ", obj{"logprobs": 2, "max_tokens": 1}).with(obj{"return_logprobs": true})
	var tokens []map[int]obj
	if err := json.Unmarshal([]byte(scripted(t, "Hel").askV2(t.Context(), inferJSON, ask).only(t)["logprobs"][0].(string)), &tokens); err != nil {
		t.Fatal(err)
	}
	ranks := map[any]bool{}
	for _, entry := range tokens[0] {
		ranks[entry["rank"]] = entry["decoded_token"] == "Hel"
	}
	testutil.Equal(t, ranks, map[any]bool{1.0: true, 2.0: false}, "which rank the token has")
}

func TestV2ClassifierScores(t *testing.T) {
	h := listen(t)
	h.submission = submission.Submission{RewardMaxInputTokens: new(int64(20)), RewardLabel: "2"}
	h.load(t, fixture.Classifier(t, "llama-3").Dir, engine.Options{NoPrefixCache: true})
	texts := []string{"good", strings.Repeat("zq", 100)}
	want := map[string][]any{}
	for _, p := range h.predict(t, obj{"instances": []obj{{"text": texts[0]}, {"text": texts[1]}}}) {
		want["score"] = append(want["score"], float64(float32(p["score"].(float64))))
		want["logits"] = append(want["logits"], p["logits"].([]any)...)
		want["num_input_tokens"] = append(want["num_input_tokens"], p["input_tokens"])
	}
	eachWay(t, tensorWays, func(t *testing.T, way v2Way) {
		// A load generator sends what it would send a generator.
		ask := asking(texts, obj{"max_tokens": 1}).with(obj{"stream": true})
		testutil.Equal(t, h.askV2(t.Context(), way, ask).only(t), map[string][]any{"score": want["score"]}, "by default")
		ask.outputs = slices.Collect(maps.Keys(want))
		answer := h.askV2(t.Context(), way, ask)
		testutil.Equal(t, answer.only(t), want, "all outputs")
		testutil.Equal(t, answer.shapes, map[string][]int64{"score": {2}, "logits": {2, 3}, "num_input_tokens": {2}}, "shapes")
		ask.outputs = []string{"text_output"}
		h.askV2(t.Context(), way, ask).invalid(t, "text_output")
	})
	score := h.askV2(t.Context(), generateRoute, asking(texts[0], nil)).only(t)["score"][0].(float64)
	testutil.Equal(t, any(float64(float32(score))), want["score"][0], "from generate")

	described := parse[struct {
		Inputs  []tensorSpec `json:"inputs"`
		Outputs []tensorSpec `json:"outputs"`
	}](t, h.Get(v2Path))
	testutil.Equal(t, described.Inputs, []tensorSpec{{"text_input", "BYTES", []int64{-1}}}, "inputs")
	testutil.Equal(t, described.Outputs[:2], []tensorSpec{{"score", "FP32", []int64{-1}}, {"logits", "FP32", []int64{-1, 3}}}, "outputs")
}

func TestV2MetadataAndProbes(t *testing.T) {
	h, ctx := listen(t), t.Context()
	probes := func() []any {
		reply := h.Get(v2Path + "/ready")
		return []any{
			reply.Status, string(reply.Body),
			testutil.Must(h.v2RPC().ServerLive(ctx, nil)).GetLive(), testutil.Must(h.v2RPC().ServerReady(ctx, nil)).GetReady(),
			testutil.Must(h.v2RPC().ModelReady(ctx, &inference.ModelReadyRequest{Name: testModel, Version: "1"})).GetReady(),
		}
	}
	testutil.Equal(t, probes(), []any{503, `{"name":"` + testModel + `","ready":false}`, true, false, false}, "while loading")
	readV2(h.Get(v2Path)).fails(t, "NOT_READY", http.StatusServiceUnavailable, codes.Unavailable)
	h.load(t, fixture.Tiny(t, "llama"), engine.Options{})
	testutil.Equal(t, probes(), []any{200, `{"name":"` + testModel + `","ready":true}`, true, true, true}, "once loaded")

	server := testutil.Must(h.v2RPC().ServerMetadata(ctx, nil))
	testutil.Equal(t, string(h.Get("/v2").Body), `{"name":"penstock","version":"v-test","extensions":`+string(testutil.Must(json.Marshal(server.GetExtensions())))+"}", "the server")
	testutil.Equal(t, slices.Contains(server.GetExtensions(), "binary_tensor_data"), true, "binary tensors")
	testutil.Equal(t, string(h.Get("/v2/models").Body), `{"models":["`+testModel+`","alias"]}`, "models")

	var described inference.ModelMetadataResponse
	if err := protojson.Unmarshal(h.Get(v2Path+"/versions/1").Body, &described); err != nil {
		t.Fatal(err)
	}
	testutil.Equal(t, testutil.Must(h.v2RPC().ModelMetadata(ctx, &inference.ModelMetadataRequest{})).String(), described.String(), "over gRPC")
	testutil.Equal(t, []string{described.GetName(), described.GetInputs()[0].GetName(), described.GetOutputs()[0].GetName()}, []string{testModel, "text_input", "text_output"}, "the model")
	testutil.Equal(t, strings.Contains(h.log.String(), `"request"`), false, "requests counted")

	notFound := func(a *v2Answer, mentions string) {
		t.Helper()
		a.fails(t, "MODEL_NOT_FOUND", http.StatusNotFound, codes.NotFound, mentions)
	}
	for path, mentions := range map[string]string{"/v2/models/other": `"other"`, v2Path + "/versions/2": `"2"`} {
		notFound(readV2(h.Get(path)), mentions)
		notFound(readV2(h.Get(path+"/ready")), mentions)
		for _, route := range []string{"/infer", "/generate", "/generate_stream"} {
			notFound(readV2(h.Post(path+route, "{}")), mentions)
		}
	}
	_, err := h.v2RPC().ModelReady(ctx, &inference.ModelReadyRequest{Name: "other"})
	notFound(refusal(err), `"other"`)
	testutil.Equal(t, strings.Contains(err.Error(), "alias"), false, "a public probe tells the names")
	notFound(h.sendV2RPC(ctx, inferStreamRPC, &inference.ModelInferRequest{ModelVersion: "2"}), `"2"`)
}
