package server

import (
	"bytes"
	"compress/gzip"
	"encoding/json/v2"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"testing"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/metadata"
	"google.golang.org/protobuf/encoding/protowire"

	"github.com/penstock-llm/penstock/internal/engine"
	"github.com/penstock-llm/penstock/internal/params"
	"github.com/penstock-llm/penstock/internal/submission"
	"github.com/penstock-llm/penstock/internal/testing/fixture"
	"github.com/penstock-llm/penstock/internal/testing/testutil"
	penstockv1 "github.com/penstock-llm/penstock/proto/penstock/v1"
	"github.com/penstock-llm/penstock/server/internal/call"
	"github.com/penstock-llm/penstock/server/internal/wire"
)

const completionsPath = "/v1/completions"

func TestFeaturesThatWeLackAreRefusedUnlessNeutral(t *testing.T) {
	h := scripted(t, "hi")
	for name, values := range map[string][2]any{
		"dry_multiplier": {2, 0}, "typical_p": {0.1, 1}, "mirostat": {2, 0}, "regex": {"a+", ""}, "ebnf": {"root ::= a", nil}, "lora_path": {"other", nil},
	} {
		asks, neutral := obj{name: values[0]}, obj{name: values[1]}
		for _, p := range append(slices.Clone(openAIProtocols), predictRoute) {
			h.Ask(t, p, "go", asks).Invalid(t, name+" is not supported")
			h.Ask(t, p, "go", neutral).Says(t, "hi", "stop")
		}
		h.Ask(t, chatRoute, "go", obj{"extra_body": asks}).Invalid(t, "extra_body."+name)
		for _, way := range allWays {
			h.askV2(t.Context(), way, asking("go", asks)).invalid(t, name)
			h.askV2(t.Context(), way, v2Ask{inputs: obj{"text_input": "go"}, parameters: asks}).invalid(t, name)
			h.askV2(t.Context(), way, asking("go", neutral)).ok(t)
		}
		input := obj{"name": "text_input", "datatype": "BYTES", "shape": []int{1}, "data": []string{"go"}}
		h.postV2(t.Context(), v2Path+"/infer", with(asks, obj{"inputs": []obj{input}}), nil).invalid(t, name)
		h.postV2(t.Context(), v2Path+"/infer", obj{"inputs": []obj{with(input, obj{"parameters": asks})}}, nil).invalid(t, "inputs[0].parameters."+name)
	}
}

func TestSillyTavernsNeutralRequestAsksForNothing(t *testing.T) {
	var sent obj
	fixture.ReadJSON(t, "testdata/sillytavern.json", &sent)
	h := solo(t)
	for _, p := range []protocol{completionsRoute, chatRoute} {
		h.Ask(t, p, "go", with(sent, obj{"seed": 1})).SameAs(t, h.Ask(t, p, "go", obj{"seed": 1, "max_tokens": 8}))
		reply := h.Post(p.Request("go", sent))
		testutil.Equal(t, []any{reply.Status, reply.Header.Get(call.IgnoredHeader)}, []any{http.StatusOK, ""}, "status and unknown fields")
	}
	h.askV2(t.Context(), generateRoute, asking("go", sent)).ok(t)
}

