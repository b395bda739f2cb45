package server

import (
	"context"
	"encoding/json/jsontext"
	"encoding/json/v2"
	"log/slog"
	"net/http"
	"slices"
	"strconv"
	"strings"
	"testing"

	"google.golang.org/protobuf/proto"

	"github.com/penstock-llm/penstock/internal/engine"
	"github.com/penstock-llm/penstock/internal/testing/fixture"
	"github.com/penstock-llm/penstock/internal/testing/testutil"
	"github.com/penstock-llm/penstock/proto/inference"
	penstockv1 "github.com/penstock-llm/penstock/proto/penstock/v1"
)

// fuzzServers are a generator with a reward model, and a classifier. Short contexts keep any request quick.
func fuzzServers(f *testing.F) map[bool]*harness {
	quiet, judge := Options{Logger: slog.New(slog.DiscardHandler)}, fixture.Classifier(f, "llama2-2").Dir
	generator := listenWith(f, quiet)
	generator.submission.Formatter, generator.ranking.format = terseTurns(), terseTurns()
	return map[bool]*harness{
		false: generator.load(f, fixture.Tiny(f, "llama"), engine.Options{MaxContext: 16, Rewards: []engine.RewardOptions{{Dir: judge}}}),
		true:  listenWith(f, quiet).load(f, judge, engine.Options{}),
	}
}

func (h *harness) waitReleased(t *testing.T) {
	t.Helper()
	h.waitIdle(t)
	testutil.WaitFor(t, "the request's memory to be released", func() bool { return h.bytesHeld() == 0 })
}

// fuzzedRoutes have seeds that succeed. A seed's binary tensors follow its first NUL.
var fuzzedRoutes = []struct {
	path       string
	classifies bool
	seeds      []string
}{
	{path: predictPath, seeds: []string{
		`{"instances":["a",{"text":"é"},{"input_ids":[1,2]}],"parameters":{"max_output_tokens":2,"best_of":2,"details":true}}`,
		`{"instances":["a🦊b"],"parameters":{"max_input_tokens":3,"min_output_tokens":1,"stopping_words":["a"],"seed":-1,"details":true}}`,
		`{"instances":[{"text":""}],"parameters":{"temperature":1e38,"top_p":0.5,"top_k":3,"min_p":0.1,"repetition_penalty":0.001}}`,
		`{"instances":[{"bot_name":"A","user_name":"U","memory":"m","prompt":"p","chat_history":[{"sender":"A","message":"a\nU: b"}]}],"parameters":{"max_input_tokens":8,"best_of":2}}`,
	}},
	{path: predictPath, classifies: true, seeds: []string{
		`{"instances":["a",{"input_ids":[1,2]},{"text":"b","candidates":["c",""]}],"reward_label":"1","parameters":{"details":true,"max_input_tokens":9}}`,
		`{"instances":[{"bot_name":"A","chat_history":[{"sender":"user","message":"a"}],"candidates":["b"]}],"reward_formatter":{"bot_template":"{bot_name}{message}","truncation_step":2}}`,
	}},
	{path: "/v1/completions", seeds: []string{
		`{"prompt":["a",[1,2]],"n":2,"best_of":3,"echo":true,"logprobs":2,"max_tokens":2,"stop":"a","logit_bias":{"5":-100}}`,
		`{"prompt":[5,6],"stream":true,"stream_options":{"include_usage":true},"return_token_ids":true,"echo":true,"logprobs":0,"tools":[]}`,
		`{"prompt":"a","options":{"num_predict":2,"num_ctx":9},"logit_bias":[[5,false]],"cache_salt":"s","typical_p":1}`,
	}},
	{path: "/v1/chat/completions", seeds: []string{
		`{"messages":[{"role":"user","content":[{"type":"text","text":"a"}],"name":"b"}],"logprobs":true,"top_logprobs":2,"stream":true}`,
		`{"messages":[{"role":"system","content":null}],"chat_template_kwargs":{"a":true,"b":[{"c":1.5}]},"reasoning_effort":"low","response_format":{"type":"text"},"nvext":{}}`,
		`{"messages":[{"role":"user","content":"a"},{"role":"assistant","content":"b"}],"continue_final_message":true,"best_of":2,"max_tokens":2}`,
	}},
	{path: "/tokenize", seeds: []string{
		`{"prompt":"a<s>","add_special_tokens":false}`, `{"messages":[{"role":"user","content":"a"}]}`,
		`{"bot_name":"A","chat_history":[{"sender":"system","message":"a b"}],"max_input_tokens":9}`,
	}},
	{path: "/detokenize", seeds: []string{`{"tokens":[1,200,511],"skip_special_tokens":true}`}},
	{path: v2Path + "/infer", seeds: []string{
		`{"id":"1","inputs":[{"name":"text_input","datatype":"BYTES","shape":[1,2],"data":[["a","b"]]}],"outputs":[{"name":"logprobs"}],"parameters":{"max_tokens":"2"}}`,
		`{"inputs":[{"name":"text_input","datatype":"BYTES","shape":[1],"parameters":{"binary_data_size":5}},` +
			`{"name":"return_token_ids","datatype":"BOOL","shape":[1],"parameters":{"binary_data_size":1}}],"parameters":{"binary_data_output":true}}` + "\x00\x01\x00\x00\x00a\x01",
	}},
	{path: v2Path + "/infer", classifies: true, seeds: []string{
		`{"inputs":[{"name":"text_input","datatype":"BYTES","shape":[1],"data":["a"]}],"outputs":[{"name":"logits","parameters":{"binary_data":true}}]}`,
	}},
	{path: v2Path + "/generate", seeds: []string{`{"text_input":"a","sampling_parameters":"{\"n\":2,\"logprobs\":1}","return_logprobs":true,"max_tokens":2}`}},
	{path: v2Path + "/generate_stream", seeds: []string{`{"id":"1","text_input":"a","parameters":{"details":true,"max_tokens":3,"stop":"b"}}`}},
}

