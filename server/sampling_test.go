package server

import (
	"fmt"
	"math"
	"slices"
	"strings"
	"testing"
	"unicode/utf8"

	"github.com/penstock-llm/penstock/internal/engine"
	"github.com/penstock-llm/penstock/internal/testing/fixture"
	"github.com/penstock-llm/penstock/internal/testing/testutil"
	"github.com/penstock-llm/penstock/server/internal/wire"
)

var floatParameters = []string{"temperature", "top_p", "min_p", "presence_penalty", "frequency_penalty", "repetition_penalty"}

func TestNonFiniteNumbers(t *testing.T) {
	h := tiny(t, engine.Options{})
	h.each(t, allProtocols, func(t *testing.T, p protocol) {
		for _, field := range floatParameters {
			if p.GRPC { // these strings become the real values
				for _, value := range []string{"NaN", "Infinity", "-Infinity"} {
					h.Ask(t, p, "go", obj{field: value}).Invalid(t, field)
				}
				continue
			}
			path, body := p.Request("go", obj{field: "?"})
			for _, value := range []string{"NaN", "1e999", "-1e999", "Infinity", `"NaN"`} {
				raw := strings.Replace(string(testutil.Must(wire.AppendJSON(nil, body))), `"?"`, value, 1)
				p.Read(h.Post(path, raw)).Invalid(t, field)
			}
		}
		for field, value := range (obj{"min_p": 1.5, "top_p": 1.5, "temperature": -1, "repetition_penalty": 0, "max_tokens": -1, "min_tokens": -1, "best_of": 129}) {
			r := h.Ask(t, p, "go", obj{field: value}).Invalid(t, p.FieldName(field))
			if p.OpenAI {
				testutil.Equal(t, r.Field, field, "param")
			}
		}
	})
}

func TestFiltersAtTheirLimits(t *testing.T) {
	h, want := solo(t), fixture.ReadReference(t, "tiny-llama")
	prompt, seeded := widen(want.Tokens[:want.PromptLength]), obj{"seed": 3, "max_tokens": 12}
	h.each(t, idProtocols, func(t *testing.T, p protocol) {
		best, unfiltered := h.Ask(t, p, prompt, with(seeded, greedy)).OK(t), h.Ask(t, p, prompt, seeded).OK(t)
		if best.Choices[0].Text() == unfiltered.Choices[0].Text() {
			t.Fatal("sampling gave the greedy reply, so the filters can't be told apart")
		}
		for _, filter := range []obj{{"top_p": 1}, {"min_p": 0}, {"top_k": 0}, {"top_k": -1}} {
			h.Ask(t, p, prompt, with(seeded, filter)).SameAs(t, unfiltered)
		}
		for _, filter := range []obj{{"top_p": 0}, {"top_p": 1e-12}, {"min_p": 1}, {"top_k": 1}, {"temperature": 1e-300}} {
			h.Ask(t, p, prompt, with(seeded, filter)).SameAs(t, best)
		}
	})
}

// together sends requests so that they share their steps, and returns their results in order.
func (h *harness) together(t *testing.T, p protocol, prompts [][]int64, parameters func(i int) obj) []result {
	t.Helper()
	held := h.gate.hold(anyStep)
	pending := make([]<-chan result, len(prompts))
	for i, prompt := range prompts {
		pending[i] = h.Start(t.Context(), p, "", prompt, parameters(i))
		if i == 0 {
			<-held
		}
		h.waitQueued(t, i+1)
	}
	h.gate.open()
	results := make([]result, len(prompts))
	for i := range results {
		results[i] = <-pending[i]
	}
	h.waitIdle(t)
	return results
}

func TestHugeTopKBesideGreedy(t *testing.T) {
	h, alone := tiny(t, engine.Options{}), solo(t)
	seeded := obj{"seed": 5, "max_tokens": 12}
	parameters := []obj{with(seeded, obj{"top_k": 513}), with(seeded, obj{"top_k": 4294967297}), with(seeded, greedy)}
	h.each(t, idProtocols, func(t *testing.T, p protocol) {
		results := h.together(t, p, [][]int64{ids(6, 0), ids(6, 0), ids(9, 1)}, func(i int) obj { return parameters[i] })
		results[0].SameAs(t, alone.Ask(t, p, ids(6, 0), seeded))
		results[1].SameAs(t, alone.Ask(t, p, ids(6, 0), seeded))
		results[2].SameAs(t, alone.Ask(t, p, ids(9, 1), parameters[2]))
	})
}