func TestOtherSpellingsAreHonoured(t *testing.T) {
	h := solo(t)
	base := obj{"temperature": 0, "ignore_eos": true}
	plain := h.Ask(t, completionsRoute, "go", base).OK(t).Texts()[0]
	word := strings.Fields(plain)[1]
	for name, same := range map[string]obj{
		"repeat_penalty": {"repetition_penalty": 5}, "n_predict": {"max_tokens": 3}, "Max_Tokens": {"max_tokens": 3},
		"max_output_tokens": {"max_tokens": 3}, "stop_sequences": {"stop": []string{word}},
	} {
		spelled := with(base, nil)
		for _, value := range same {
			spelled[name] = value
		}
		for _, p := range openAIProtocols {
			h.Ask(t, p, "go", spelled).SameAs(t, h.Ask(t, p, "go", with(base, same)))
		}
		want := h.Ask(t, completionsRoute, "go", with(base, same)).Texts()[0]
		if want == plain {
			t.Errorf("%v changes nothing", same)
		}
		for _, way := range allWays {
			testutil.Equal(t, h.askV2(t.Context(), way, asking("go", spelled)).only(t)["text_output"], []any{want}, name+" over "+way.name)
		}
	}
	h.Ask(t, chatRoute, "go", obj{"max_tokens": 2, "n_predict": 3}).Invalid(t, "n_predict disagrees with max_tokens")
	h.Ask(t, chatRoute, "go", obj{"options": obj{"num_predict": 2, "min_tokens": 3}}).Invalid(t, "options.min_tokens is 3")
	predictRoute.Read(h.Post(predictPath, obj{"instances": []string{"a"}, "parameters": obj{"n_predict": 3}})).Invalid(t, "parameters.n_predict", "max_output_tokens")
}

func TestAPromptIsCutOrRefusedAtTheCallersLimit(t *testing.T) {
	h := solo(t)
	testutil.Equal(t, h.Ask(t, completionsRoute, ids(20, 0), obj{"max_input_tokens": 5, "max_tokens": 1}).OK(t).PromptTokens, 5, "tokens read")
	testutil.Equal(t, len(h.tokenize(t, obj{"prompt": "a b c d e f g h", "max_input_tokens": 3})), 3, "tokens counted")
	h.Ask(t, completionsRoute, ids(20, 0), obj{"truncation_length": 5}).Invalid(t, "truncation_length is 5", "20 tokens")
	h.Ask(t, chatRoute, "go", obj{"max_input_tokens": 2}).Invalid(t, "max_input_tokens is 2")
}

func TestEnableThinkingReachesTheTemplate(t *testing.T) {
	dir := fixture.Scripted(t, fixture.Script{})
	fixture.EditJSON(t, dir+"/tokenizer_config.json", func(config obj) {
		config["chat_template"] = "{% for m in messages %}{{ m.content }}{% endfor %}{{ enable_thinking }}"
	})
	h := serve(t, dir, engine.Options{})
	chat, want := obj{"messages": userSays("a")}, h.tokenize(t, obj{"prompt": "aFalse", "add_special_tokens": false})
	for _, off := range []obj{{"enable_thinking": false}, {"think": false}, {"extra_body": obj{"enable_thinking": false}}} {
		testutil.Equal(t, h.tokenize(t, with(chat, off)), want, fmt.Sprint(off))
		testutil.Equal(t, h.Ask(t, chatRoute, "a", off).OK(t).PromptTokens, len(want), "chat's tokens")
	}
	h.Ask(t, chatRoute, "a", obj{"enable_thinking": false, "chat_template_kwargs": obj{"enable_thinking": true}}).Invalid(t, "enable_thinking disagrees")
	h.Ask(t, completionsRoute, "a", obj{"enable_thinking": false}).Invalid(t, "enable_thinking")
}

