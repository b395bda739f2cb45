package server

import (
	"context"
	"slices"
	"strconv"
	"strings"
	"sync"
	"testing"

	"github.com/penstock-llm/penstock/internal/engine"
	"github.com/penstock-llm/penstock/internal/frontend"
	"github.com/penstock-llm/penstock/internal/testing/fixture"
	"github.com/penstock-llm/penstock/internal/testing/testutil"
)

var (
	chatProtocols = []protocol{chatRoute, chatStream}
	harmonyPieces = []string{
		"<|channel|>", "analysis", "<|message|>", "Hm\n\xc3", "\xa9.", "<|end|>",
		"<|start|>", "assistant", "<|channel|>", "final", "<|message|>", "Yes", "\nNo", "<|return|>",
	}
)

const harmonyThought, harmonyAnswer = "Hm\né.", "Yes\nNo"

func harmonyModel(t *testing.T, scorer frontend.Scorer) *harness {
	t.Helper()
	const end = 7 // which must not end a reply, whatever the files say
	return serveRanked(t, fixture.Scripted(t, fixture.Script{Pieces: harmonyPieces, Harmony: true, EndTokens: []int32{end}}), engine.Options{}, ranking{scorer: scorer})
}

func TestHarmony(t *testing.T) {
	h := harmonyModel(t, nil)
	h.each(t, chatProtocols, func(t *testing.T, p protocol) {
		ask := func(parameters obj) result {
			return h.Ask(t, p, "go", with(obj{"temperature": 0}, parameters))
		}
		all := len(harmonyPieces)
		r := ask(obj{"n": 3, "logprobs": true}).Reasons(t, harmonyThought, harmonyAnswer, "stop")
		testutil.Equal(t, []int{len(r.Choices), r.OutputTokens, len(r.Choices[2].IDs), len(r.Choices[2].Logprobs), r.ReasoningTokens}, []int{3, 3 * all, all, all, 3 * 2}, "choices, tokens, ids, logprobs and reasoning tokens")

		ask(obj{"best_of": 2}).Reasons(t, harmonyThought, harmonyAnswer, "stop")
		ask(obj{"return_token_ids": false}).Reasons(t, harmonyThought, harmonyAnswer, "stop")
		ask(obj{"stop": []string{"\n", "final"}}).Reasons(t, harmonyThought, "Yes", "stop")
		ask(obj{"stop": "Yes", "min_tokens": 12}).Reasons(t, harmonyThought, harmonyAnswer, "stop")
		for limit, thought := range []string{"", "", "", "", "Hm\n\uFFFD"} {
			ask(obj{"max_tokens": limit}).Reasons(t, thought, "", "length")
		}
		for limit := 5; limit < 12; limit++ {
			ask(obj{"max_tokens": limit}).Reasons(t, harmonyThought, "", "length")
		}
		// After EOS the script starts again.
		ask(obj{"ignore_eos": true, "max_tokens": 2 * all}).Reasons(t, harmonyThought+"\n"+harmonyThought, harmonyAnswer+"\n"+harmonyAnswer, "length")
		if r := ask(obj{"min_tokens": all, "max_tokens": all}).OK(t); r.Choices[0].Finishes[0] != "length" {
			t.Error("min_tokens did not ban <|return|>")
		}
	})
	h.each(t, idProtocols, func(t *testing.T, p protocol) {
		h.Ask(t, p, "<|start|>assistant", obj{"temperature": 0}).Reasons(t, "", "analysis"+harmonyThought+"assistantfinal"+harmonyAnswer, "stop")
	})
}

func TestACallEndsAReply(t *testing.T) {
	pieces := []string{"<|channel|>", "commentary", " to=functions.now ", "<|constrain|>", "json", "<|message|>", "{}", "<|call|>", "more"}
	h := serve(t, fixture.Scripted(t, fixture.Script{Pieces: pieces, Harmony: true}), engine.Options{})
	h.each(t, chatProtocols, func(t *testing.T, p protocol) {
		h.Ask(t, p, "go", obj{"temperature": 0}).Reasons(t, "", "functions.now: {}", "stop")
	})
}

// At this temperature a scripted model draws at random, and the bias makes much of that markers.
func TestRandomOutputIsTheSameStreamed(t *testing.T) {
	h := harmonyModel(t, nil)
	bias := obj{}
	for _, id := range h.Ask(t, chatRoute, "go", obj{"temperature": 0}).Choices[0].IDs {
		bias[strconv.FormatInt(id, 10)] = 40
	}
	parameters := obj{"n": 32, "seed": 1, "temperature": 8, "logit_bias": bias, "ignore_eos": true, "max_tokens": 40, "stop": "NoNo"}
	whole := h.Ask(t, chatRoute, "go", parameters)
	h.Ask(t, chatStream, "go", parameters).SameAs(t, whole)
	if !slices.ContainsFunc(whole.Choices, func(c choiceResult) bool { return c.Reasoning != "" && c.Text() != "" }) {
		t.Error("no reply had both parts")
	}
}