func TestSeededChoices(t *testing.T) {
	h := tiny(t, engine.Options{})
	h.each(t, openAIProtocols, func(t *testing.T, p protocol) {
		whole := p
		whole.Stream = false
		parameters := obj{"n": 4, "seed": 11, "temperature": 1, "max_tokens": 16}
		first := h.Ask(t, whole, "The mill", parameters).OK(t)
		texts := map[string]bool{}
		for _, c := range first.Choices {
			texts[c.Text()] = true
		}
		testutil.Equal(t, len(texts), 4, "different choices")
		h.Ask(t, p, "The mill", parameters).SameAs(t, first)
		h.Ask(t, p, "The mill", parameters).SameAs(t, first)

		text := []rune(first.Choices[0].Text())
		stop := string(text[len(text)/3:][:4])
		parameters["stop"] = []string{stop}
		stopped := h.Ask(t, p, "The mill", parameters)
		stopped.Says(t, string(text)[:strings.Index(string(text), stop)], "stop")
		testutil.Equal(t, stopped.Choices[3].IDs, first.Choices[3].IDs, "the other choices")
		stopped.SameAs(t, h.Ask(t, whole, "The mill", parameters))
	})
}

func TestBestOfPicksTheHighestMeanLogprob(t *testing.T) {
	h := tiny(t, engine.Options{})
	seeded := obj{"seed": 2, "max_tokens": 6, "ignore_eos": true}
	all := h.Ask(t, completionsRoute, ids(5, 0), with(seeded, obj{"n": 5, "logprobs": 0})).OK(t).Choices
	total := func(c choiceResult) (sum float64) {
		for _, logprob := range c.Logprobs {
			sum += logprob
		}
		return sum
	}
	slices.SortFunc(all, func(a, b choiceResult) int { return int(math.Copysign(1, total(b)-total(a))) })
	h.each(t, idProtocols, func(t *testing.T, p protocol) {
		r := h.Ask(t, p, ids(5, 0), with(seeded, obj{"best_of": 5})).Says(t, all[0].Text(), "length")
		testutil.Equal(t, len(r.Choices), 1, "choices")
		if p.OpenAI {
			r = h.Ask(t, p, ids(5, 0), with(seeded, obj{"best_of": 5, "n": 2})).OK(t)
			testutil.Equal(t, []any{len(r.Choices), r.Choices[1].IDs, r.OutputTokens}, []any{2, all[1].IDs, 30}, "top two")
			h.Ask(t, p, ids(5, 0), obj{"best_of": 2, "n": 3}).Invalid(t, "best_of")
		}
	})
	reply := h.predict(t, obj{"instances": []obj{{"input_ids": ids(5, 0)}},
		"parameters": obj{"seed": 2, "max_output_tokens": 6, "ignore_eos": true, "best_of": 5, "details": true}})
	var want []any
	for _, c := range all {
		want = append(want, obj{"text": c.Text(), "finish_reason": "length", "output_tokens": 6.0})
	}
	testutil.Equal(t, reply[0]["candidates"], any(want), "candidates")
}