// FuzzHTTP checks that any body gets an answer, or an error that blames the caller, and leaves nothing held.
func FuzzHTTP(f *testing.F) {
	servers := fuzzServers(f)
	post := func(route uint8, body string) (*harness, response) {
		to, header := fuzzedRoutes[int(route)%len(fuzzedRoutes)], http.Header{}
		if text, tensors, found := strings.Cut(body, "\x00"); found && strings.HasSuffix(to.path, "/infer") {
			body, header[jsonLengthHeader] = text+tensors, []string{strconv.Itoa(len(text))}
		}
		h := servers[to.classifies]
		return h, testutil.Must(h.Do(context.Background(), http.MethodPost, to.path, body, header))
	}
	for route, to := range fuzzedRoutes {
		for _, seed := range to.seeds {
			if _, reply := post(uint8(route), seed); reply.Status != http.StatusOK {
				f.Errorf("the seed %q gets %s", seed, reply.Body)
			}
			f.Add(uint8(route), seed)
		}
	}
	f.Fuzz(func(t *testing.T, route uint8, body string) {
		h, reply := post(route, body)
		for _, text := range jsonIn(reply) {
			var message struct {
				Error jsontext.Value `json:"error"`
			}
			if json.Unmarshal([]byte(text), &message) != nil || (message.Error == nil) != (reply.Status == http.StatusOK) || reply.Status >= 500 {
				t.Fatalf("status %d with the body %q", reply.Status, reply.Body)
			}
		}
		h.waitReleased(t)
	})
}

// jsonIn gives a reply's events, or else its body without any binary tensors.
func jsonIn(reply response) []string {
	body := string(reply.Body)
	if reply.Header.Get("Content-Type") == "text/event-stream" {
		return strings.Split(strings.TrimPrefix(strings.TrimSuffix(body, "data: [DONE]\n\n"), "data: "), "\n\ndata: ")
	}
	if length := reply.Header.Get(jsonLengthHeader); length != "" {
		body = body[:testutil.Must(strconv.Atoi(length))]
	}
	return []string{body}
}

// FuzzGRPC does the same for the messages of both services.
func FuzzGRPC(f *testing.F) {
	servers := fuzzServers(f)
	conversation := &penstockv1.Instance{BotName: new("A"), ChatHistory: []*penstockv1.Turn{{Sender: "user", Message: "a"}}}
	ask := asking("a", obj{"n": 2, "logprobs": 1}).with(obj{"return_logprobs": true})
	ask.id, ask.parameters = "1", obj{"max_tokens": 2, "top_p": 0.5, "stop": "b", "ignore_eos": true}
	for _, seed := range []struct {
		classifies bool
		message    proto.Message
	}{
		{false, &penstockv1.PredictRequest{
			Instances:  []*penstockv1.Instance{{Text: new("a")}, {InputIds: []int64{1, 2}}, conversation},
			Parameters: &penstockv1.Parameters{Temperature: new(0.5), BestOf: new(int64(2)), Details: new(true), MaxInputTokens: new(int64(12))},
		}},
		{true, &penstockv1.PredictRequest{Instances: []*penstockv1.Instance{{Text: new("a"), Candidates: []string{"b", "c"}}, conversation}}},
		{false, ask.message(false)},
		{false, ask.with(obj{"stream": true}).message(true)},
		{true, v2Ask{inputs: obj{"text_input": []string{"a", "b"}}, outputs: []string{"logits"}}.message(true)},
	} {
		_, v2 := seed.message.(*inference.ModelInferRequest)
		for _, stream := range []bool{false, true} {
			f.Add(seed.classifies, v2, stream, testutil.Must(proto.Marshal(seed.message)))
		}
	}
	f.Fuzz(func(t *testing.T, classifies, v2, stream bool, message []byte) {
		h := servers[classifies]
		var code string
		var err error
		if infer := new(inference.ModelInferRequest); v2 && proto.Unmarshal(message, infer) == nil {
			a := h.sendV2RPC(t.Context(), v2Way{manyMessages: stream}, infer)
			code, err = a.code, a.err
		} else if predict := new(penstockv1.PredictRequest); !v2 && proto.Unmarshal(message, predict) == nil {
			r := h.CallRPC(t.Context(), protocol{GRPC: true, Stream: stream}, predict)
			code, err = r.Code, r.Err
		}
		if err != nil || slices.Contains([]string{"INTERNAL", "NOT_READY", noErrorInfo}, code) {
			t.Fatalf("got the code %q, and %v", code, err)
		}
		h.waitReleased(t)
	})
}