func TestUnknownFieldsAreNamed(t *testing.T) {
	h := scripted(t, "hi")
	odd := obj{"zap": 1, "do_sample": false, "stream_options": obj{"pow": true}}
	input := obj{"name": "text_input", "datatype": "BYTES", "shape": []int{1}, "data": []string{"a"}}
	for path, body := range map[string]obj{
		completionsPath: {"prompt": "a", "stream": true}, chatPath: {"messages": userSays("a")}, "/tokenize": {"prompt": "a"}, "/detokenize": {"tokens": []int{}},
		v2Path + "/generate": {"text_input": "a"}, v2Path + "/generate_stream": {"text_input": "a"}, v2Path + "/infer": {"inputs": []obj{input}},
	} {
		testutil.Equal(t, h.Post(path, with(body, odd)).Header.Values(call.IgnoredHeader), []string{"stream_options.pow, zap"}, path)
		testutil.Equal(t, h.Post(path, body).Header.Values(call.IgnoredHeader), nil, path+" with none")
	}
	marked := obj{"role": "user", "content": "a", "mood": 1}
	testutil.Equal(t, h.Post(chatPath, obj{"messages": []obj{marked, marked}}).Header.Get(call.IgnoredHeader), "messages[].mood", "in messages")

	message := asking("a", obj{"zap": 1}).message(true)
	var header metadata.MD
	testutil.Must(h.v2RPC().ModelInfer(t.Context(), message, grpc.Header(&header)))
	testutil.Equal(t, header.Get(call.IgnoredHeader), []string{"zap"}, "metadata")
	stream := testutil.Must(h.v2RPC().ModelStreamInfer(t.Context()))
	_, _ = stream.Send(message), stream.CloseSend() // Recv has the cause of any failure
	testutil.Equal(t, testutil.Must(stream.Recv()).GetInferResponse().GetParameters()["x-penstock-ignored"].GetStringParam(), "zap", "on a stream")

	testutil.Equal(t, h.Post(completionsPath, obj{"prompt": "a", "": 1, "a\r\nb: c,é": 1}).Header.Get(call.IgnoredHeader), "?, a??b:?c??", "odd names")
	for _, length := range []int{1, 5000} {
		crowd := obj{"prompt": "a"}
		for i := range 500 {
			crowd[fmt.Sprint(i, strings.Repeat("x", length))] = 1
		}
		if got := h.Post(completionsPath, crowd).Header.Get(call.IgnoredHeader); len(got) > 1030 || !strings.HasSuffix(got, ", ...") {
			t.Errorf("a crowd of fields gave %q", got)
		}
	}
}

func TestPredictRefusesUnknownFieldsAtAnyDepth(t *testing.T) {
	h := scripted(t, "hi")
	h.Ask(t, predictRoute, "a", obj{"zap": nil}).Invalid(t, "parameters.zap is not a known field")
	turn := &penstockv1.Turn{Sender: "user"}
	turn.ProtoReflect().SetUnknown(protowire.AppendVarint(protowire.AppendTag(nil, 99, protowire.VarintType), 1))
	request := &penstockv1.PredictRequest{Instances: []*penstockv1.Instance{{BotName: new("A"), ChatHistory: []*penstockv1.Turn{turn}}}}
	h.CallRPC(t.Context(), predictRPC, request).Invalid(t, "instances[0].chat_history[0] has a field")
}

func TestContinuousUsage(t *testing.T) {
	h := scripted(t, "one", "two")
	for _, p := range []protocol{completionsStream, chatStream} {
		prompt := h.Ask(t, p, "a", nil).OK(t).PromptTokens
		reply := h.Post(p.Request("a", obj{"stream_options": obj{"include_usage": true, "continuous_usage_stats": true}}))
		var got [][3]int
		for event := range strings.SplitSeq(strings.TrimSuffix(string(reply.Body), "\n\ndata: [DONE]\n\n"), "\n\n") {
			var chunk struct {
				Usage struct{ PromptTokens, CompletionTokens, TotalTokens int }
			}
			if err := json.Unmarshal([]byte(strings.TrimPrefix(event, "data: ")), &chunk, json.MatchCaseInsensitiveNames(true)); err != nil {
				t.Fatal(err)
			}
			got = append(got, [3]int{chunk.Usage.PromptTokens, chunk.Usage.CompletionTokens, chunk.Usage.TotalTokens})
		}
		testutil.Equal(t, got, [][3]int{{prompt, 1, prompt + 1}, {prompt, 2, prompt + 2}, {prompt, 3, prompt + 3}, {prompt, 3, prompt + 3}}, "usage")
	}
}

func TestASeedOfMinusOneIsRandom(t *testing.T) {
	h := serveSubmission(t, fixture.Tiny(t, "llama"), engine.Options{}, submission.Submission{GenerationParams: params.Generation{Seed: new(int64(1))}})
	h.each(t, allProtocols, func(t *testing.T, p protocol) {
		replies := map[string]bool{}
		for range 3 {
			replies[h.Ask(t, p, "go", obj{"seed": -1, "ignore_eos": true, "max_tokens": 30}).OK(t).Texts()[0]] = true
		}
		testutil.Equal(t, len(replies), 3, "distinct replies")
	})
}

