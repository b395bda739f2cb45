package server

import (
	"bytes"
	"log/slog"
	"net/http"
	"testing"

	"google.golang.org/protobuf/proto"

	"github.com/penstock-llm/penstock/internal/engine"
	"github.com/penstock-llm/penstock/internal/testing/fixture"
	"github.com/penstock-llm/penstock/internal/testing/testutil"
	penstockv1 "github.com/penstock-llm/penstock/proto/penstock/v1"
)

func fuzzServer(f *testing.F) *harness {
	return listenWith(f, Options{Logger: slog.New(slog.DiscardHandler)}).load(f, fixture.Tiny(f, "llama"), engine.Options{MaxContext: 16})
}

// fuzzRoute checks that any body gets valid JSON or events: an answer, or an error that blames the caller.
func fuzzRoute(f *testing.F, path string, seeds ...string) {
	h := fuzzServer(f)
	for _, seed := range seeds {
		f.Add([]byte(seed))
	}
	f.Fuzz(func(t *testing.T, body []byte) {
		reply := h.Post(path, bytes.NewReader(body))
		status := reply.Status
		reply.Status = http.StatusOK // so that an error's body is parsed too
		switch {
		case status >= http.StatusInternalServerError:
			t.Fatalf("status %d: %s", status, reply.Body)
		case reply.Header.Get("Content-Type") == "text/event-stream":
			chatStream.Read(reply).OK(t)
		case parse[obj](t, reply)["error"] != nil != (status != http.StatusOK):
			t.Fatalf("status %d with the body %s", status, reply.Body)
		}
	})
}

func FuzzPredict(f *testing.F) {
	fuzzRoute(f, predictPath,
		`{"instances":["a",{"text":"é"},{"input_ids":[1,2]}],"parameters":{"max_output_tokens":2,"best_of":2,"details":true}}`,
		`{"instances":["a🦊b"],"parameters":{"max_input_tokens":3,"min_output_tokens":1,"stopping_words":["a"],"seed":-1,"details":true}}`,
		`{"instances":[{"text":""}],"parameters":{"temperature":1e38,"top_p":0.5,"top_k":3,"min_p":0.1,"repetition_penalty":1e-30}}`)
}

func FuzzCompletions(f *testing.F) {
	fuzzRoute(f, "/v1/completions",
		`{"prompt":["a",[1,2]],"n":2,"best_of":3,"echo":true,"logprobs":2,"max_tokens":2,"stop":"a","logit_bias":{"5":-100}}`,
		`{"prompt":[5,6],"stream":true,"stream_options":{"include_usage":true},"return_token_ids":true,"echo":true,"logprobs":0,"tools":[]}`)
}

func FuzzChat(f *testing.F) {
	fuzzRoute(f, "/v1/chat/completions",
		`{"messages":[{"role":"user","content":[{"type":"text","text":"a"}],"name":"b"}],"logprobs":true,"top_logprobs":2,"stream":true}`,
		`{"messages":[{"role":"system","content":null}],"chat_template_kwargs":{"a":true,"b":[{"c":1.5}]},"reasoning_effort":"low","response_format":{"type":"text"},"nvext":{}}`)
}

func FuzzTokenize(f *testing.F) {
	fuzzRoute(f, "/tokenize", `{"prompt":"a<s>","add_special_tokens":false}`, `{"messages":[{"role":"user","content":"a"}]}`)
}

func FuzzDetokenize(f *testing.F) {
	fuzzRoute(f, "/detokenize", `{"tokens":[1,200,511],"skip_special_tokens":true}`)
}

func FuzzGenerateRPC(f *testing.F) {
	h := fuzzServer(f)
	f.Add(testutil.Must(proto.Marshal(&penstockv1.PredictRequest{
		Instances:  []*penstockv1.Instance{{Text: new("a")}, {InputIds: []int64{1, 2}}},
		Parameters: &penstockv1.Parameters{Temperature: new(0.5), BestOf: new(int64(2)), Details: new(true), MaxInputTokens: new(int64(1))},
	})))
	f.Fuzz(func(t *testing.T, message []byte) {
		var request penstockv1.PredictRequest
		if proto.Unmarshal(message, &request) != nil {
			return
		}
		if r := h.CallRPC(t.Context(), generateRPC, &request); r.Err != nil || r.Code == "INTERNAL" || r.Code == noErrorInfo {
			t.Fatalf("got %+v", r)
		}
	})
}
