package server

import (
	"context"
	"fmt"
	"io"
	"math"
	"net/http"
	"slices"
	"strings"
	"testing"

	"google.golang.org/grpc/codes"

	"github.com/penstock-llm/penstock/internal/engine"
	"github.com/penstock-llm/penstock/internal/testing/fixture"
	"github.com/penstock-llm/penstock/internal/testing/testutil"
	penstockv1 "github.com/penstock-llm/penstock/proto/penstock/v1"
	"github.com/penstock-llm/penstock/server/internal/serving"
	"github.com/penstock-llm/penstock/server/internal/wire"
)

func TestIDsOutsideTheVocabulary(t *testing.T) {
	h := tiny(t, engine.Options{})
	short := obj{"max_tokens": 2}
	h.each(t, allProtocols, func(t *testing.T, p protocol) {
		for _, id := range []int64{-1, 512, 1 << 40, 511} {
			check := func(r result, field string) {
				t.Helper()
				if id == 511 {
					r.OK(t)
				} else {
					r.Invalid(t, field, fmt.Sprint(id))
				}
			}
			if p.OpenAI {
				check(h.Ask(t, p, "go", with(short, obj{"logit_bias": obj{fmt.Sprint(id): 1}})), "logit_bias")
			}
			switch {
			case p.OpenAI && !p.Chat:
				check(h.Ask(t, p, []int64{5, id}, short), "prompt")
				check(h.Ask(t, p, [][]int64{{5}, {id}}, short), "prompt[1]")
			case !p.OpenAI:
				check(h.Ask(t, p, []int64{5, id}, short), "instances[0].input_ids")
				check(h.Ask(t, p, []int64{id, 5}, with(short, obj{"max_input_tokens": 1})), "instances[0].input_ids")
			}
		}
	})
	for _, id := range []int64{-1, 512, 1 << 40} {
		predictRoute.Read(h.Post("/detokenize", obj{"tokens": []int64{id}})).Invalid(t, "tokens")
	}
	testutil.Equal(t, h.Post("/detokenize", obj{"tokens": []int64{511}}).Status, http.StatusOK, "status for 511")
}

func TestEmptyInput(t *testing.T) {
	for _, noBOS := range []bool{false, true} {
		h := serve(t, fixture.Scripted(t, fixture.Script{Pieces: []string{"hi"}, NoBOS: noBOS}), engine.Options{})
		emptyText := func(t *testing.T, r result, field string) {
			t.Helper()
			if noBOS {
				r.Invalid(t, field)
			} else {
				r.Says(t, "hi", "stop")
			}
		}
		h.each(t, allProtocols, func(t *testing.T, p protocol) {
			switch {
			case p.Chat:
				h.Ask(t, p, nil, obj{"messages": []obj{}}).Invalid(t, "messages")
			case p.OpenAI:
				emptyText(t, h.Ask(t, p, "", greedy), "prompt")
				emptyText(t, h.Ask(t, p, []string{"a", ""}, greedy), "prompt[1]")
				for _, prompt := range []any{nil, []int{}, [][]int{{}}} {
					h.Ask(t, p, prompt, nil).Invalid(t, "prompt")
				}
			default:
				emptyText(t, h.Ask(t, p, "", greedy), "instances[0].text")
				h.Ask(t, p, []int{}, nil).Invalid(t, "instances[0]")
			}
		})
		predictRoute.Read(h.Post(predictPath, obj{"instances": []string{}})).Invalid(t, "instances")
		if r := h.Post(predictPath, obj{"instances": []string{"a", ""}, "parameters": greedy}); noBOS {
			predictRoute.Read(r).Invalid(t, "instances[1]")
		} else {
			testutil.Equal(t, parse[obj](t, r)["predictions"], any([]any{"hi", "hi"}), "reply")
		}
	}
}