func TestASubmissionsStopWordsLeaveARequestItsLimit(t *testing.T) {
	h := serveSubmission(t, fixture.Scripted(t, fixture.Script{Pieces: []string{"red", "\nfox"}}), engine.Options{},
		submission.Submission{GenerationParams: params.Generation{StoppingWords: []string{"\n"}}})
	var words []string
	for i := range params.MaxStops {
		words = append(words, fmt.Sprint("zz", i))
	}
	h.each(t, allProtocols, func(t *testing.T, p protocol) {
		h.Ask(t, p, "a", obj{"stop": words}).Says(t, "red", "stop")
		h.Ask(t, p, "a", obj{"stop": append(words, "more")}).Invalid(t, p.FieldName("stop"), "64")
	})
	for _, way := range allWays {
		testutil.Equal(t, h.askV2(t.Context(), way, asking("a", obj{"stop": []string{}})).only(t)["text_output"], []any{"red"}, way.name)
	}
}

func TestTokenizeAgreesWithChat(t *testing.T) {
	h := scripted(t, "hi")
	for _, fields := range []obj{{"tools": []obj{{"type": "function"}}}, {"chat_template": "{{ 1 }}"}, {"add_special_tokens": true}, {"top_p": 5}} {
		body := with(obj{"messages": userSays("a")}, fields)
		testutil.Equal(t, predictRoute.Read(h.Post("/tokenize", body)).Invalid(t).Message, chatRoute.Read(h.Post(chatPath, body)).Invalid(t).Message, "refusal")
	}
	begun := obj{"messages": append(userSays("a"), obj{"role": "assistant", "content": "Once"})}
	open := with(begun, obj{"continue_final_message": true})
	tokens := h.tokenize(t, open)
	testutil.Equal(t, h.Ask(t, chatRoute, nil, open).OK(t).PromptTokens, len(tokens), "chat's tokens")
	if text := parse[obj](t, h.Post("/detokenize", obj{"tokens": tokens}))["prompt"].(string); !strings.HasSuffix(text, "Once") {
		t.Errorf("the turn is closed in %q", text)
	}
	predictRoute.Read(h.Post("/tokenize", obj{"prompt": "a", "continue_final_message": true})).Invalid(t, "continue_final_message")
}

func TestTooLongSaysWhatLiteLLMLooksFor(t *testing.T) {
	for pages, context := range map[int]int{256: 64, 6: 48} {
		h, phrase := tiny(t, engine.Options{KVPages: pages}), fmt.Sprintf("This model's maximum context length is %d tokens", context)
		for _, p := range allProtocols {
			for _, length := range []int{100, 1 << 16} {
				if got := h.Ask(t, p, strings.Repeat("zq", length), nil).Message; !strings.Contains(got, phrase) {
					t.Errorf("%s: got %q", p.Name, got)
				}
			}
		}
	}
	classifier(t, "llama-1").Ask(t, predictRoute, ids(1000, 0), nil).TooLong(t, "This model's maximum context length is")
}

func TestSpareSlashes(t *testing.T) {
	h := scripted(t, "hi")
	for _, path := range []string{"/v1//chat/completions", "//v1/chat/completions", "/openai/v1/chat/completions/"} {
		chatRoute.Read(h.Post(path, obj{"messages": userSays("a")})).Says(t, "hi", "stop")
	}
	predictRoute.Read(h.Post("/v1//models/"+testModel+":predict", obj{"instances": []obj{{"text": "a"}}})).Says(t, "hi", "stop")
	testutil.Equal(t, h.Get("/v1/models/alias/").Status, http.StatusOK, "a model's card")
}

