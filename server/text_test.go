package server

import (
	"slices"
	"strings"
	"testing"

	"github.com/penstock-llm/penstock/internal/engine"
	"github.com/penstock-llm/penstock/internal/testing/fixture"
	"github.com/penstock-llm/penstock/internal/testing/testutil"
)

var greedy = obj{"temperature": 0}

func TestStopWordAcrossTokens(t *testing.T) {
	h := scripted(t, "red", " fo", "x r", "uns")
	h.each(t, allProtocols, func(t *testing.T, p protocol) {
		r := h.Ask(t, p, "go", with(greedy, obj{"stop": []string{"fox"}})).Says(t, "red ", "stop")
		if slices.ContainsFunc(r.Choices[0].Chunks, func(chunk string) bool { return strings.Contains(chunk, "fo") }) {
			t.Errorf("part of the stop word was sent: %q", r.Choices[0].Chunks)
		}
		// What was withheld arrives once it can't be the stop word, or at the end.
		h.Ask(t, p, "go", with(greedy, obj{"stop": []string{"fog"}})).Says(t, "red fox runs", "stop")
		h.Ask(t, p, "go", with(greedy, obj{"stop": []string{"fox"}, "max_tokens": 2})).Says(t, "red fo", "length")
		h.Ask(t, p, "go", with(greedy, obj{"stop": []string{"fox"}, "min_tokens": 4})).Says(t, "red fox runs", "stop")
	})
	h.Ask(t, chatStream, "go", obj{"stop": "fox", "temperature": 0}).Says(t, "red ", "stop")
}

func TestCharacterAcrossTokens(t *testing.T) {
	split, stray := scripted(t, "\xf0\x9f", "\xa6", "\x8a"), scripted(t, "\x80", "ok")
	split.each(t, allProtocols, func(t *testing.T, p protocol) {
		split.Ask(t, p, "go", greedy).Says(t, "🦊", "stop")
		split.Ask(t, p, "go", with(greedy, obj{"max_tokens": 2})).Says(t, "\uFFFD", "length")
		stray.Ask(t, p, "go", greedy).Says(t, "\uFFFDok", "stop")
	})
}

func TestSentencePieceKeepsTheSpaceAfterThePrompt(t *testing.T) {
	h := serve(t, fixture.Scripted(t, fixture.Script{Pieces: []string{"▁one", "▁two", "▁six"}, SentencePiece: true}), engine.Options{})
	h.each(t, allProtocols, func(t *testing.T, p protocol) {
		h.Ask(t, p, "count", greedy).Says(t, " one two six", "stop")
	})
}

func TestOneBOS(t *testing.T) {
	h, want := tiny(t, engine.Options{}), fixture.ReadReference(t, "tiny-llama")
	testutil.Equal(t, h.tokenize(t, obj{"messages": want.Chat}), widen(want.ChatTokens), "chat ids")
	chat := h.Ask(t, chatRoute, nil, obj{"messages": want.Chat, "max_tokens": 4, "temperature": 0})
	chat.SameAs(t, h.Ask(t, completionsRoute, widen(want.ChatTokens), obj{"max_tokens": 4, "temperature": 0}))

	prompt := widen(want.Tokens[:want.PromptLength])
	text := parse[map[string]string](t, h.Post("/detokenize", obj{"tokens": prompt[1:]}))["prompt"]
	testutil.Equal(t, h.tokenize(t, obj{"prompt": text}), prompt, "raw ids")
	testutil.Equal(t, h.tokenize(t, obj{"prompt": text, "add_special_tokens": false}), prompt[1:], "ids without BOS")
	h.each(t, idProtocols, func(t *testing.T, p protocol) {
		r := h.Ask(t, p, text, greedy)
		r.SameAs(t, h.Ask(t, p, prompt, greedy))
		testutil.Equal(t, r.PromptTokens, len(prompt), "prompt tokens")
		if p.OpenAI {
			testutil.Equal(t, r.Choices[0].IDs, widen(want.Tokens[want.PromptLength:]), "reply")
		}
	})
}

func TestEveryEndToken(t *testing.T) {
	script := fixture.Script{Pieces: []string{"hi", fixture.ID(7), "more"}, EndTokens: []int32{2, 7}}
	h := serve(t, fixture.Scripted(t, script), engine.Options{})
	h.each(t, allProtocols, func(t *testing.T, p protocol) {
		h.Ask(t, p, "go", greedy).Says(t, "hi", "stop")
		h.Ask(t, p, "go", with(greedy, obj{"stop": []string{"zz"}})).Says(t, "hi", "stop")
		h.Ask(t, p, "go", with(greedy, obj{"ignore_eos": true, "max_tokens": 5})).Says(t, "himorehi", "length")
		if p.OpenAI {
			h.Ask(t, p, "go", with(greedy, obj{"nvext": obj{"ignore_eos": true}, "max_tokens": 5})).Says(t, "himorehi", "length")
		}
	})
}

func TestSpecialTokenAsStopWord(t *testing.T) {
	h := scripted(t, "hi", "<pad>", "more")
	h.each(t, allProtocols, func(t *testing.T, p protocol) {
		h.Ask(t, p, "go", greedy).Says(t, "himore", "stop")
		h.Ask(t, p, "go", with(greedy, obj{"stop": []string{"<pad>"}})).Says(t, "hi", "stop")
	})
}

func TestContentParts(t *testing.T) {
	h := tiny(t, engine.Options{})
	parts := []obj{{"type": "text", "text": "ab"}, {"type": "text", "text": "cd"}}
	for _, role := range []string{"system", "user", "assistant"} {
		says := func(content any) obj { return obj{"messages": []obj{{"role": role, "content": content}}} }
		testutil.Equal(t, h.tokenize(t, says(parts)), h.tokenize(t, says("ab\ncd")), role)
		testutil.Equal(t, h.tokenize(t, says(nil)), h.tokenize(t, says("")), role+", null")
		h.Ask(t, chatRoute, nil, with(greedy, says(parts))).SameAs(t, h.Ask(t, chatRoute, nil, with(greedy, says("ab\ncd"))))
	}
	image := []obj{parts[0], {"type": "image_url", "image_url": obj{"url": "data:image/png;base64,AAAA"}}}
	r := h.Ask(t, chatStream, image, nil).Invalid(t, "image_url")
	testutil.Equal(t, r.Field, "messages[0].content[1]", "param")
}

func TestIDPastTheTokenizer(t *testing.T) {
	h := scripted(t, "aa", fixture.ID(505), "bb")
	h.each(t, allProtocols, func(t *testing.T, p protocol) {
		parameters := greedy
		if p.OpenAI {
			parameters = p.Logprobs(5, greedy)
		}
		r := h.Ask(t, p, "go", parameters).Says(t, "aabb", "stop")
		testutil.Equal(t, r.OutputTokens, 4, "output tokens")
		if p.OpenAI {
			testutil.Equal(t, r.Choices[0].IDs[1], 505, "second id")
			testutil.Equal(t, len(r.Choices[0].Logprobs), 4, "logprobs")
		}
		if !p.Chat {
			h.Ask(t, p, []int64{1, 505}, parameters).Says(t, "bb", "stop")
		}
	})
	testutil.Equal(t, string(h.Post("/detokenize", obj{"tokens": []int{505}}).Body), `{"prompt":""}`, "text")
}