func TestBadRequestBesideAStream(t *testing.T) {
	h := tiny(t, engine.Options{})
	parameters := obj{"seed": 1, "max_tokens": 20, "ignore_eos": true, "logprobs": 1}
	held := h.gate.hold(reaches(10))
	stream := h.Start(t.Context(), completionsStream, "", ids(6, 0), parameters)
	<-held
	for _, p := range openAIProtocols {
		r := h.Ask(t, p, "go", p.Logprobs(513, nil)).Invalid(t, "20")
		testutil.Equal(t, r.Field, map[bool]string{true: "top_logprobs", false: "logprobs"}[p.Chat], "param")
	}
	h.gate.open()
	(<-stream).SameAs(t, solo(t).Ask(t, completionsStream, ids(6, 0), parameters))
}

func TestRequestIDKeysNothing(t *testing.T) {
	h, alone := tiny(t, engine.Options{}), solo(t)
	parameters := obj{"seed": 1, "max_tokens": 20, "ignore_eos": true}
	h.each(t, allProtocols, func(t *testing.T, p protocol) {
		held := h.gate.hold(anyStep)
		ctx, cancel := context.WithCancel(t.Context())
		defer cancel()
		first := h.Start(ctx, p, "same", "go", parameters)
		<-held
		serverCtx := h.latestContext()
		second := h.Start(t.Context(), p, "same", "go", parameters)
		h.waitQueued(t, 2)
		cancel()
		<-first
		awaitCancellations(serverCtx, t)
		h.gate.open()
		r := <-second
		r.SameAs(t, alone.Ask(t, p, "go", parameters))
		testutil.Equal(t, r.RequestID, "same", "request id")
	})
}

func TestStreamingFailsLikeUnary(t *testing.T) {
	h := tiny(t, engine.Options{})
	whole, streamed := h.Post("/v1/completions", obj{"prompt": ids(100, 0)}), h.Post("/v1/completions", obj{"prompt": ids(100, 0), "stream": true})
	testutil.Equal(t, string(streamed.Body), string(whole.Body), "body")
	h.each(t, idProtocols, func(t *testing.T, p protocol) {
		h.Ask(t, p, ids(100, 0), nil).TooLong(t, "100", "64")
	})
}

func TestContextLimit(t *testing.T) {
	h := tiny(t, engine.Options{})
	context := parse[serving.Card](t, h.Get("/v1/models/"+testModel)).Context
	testutil.Equal(t, context, 64, "advertised context")
	h.each(t, idProtocols, func(t *testing.T, p protocol) {
		for _, length := range []int{63, 64, 65} {
			for _, limit := range []any{0, 1, 2, nil} {
				output, given := limit.(int)
				if !given { // as much as fits, but at least one token
					output = max(context-length, 1)
				}
				r := h.Ask(t, p, ids(length, 0), obj{"max_tokens": limit, "ignore_eos": true})
				if length+output > context {
					r.TooLong(t, fmt.Sprint(length), "64")
				} else {
					testutil.Equal(t, []int{r.OK(t).PromptTokens, r.OutputTokens}, []int{length, output}, "tokens")
				}
			}
		}
		h.Ask(t, p, ids(4, 0), obj{"max_tokens": math.MaxInt64}).TooLong(t)
	})
	h.each(t, allProtocols, func(t *testing.T, p protocol) {
		r := h.Ask(t, p, "go", obj{"ignore_eos": true}).OK(t)
		testutil.Equal(t, r.PromptTokens+r.OutputTokens, context, "tokens with no limit")
	})
}

func TestTheInputThatDoesNotFitIsNamed(t *testing.T) {
	h, prompts := tiny(t, engine.Options{}), [][]int64{ids(4, 0), ids(100, 0)}
	h.Ask(t, completionsRoute, prompts, nil).TooLong(t, "prompt[1] does not fit", "100", "64")
	predictRoute.Read(h.Post(predictPath, obj{"instances": []obj{{"text": "a"}, {"input_ids": prompts[1]}}})).TooLong(t, "instances[1]")
	tiny(t, engine.Options{KVPages: 6}).Ask(t, completionsRoute, prompts, nil).
		Fails(t, "KVCACHE_PAGES_FULL", http.StatusBadRequest, codes.ResourceExhausted, "prompt[1]")
}

