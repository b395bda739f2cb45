package server

import (
	"fmt"
	"math"
	"net/http"
	"net/url"
	"slices"
	"testing"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/reflection/grpc_reflection_v1"

	"github.com/penstock-llm/penstock/internal/engine"
	"github.com/penstock-llm/penstock/internal/testing/fixture"
	"github.com/penstock-llm/penstock/internal/testing/testutil"
	penstockv1 "github.com/penstock-llm/penstock/proto/penstock/v1"
)

type predictReply[T any] struct {
	Predictions []T    `json:"predictions"`
	Version     string `json:"version"`
}

// predict returns the predictions for a request whose instances are objects, less their timings.
func (h *harness) predict(t *testing.T, request obj) []obj {
	t.Helper()
	reply := h.Post(predictPath, request)
	reply.Body = []byte(testutil.Repeatable(string(reply.Body)))
	return parse[predictReply[obj]](t, reply).Predictions
}

func TestPredictReply(t *testing.T) {
	h := scripted(t, "hi")
	const request = `{"instances":["a",{"text":"a"},{"input_ids":[1,105]}],"parameters":{"seed":0,"temperature":0%s}}`
	version := fmt.Sprintf(`,"version":%q}`, parse[obj](t, h.Get("/v1/models/alias"))["version"])
	const fields = `{"text":"hi","finish_reason":"stop","input_tokens":2,"output_tokens":2,"cached_tokens":0,"truncated_tokens":0,"seed":0`
	for _, path := range []string{
		predictPath, "/v1/models/alias:predict", "/v1/models/" + url.PathEscape(testModel) + ":predict",
		"/models/" + testModel + "/predict", "/models/alias/predict",
	} {
		testutil.Equal(t, testutil.Repeatable(string(h.Post(path, fmt.Sprintf(request, "")).Body)), `{"predictions":["hi",`+fields+`},`+fields+`}]`+version, path)
	}
	const candidates = `,"candidates":[{"text":"hi","finish_reason":"stop","output_tokens":2}]}`
	testutil.Equal(t, testutil.Repeatable(string(h.Post(predictPath, fmt.Sprintf(request, `,"details":true`)).Body)), `{"predictions":["hi",`+fields+`,"model_input":"a"`+candidates+`,`+fields+`,"model_input":"<s>a"`+candidates+`]`+version, "with details")

}

func TestSeedRoundTrips(t *testing.T) {
	h := solo(t)
	type prediction struct {
		Text string `json:"text"`
		Seed int64  `json:"seed"`
	}
	predict := func(seed any) prediction {
		request := obj{"instances": []obj{{"text": "go"}}, "parameters": obj{"seed": seed, "ignore_eos": true}}
		return parse[predictReply[prediction]](t, h.Post(predictPath, request)).Predictions[0]
	}
	for _, seed := range []int64{1<<53 + 1, math.MaxInt64, math.MinInt64} {
		testutil.Equal(t, predict(seed).Seed, seed, "seed")
	}
	random := predict(nil)
	testutil.Equal(t, predict(float64(random.Seed)), random, "replay by a client that holds numbers as doubles")
}

func TestMaxInputTokens(t *testing.T) {
	withBOS := scripted(t, "hi")
	noBOS := serve(t, fixture.Scripted(t, fixture.Script{NoBOS: true}), engine.Options{})
	pieces := serve(t, fixture.Scripted(t, fixture.Script{SentencePiece: true}), engine.Options{})
	for _, c := range []struct {
		h           *harness
		instance    obj
		limit       int
		text        string
		tokens, cut float64
	}{
		{withBOS, obj{"text": "abcdef"}, 7, "abcdef", 7, 0},
		{withBOS, obj{"text": "abcdef"}, 4, "def", 4, 3},
		{withBOS, obj{"text": "abcdef"}, 1, "", 1, 6},
		{withBOS, obj{"text": "a🦊bc"}, 5, "bc", 3, 5}, // not from the middle of a character
		{withBOS, obj{"input_ids": []int{1, 105, 106, 107}}, 3, "<s>bc", 3, 1},
		{withBOS, obj{"input_ids": []int{105, 106, 107}}, 2, "bc", 2, 1},
		{noBOS, obj{"text": "abcdef"}, 4, "cdef", 4, 2},
		{pieces, obj{"text": "ab cd"}, 4, " cd", 4, 3},
	} {
		got := c.h.predict(t, obj{"instances": []obj{c.instance}, "parameters": obj{"max_input_tokens": c.limit, "details": true}})[0]
		testutil.Equal(t, []any{got["model_input"], got["input_tokens"], got["truncated_tokens"]}, []any{c.text, c.tokens, c.cut}, fmt.Sprint(c.instance, c.limit))
	}

	h := solo(t)
	long := slices.Concat([]int64{1}, ids(99, 0))
	h.each(t, []protocol{predictRoute, predictRPC, generateRPC}, func(t *testing.T, p protocol) {
		h.Ask(t, p, long, with(greedy, obj{"max_input_tokens": 10})).SameAs(t, h.Ask(t, p, slices.Concat([]int64{1}, long[91:]), greedy))
	})
}