func TestThinking(t *testing.T) {
	pieces := []string{"<think>", "\nHm", ".\n", "</think>", "\n\n", "Yes", "\nNo"}
	dir := fixture.Scripted(t, fixture.Script{Pieces: pieces, Think: true})
	h := serve(t, dir, engine.Options{})
	h.each(t, chatProtocols, func(t *testing.T, p protocol) {
		ask := func(parameters obj) result {
			return h.Ask(t, p, "go", with(obj{"temperature": 0}, parameters))
		}
		testutil.Equal(t, ask(nil).Reasons(t, "Hm.", "Yes\nNo", "stop").ReasoningTokens, 2, "reasoning tokens")
		ask(obj{"stop": "\n"}).Reasons(t, "Hm.", "Yes", "stop")
		// The script takes no notice, so its tags are text.
		ask(obj{"chat_template_kwargs": obj{"enable_thinking": false}}).Reasons(t, "", strings.Join(pieces, ""), "stop")
		ask(obj{"reasoning_effort": "none"}).Reasons(t, "", strings.Join(pieces, ""), "stop")
	})
	h.Ask(t, completionsRoute, "go", obj{"temperature": 0}).Reasons(t, "", strings.Join(pieces, ""), "stop")

	fixture.EditJSON(t, dir+"/tokenizer_config.json", func(config obj) { config["chat_template"] = "{{ messages[0].content }}<|assistant|><think>" })
	serve(t, dir, engine.Options{}).Ask(t, chatStream, "go", obj{"temperature": 0}).Reasons(t, "Hm.", "Yes\nNo", "stop")
}

func TestReasoningEffort(t *testing.T) {
	h := harmonyModel(t, nil)
	spell := func(request obj) string {
		tokens := h.tokenize(t, with(obj{"messages": userSays("")}, request))
		text, _, _ := strings.Cut(parse[map[string]string](t, h.Post("/detokenize", obj{"tokens": tokens}))["prompt"], "<|start|>")
		return text
	}
	low := obj{"chat_template_kwargs": obj{"reasoning_effort": "low"}}
	testutil.Equal(t, []string{spell(obj{"reasoning_effort": nil}), spell(low), spell(with(low, obj{"reasoning_effort": "high"}))}, []string{"", "low", "high"}, "efforts")
	for _, effort := range []any{"", "minimal", "HIGH", 1} {
		testutil.Equal(t, h.Ask(t, chatStream, "go", obj{"reasoning_effort": effort}).Invalid(t).Field, "reasoning_effort", "param")
	}
	plain := scripted(t, "hi")
	plain.Ask(t, chatRoute, "go", obj{"reasoning_effort": "minimal", "temperature": 0}).Reasons(t, "", "hi", "stop")
	plain.Ask(t, chatRoute, "go", obj{"reasoning_effort": "most"}).Invalid(t, "reasoning_effort", "medium")
}

// notingScorer keeps what it was asked to score.
type notingScorer struct {
	sync.Mutex
	candidates []string
}

func (s *notingScorer) Score(_ context.Context, r frontend.ScoreRequest) ([]engine.Reward, engine.Summary) {
	candidates := r.Candidates
	s.Lock()
	defer s.Unlock()
	s.candidates = candidates
	return make([]engine.Reward, len(candidates)), engine.Summary{}
}

func TestARewardModelReadsOnlyTheAnswer(t *testing.T) {
	scorer := &notingScorer{}
	h := harmonyModel(t, scorer)
	h.Ask(t, chatStream, "go", obj{"best_of": 2, "temperature": 0}).Reasons(t, harmonyThought, harmonyAnswer, "stop")
	scorer.Lock()
	defer scorer.Unlock()
	testutil.Equal(t, scorer.candidates, []string{harmonyAnswer}, "candidates")
}

func TestHarmonysTemplateWithoutItsTokens(t *testing.T) {
	dir := fixture.Scripted(t, fixture.Script{Pieces: []string{"<|channel|>", "final", "<|message|>", "Yes"}})
	fixture.EditJSON(t, dir+"/tokenizer_config.json", func(config obj) { config["chat_template"] = "{{ messages[0].content }}<|start|>assistant" })
	h := serve(t, dir, engine.Options{})
	h.each(t, openAIProtocols, func(t *testing.T, p protocol) {
		h.Ask(t, p, "go", obj{"temperature": 0}).Reasons(t, "", "<|channel|>final<|message|>Yes", "stop")
	})
}