func TestLongChatIsRefused(t *testing.T) {
	h := scripted(t, "hi")
	text := strings.Repeat("x", 76)
	testutil.Equal(t, len(h.tokenize(t, obj{"messages": userSays(text)})), 80, "rendered length")
	h.Ask(t, chatRoute, text, nil).TooLong(t, "80", "64")
	h.Ask(t, chatStream, text, nil).TooLong(t, "80", "64")
}

func TestScoringWithoutGenerating(t *testing.T) {
	h := tiny(t, engine.Options{})
	h.each(t, []protocol{completionsRoute, completionsStream}, func(t *testing.T, p protocol) {
		r := h.Ask(t, p, []int{5, 6, 7}, obj{"echo": true, "logprobs": 1, "max_tokens": 0}).OK(t)
		if l := r.Choices[0].Logprobs; len(l) != 3 || !math.IsNaN(l[0]) || !(l[1] < 0 && l[2] < 0) || r.OutputTokens != 0 {
			t.Errorf("got the logprobs %v and %d tokens", l, r.OutputTokens)
		}
		r = h.Ask(t, p, []int{5}, obj{"echo": true, "logprobs": 1, "max_tokens": 0, "n": 2}).OK(t)
		testutil.Equal(t, []int{len(r.Choices[0].Logprobs), len(r.Choices[1].Logprobs)}, []int{1, 1}, "entries for one token")
	})
}

func TestNullIsAbsentAndZeroIsZero(t *testing.T) {
	h := solo(t)
	h.each(t, allProtocols, func(t *testing.T, p protocol) {
		optional := append([]string{"max_tokens", "min_tokens", "stop", "ignore_eos", "best_of", "top_k"}, floatParameters...)
		if p.OpenAI {
			optional = append(optional, "model", "n", "max_completion_tokens", "logit_bias", "logprobs", "top_logprobs", "echo", "nvext",
				"tools", "tool_choice", "response_format", "suffix", "user", "add_special_tokens", "add_generation_prompt",
				"chat_template_kwargs", "reasoning_effort")
		} else {
			optional = append(optional, "max_input_tokens", "details")
		}
		seeded := obj{"seed": 0}
		want, allNull := h.Ask(t, p, "go", seeded), seeded
		for _, field := range optional {
			h.Ask(t, p, "go", with(seeded, obj{field: nil})).SameAs(t, want)
			allNull = with(allNull, obj{field: nil})
		}
		h.Ask(t, p, "go", allNull).SameAs(t, want)

		unseeded := obj{"seed": nil, "ignore_eos": true, "max_tokens": 30}
		if first, second := h.Ask(t, p, "go", unseeded).OK(t), h.Ask(t, p, "go", unseeded).OK(t); slices.Equal(first.Texts(), second.Texts()) {
			t.Error("a null seed is not random")
		}
		h.Ask(t, p, "go", greedy).SameAs(t, h.Ask(t, p, "go", obj{"top_k": 1}))
		h.Ask(t, p, "go", obj{"max_tokens": 0}).Says(t, "", "length")
		h.Ask(t, p, "go", obj{"best_of": 0}).Invalid(t, "best_of")
	})
	completionsRoute.Read(h.Post("/v1/completions", obj{"prompt": "go", "stream": nil, "stream_options": nil, "return_token_ids": nil})).OK(t)
	predictRoute.Read(h.Post(predictPath, obj{"instances": []obj{{"text": "go", "input_ids": nil}}, "parameters": nil})).OK(t)
}