func TestManyInputsKeepTheirOrder(t *testing.T) {
	h := solo(t)
	prompts := [][]int64{ids(40, 0), ids(3, 1), ids(20, 2)} // they end in another order
	request := &penstockv1.PredictRequest{Parameters: &penstockv1.Parameters{Seed: new(int64(4))}}
	var single, double []string
	for _, prompt := range prompts {
		request.Instances = append(request.Instances, &penstockv1.Instance{InputIds: prompt})
		two := h.Ask(t, completionsRoute, prompt, obj{"seed": 4, "n": 2}).OK(t).Texts()
		single, double = append(single, two[0]), append(double, two...)
	}
	for _, p := range []protocol{predictRPC, generateRPC} {
		testutil.Equal(t, h.CallRPC(t.Context(), p, request).OK(t).Texts(), single, p.Name)
	}
	for _, p := range []protocol{completionsRoute, completionsStream} {
		r := h.Ask(t, p, prompts, obj{"seed": 4, "n": 2}).OK(t)
		testutil.Equal(t, []any{r.Texts(), r.PromptTokens}, []any{double, 63}, p.Name)
	}
}

func TestUnknownModel(t *testing.T) {
	h := scripted(t, "hi")
	notFound := func(r result) {
		t.Helper()
		r.Fails(t, "MODEL_NOT_FOUND", http.StatusNotFound, codes.NotFound, `"other"`, testModel)
	}
	notFound(predictRoute.Read(h.Post("/v1/models/other:predict", obj{"instances": []string{"a"}})))
	notFound(predictRoute.Read(h.Get("/v1/models/other")))
	notFound(predictRoute.Read(h.Post("/tokenize", obj{"model": "other", "prompt": "a"})))
	notFound(h.CallRPC(t.Context(), generateRPC, &penstockv1.PredictRequest{Name: "other"}))
	for _, p := range openAIProtocols {
		notFound(h.Ask(t, p, "a", obj{"model": "other"}))
	}
}

func TestUnknownParameterOverGRPC(t *testing.T) {
	parameters := &penstockv1.Parameters{}
	parameters.ProtoReflect().SetUnknown([]byte{0xa0, 0x06, 1}) // field 100
	request := &penstockv1.PredictRequest{Instances: []*penstockv1.Instance{{Text: new("a")}}, Parameters: parameters}
	scripted(t, "hi").CallRPC(t.Context(), predictRPC, request).Invalid(t, "parameters")
}

func TestReflection(t *testing.T) {
	stream := testutil.Must(grpc_reflection_v1.NewServerReflectionClient(listen(t).Conn).ServerReflectionInfo(t.Context()))
	err := stream.Send(&grpc_reflection_v1.ServerReflectionRequest{
		MessageRequest: &grpc_reflection_v1.ServerReflectionRequest_FileContainingSymbol{FileContainingSymbol: "penstock.v1.Inference.Generate"},
	})
	if err != nil || len(testutil.Must(stream.Recv()).GetFileDescriptorResponse().GetFileDescriptorProto()) == 0 {
		t.Errorf("reflection does not describe the service: %v", err)
	}
}