func TestPenaltiesAndBiasReachTheSampler(t *testing.T) {
	h := scripted(t, "aa", "bb")
	cycle := with(greedy, obj{"ignore_eos": true, "max_tokens": 3})
	aa := h.Ask(t, completionsRoute, "go", cycle).Choices[0].IDs[0]
	h.each(t, openAIProtocols, func(t *testing.T, p protocol) {
		h.Ask(t, p, "go", with(cycle, obj{"logit_bias": obj{fmt.Sprint(aa): 100}})).Says(t, "aaaaaa", "length")
	})

	h = solo(t)
	plain := with(greedy, obj{"ignore_eos": true, "max_tokens": 56})
	replies := map[string]bool{h.Ask(t, completionsRoute, ids(8, 0), plain).Choices[0].Text(): true}
	for _, penalty := range []obj{{"presence_penalty": -2}, {"frequency_penalty": -2}, {"repetition_penalty": 0.3}} {
		want := h.Ask(t, completionsRoute, ids(8, 0), with(plain, penalty)).OK(t).Choices[0].Text()
		h.Ask(t, predictRoute, ids(8, 0), with(plain, penalty)).Says(t, want, "length")
		replies[want] = true
	}
	testutil.Equal(t, len(replies), 4, "different replies")
}

func TestLogprobsAreTheModelsOwn(t *testing.T) {
	h, want := tiny(t, engine.Options{}), fixture.ReadReference(t, "tiny-llama")
	prompt := widen(want.Tokens[:want.PromptLength])
	parameters := obj{"echo": true, "logprobs": 5, "top_k": 1, "temperature": 0.5}
	first := h.Ask(t, completionsRoute, prompt, parameters).OK(t)
	got := first.Choices[0].Logprobs
	testutil.Equal(t, len(got), len(want.Tokens), "entries")
	for i, logprob := range want.Logprobs {
		if !(math.Abs(got[i+1]-float64(logprob)) < 0.03) {
			t.Errorf("token %d: logprob %v, but transformers gives %v", i+1, got[i+1], logprob)
		}
	}
	// The prompt's pages are cached by now.
	h.Ask(t, completionsRoute, prompt, parameters).SameAs(t, first)
	h.Ask(t, completionsStream, prompt, parameters).SameAs(t, first)

	_, body := completionsRoute.Request(prompt, parameters)
	choice := parse[openAIReply](t, h.Post("/v1/completions", body)).Choices[0]
	l := choice.Logprobs
	testutil.Equal(t, []int{len(l.Tokens), len(l.Top), len(l.Offsets)}, []int{len(got), len(got), len(got)}, "lengths")
	for i := 1; i < len(got); i++ {
		if n := len(l.Top[i]); n < 5 || n > 6 || l.Top[i][l.Tokens[i]] != got[i] {
			t.Errorf("token %d, %q with logprob %v, has the alternatives %v", i, l.Tokens[i], got[i], l.Top[i])
		}
		if at := string([]rune(choice.Text)[l.Offsets[i]:]); !strings.HasPrefix(l.Tokens[i], "bytes:") && !strings.HasPrefix(at, l.Tokens[i]) {
			t.Errorf("token %d, %q, is not at offset %d of %d", i, l.Tokens[i], l.Offsets[i], utf8.RuneCountInString(choice.Text))
		}
	}
}

func TestLogprobShapes(t *testing.T) {
	h := scripted(t, "é!", "\xf0\x9f", "\xa6\x8a", "ok")
	completion := parse[openAIReply](t, h.Post("/v1/completions", obj{"prompt": "a<|end|>b", "echo": true, "logprobs": 1, "temperature": 0})).Choices[0]
	testutil.Equal(t, completion.Text, "a<|end|>bé!🦊ok", "text")
	testutil.Equal(t, completion.Logprobs.Tokens, []string{"<s>", "a", "<|end|>", "b", "é!", `bytes:\xf0\x9f`, `bytes:\xa6\x8a`, "ok", "</s>"}, "tokens")
	testutil.Equal(t, completion.Logprobs.Offsets, []int{0, 0, 1, 8, 9, 11, 11, 12, 14}, "offsets")

	chat := parse[openAIReply](t, h.Post("/v1/chat/completions", obj{"messages": userSays("go"), "logprobs": true, "top_logprobs": 2, "temperature": 0}))
	second := chat.Choices[0].Logprobs.Content[1]
	testutil.Equal(t, []any{second.Token, second.Bytes, len(second.Top)}, []any{`bytes:\xf0\x9f`, []int{0xf0, 0x9f}, 2}, "token")
	testutil.Equal(t, second.Top[0], second.chatCandidate, "best alternative")
}