func TestMalformedBodies(t *testing.T) {
	h := scripted(t, "hi")
	const completions, chat = "/v1/completions", "/v1/chat/completions"
	many := func(n int, item string) string {
		return "[" + strings.Join(slices.Repeat([]string{item}, n), ",") + "]"
	}
	for _, c := range []struct{ path, body, message string }{
		{predictPath, ``, "body is empty"},
		{predictPath, `null`, "instances must list at least one"},
		{predictPath, `[1]`, "body must be an object"},
		{predictPath, `{"instances":["a"]} x`, "body is not valid JSON"},
		{predictPath, `{"instances":["a"`, "instances is not valid JSON: the body ends too soon"},
		{predictPath, `{"instances":"a"}`, "instances must be a list"},
		{predictPath, `{"instances":["a",null]}`, "instances[1] must be a string"},
		{predictPath, `{"instances":[[1,2]]}`, "instances[0] must be a string"},
		{predictPath, `{"instances":[{"txt":"a"}]}`, "instances[0].txt is not a known field"},
		{predictPath, `{"instances":[{"text":"a","shorthand":true}]}`, "instances[0].shorthand is not a known field"},
		{predictPath, "{\"instances\":[\"caf\xe9\"]}", "body is not UTF-8"},
		{chat, "\xff\xfe{", "body is not UTF-8"},
		{chat, "{\x00}\x00", "body is not UTF-8"},
		{predictPath, `{"instances":[{"text":"a","input_ids":[1]}]}`, "instances[0] must have either"},
		{predictPath, `{"instances":[{"input_ids":[1,null]}]}`, "instances[0].input_ids[1] must be an integer"},
		{predictPath, `{"instances":[{"input_ids":[1.5]}]}`, "instances[0].input_ids[0] must be an integer"},
		{predictPath, `{"instances":` + many(1025, `"a"`) + `}`, "instances has more than the limit of 1024"},
		{predictPath, `{"instances":["a"],"parameters":{"max_tokens":1}}`, "parameters.max_tokens is not a known field"},
		{predictPath, `{"instances":["a"],"parameters":{"seed":1,"seed":2}}`, "parameters.seed is given twice"},
		{predictPath, `{"instances":["a"],"parameters":{"seed":9223372036854775808}}`, "parameters.seed is out of range"},
		{predictPath, `{"instances":["a"],"parameters":{"top_p":"1"}}`, "parameters.top_p must be a number"},
		{predictPath, `{"instances":["a"],"parameters":{"details":1}}`, "parameters.details must be true or false"},
		{predictPath, `{"instances":["a"],"parameters":{"stopping_words":"a"}}`, "parameters.stopping_words must be a list"},
		{predictPath, `{"instances":["a"],"parameters":{"max_input_tokens":0}}`, "parameters.max_input_tokens must be at least 1"},
		{completions, `{"prompt":5}`, "prompt must be a string or a list"},
		{completions, `{"prompt":[1,"a"]}`, "prompt[1] must be an integer"},
		{completions, `{"prompt":["a",{}]}`, "prompt[1] must be a string or a list"},
		{completions, `{"prompt":` + many(1025, `"a"`) + `}`, "prompt has more than the limit of 1024"},
		{completions, `{"prompt":"a","stop":[1]}`, "stop[0] must be a string"},
		{completions, `{"prompt":"a","stop":` + many(65, `"a"`) + `}`, "stop has more than the limit of 64"},
		{completions, `{"prompt":"a","n":0}`, "n must"},
		{completions, `{"prompt":"a","n":129}`, "n must"},
		{completions, `{"prompt":"a","max_completion_tokens":-1}`, "max_completion_tokens must"},
		{completions, `{"prompt":"a","logit_bias":{"x":1}}`, `logit_bias has the key "x"`},
		{completions, `{"prompt":"a","logit_bias":{"5":1e999}}`, "logit_bias[5] must be a finite number"},
		{completions, `{"prompt":"a","other":` + strings.Repeat("[", 20000), "body is nested"},
		{chat, `{"messages":"a"}`, "messages must be a list"},
		{chat, `{"messages":[{"content":"a"}]}`, "messages[0].role is required"},
		{chat, `{"messages":[{"role":"user","content":5}]}`, "messages[0].content must be a string or a list"},
		{chat, `{"messages":[{"role":"user","content":[{"type":"text"}]}]}`, "messages[0].content[0].text is required"},
		{chat, `{"messages":` + many(16385, `{}`) + `}`, "messages has more than the limit"},
		{chat, `{"messages":[{"role":"user"}],"top_logprobs":2}`, "top_logprobs needs logprobs"},
		{chat, `{"messages":[{"role":"user"}],"chat_template_kwargs":{"a":[1e999]}}`, "chat_template_kwargs.a must hold only finite"},
		{chat, `{"messages":[{"role":"user"}],"chat_template_kwargs":{"messages":[]}}`, "chat_template_kwargs.messages is the server's"},
		{chat, `{"messages":[{"role":"user"}],"chat_template_kwargs":[]}`, "chat_template_kwargs must be an object"},
		{chat, `{"messages":[{"role":"user","reasoning_content":1}]}`, "messages[0].reasoning_content must be a string"},
		{"/tokenize", `{}`, "prompt or messages or a conversation must be given"},
		{"/detokenize", `{}`, "tokens is required"},
	} {
		r := protocol{OpenAI: c.path == completions || c.path == chat}.Read(h.Post(c.path, c.body)).Invalid(t)
		if !strings.HasPrefix(r.Message, c.message) {
			t.Errorf("%.80s: got %q, want %q", c.body, r.Message, c.message)
		}
	}
}