func TestCompressedBodies(t *testing.T) {
	h := scripted(t, "hi")
	send := func(path, encoding string, body []byte) response {
		return testutil.Must(h.Do(t.Context(), http.MethodPost, path, bytes.NewReader(body), http.Header{"Content-Encoding": {encoding}}))
	}
	zip := func(text string) []byte {
		var packed bytes.Buffer
		w := gzip.NewWriter(&packed)
		testutil.Must(w.Write([]byte(text)))
		testutil.Must(0, w.Close())
		return packed.Bytes()
	}
	predictRoute.Read(send(predictPath, "gzip", zip(`{"instances": [{"text": "a"}]}`))).Says(t, "hi", "stop")
	const body = "\uFEFF" + `{"prompt": "a"}`
	completionsRoute.Read(send(completionsPath, "GZIP", zip(body))).Says(t, "hi", "stop")
	completionsRoute.Read(send(completionsPath, "gzip", zip(body)[:20])).Invalid(t, "not the gzip data")
	completionsRoute.Read(send(completionsPath, "br", zip(body))).Invalid(t, "Content-Encoding must be gzip")
	completionsRoute.Read(send(completionsPath, "gzip", zip(body+strings.Repeat(" ", wire.MaxRequestBytes)))).
		Fails(t, "REQUEST_TOO_LARGE", http.StatusRequestEntityTooLarge, codes.ResourceExhausted)
	testutil.WaitFor(t, "the bodies to be released", func() bool { return h.bytesHeld() == 0 })
}

func TestAnUnknownModelIsRefusedInTheCallersForm(t *testing.T) {
	h := scripted(t, "hi")
	for agent, p := range map[string]protocol{"OpenAI/Python 2.0.0": chatRoute, "python-httpx/0.28": predictRoute} {
		p.Read(testutil.Must(h.Do(t.Context(), http.MethodGet, "/v1/models/nope", nil, http.Header{"User-Agent": {agent}}))).
			Fails(t, "MODEL_NOT_FOUND", http.StatusNotFound, codes.NotFound, "nope")
	}
}

func TestTokenizerInfo(t *testing.T) {
	dir := fixture.Scripted(t, fixture.Script{})
	const template = "{% for m in messages %}{{ m.content }}{% endfor %}"
	fixture.EditJSON(t, dir+"/tokenizer_config.json", func(config obj) { config["chat_template"] = template })
	testutil.Equal(t, parse[obj](t, serve(t, dir, engine.Options{}).Get("/tokenizer_info")), obj{"bos_token": "<s>", "eos_token": "</s>", "pad_token": nil, "chat_template": template, "model_max_length": 64.0}, "info")

}

func TestGreedyBestOfGeneratesAndScoresOne(t *testing.T) {
	scorer := &notingScorer{}
	h := listen(t)
	h.ranking.scorer = scorer
	h.submission.GenerationParams = params.Generation{BestOf: new(int64(7)), MaxOutputTokens: new(int64(6)), IgnoreEOS: new(true)}
	h.load(t, fixture.Tiny(t, "llama"), engine.Options{NoPrefixCache: true})
	for _, p := range openAIProtocols {
		want := h.Ask(t, p, "go", obj{"temperature": 0, "best_of": 1}).OK(t).Texts()[0]
		for _, greedy := range []obj{{"temperature": 0}, {"temperature": 1e-6}, {"top_k": 1}, {"top_p": 0}, {"top_p": 1e-9}, {"min_p": 1}} {
			for _, n := range []int{1, 3} {
				before := h.engine.Stats().GeneratedTokens
				got := h.Ask(t, p, "go", with(greedy, obj{"n": n})).OK(t)
				testutil.Equal(t, got.Texts(), slices.Repeat([]string{want}, n), "choices")
				scorer.Lock()
				testutil.Equal(t, []int{int(h.engine.Stats().GeneratedTokens - before), got.OutputTokens, len(scorer.candidates)}, []int{6, 6, 1}, "generated, billed and scored")
				scorer.Unlock()
			}
		}
		testutil.Equal(t, h.Ask(t, p, "go", obj{"top_k": 2}).OK(t).OutputTokens, 42, "billed when sampled")
	}
}