func TestLenientBodies(t *testing.T) {
	h := scripted(t, "hi")
	for path, body := range map[string]string{
		predictPath:            `{"instances":["\ud83e"],"parameters":{"max_output_tokens":2.0,"top_k":1e1}}`,
		"/v1/completions":      `{"prompt": [ 1, 2.0 ],"unheard_of":{"a":1}}`,
		"/v1/chat/completions": `{"messages":[{"role":"user","content":"a","refusal":null,"tool_calls":[]}]}`,
		"/tokenize":            `{"prompt":"a"}`,
		"/detokenize":          `{"tokens":[]}`,
	} {
		parse[obj](t, h.Post(path, "\uFEFF"+body))
	}
}

func TestSizeLimit(t *testing.T) {
	h := scripted(t, "hi")
	tooLarge := func(r result) {
		t.Helper()
		r.Fails(t, "REQUEST_TOO_LARGE", http.StatusRequestEntityTooLarge, codes.ResourceExhausted, "16 MiB")
	}
	full := `{"instances":["a"]}`
	full += strings.Repeat(" ", wire.MaxRequestBytes-len(full))
	testutil.Equal(t, h.Post(predictPath, full).Status, http.StatusOK, "status at the limit")
	tooLarge(predictRoute.Read(h.Post(predictPath, full+" ")))
	tooLarge(chatRoute.Read(h.Post("/v1/chat/completions", io.MultiReader(strings.NewReader(full+" "))))) // of unknown length
	for _, p := range []protocol{predictRPC, generateRPC} {
		tooLarge(h.CallRPC(t.Context(), p, &penstockv1.PredictRequest{Instances: []*penstockv1.Instance{{Text: &full}}}))
		h.CallRPC(t.Context(), p, &penstockv1.PredictRequest{Instances: make([]*penstockv1.Instance, 1025)}).Invalid(t, "instances", "1024")
	}
}

func TestAMessageOfTinyEntriesIsRefused(t *testing.T) {
	talk := &penstockv1.Instance{ChatHistory: slices.Repeat([]*penstockv1.Turn{{}}, wire.MaxMessages)}
	request := &penstockv1.PredictRequest{Instances: slices.Repeat([]*penstockv1.Instance{talk}, (1<<19)/wire.MaxMessages)}
	scripted(t, "hi").CallRPC(t.Context(), predictRPC, request).Invalid(t, "body", "524288")
}
