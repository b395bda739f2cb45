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
		r := h.ask(t, p, "go", with(greedy, obj{"stop": []string{"fox"}})).says(t, "red ", "stop")
		if slices.ContainsFunc(r.choices[0].chunks, func(chunk string) bool { return strings.Contains(chunk, "fo") }) {
			t.Errorf("part of the stop word was sent: %q", r.choices[0].chunks)
		}
		// What was withheld arrives once it can't be the stop word, or at the end.
		h.ask(t, p, "go", with(greedy, obj{"stop": []string{"fog"}})).says(t, "red fox runs", "stop")
		h.ask(t, p, "go", with(greedy, obj{"stop": []string{"fox"}, "max_tokens": 2})).says(t, "red fo", "length")
		h.ask(t, p, "go", with(greedy, obj{"stop": []string{"fox"}, "min_tokens": 4})).says(t, "red fox runs", "stop")
	})
	h.ask(t, chatStream, "go", obj{"stop": "fox", "temperature": 0}).says(t, "red ", "stop")
}

func TestCharacterAcrossTokens(t *testing.T) {
	split, stray := scripted(t, "\xf0\x9f", "\xa6", "\x8a"), scripted(t, "\x80", "ok")
	split.each(t, allProtocols, func(t *testing.T, p protocol) {
		split.ask(t, p, "go", greedy).says(t, "🦊", "stop")
		split.ask(t, p, "go", with(greedy, obj{"max_tokens": 2})).says(t, "\uFFFD", "length")
		stray.ask(t, p, "go", greedy).says(t, "\uFFFDok", "stop")
	})
}

func TestSentencePieceKeepsTheSpaceAfterThePrompt(t *testing.T) {
	h := serve(t, fixture.Scripted(t, fixture.Script{Pieces: []string{"▁one", "▁two", "▁six"}, SentencePiece: true}), engine.Options{})
	h.each(t, allProtocols, func(t *testing.T, p protocol) {
		h.ask(t, p, "count", greedy).says(t, " one two six", "stop")
	})
}

func TestOneBOS(t *testing.T) {
	h, want := tiny(t, engine.Options{}), fixture.ReadReference(t, "tiny-llama")
	testutil.Equal(t, h.tokenize(t, obj{"messages": want.Chat}), engine.IDs(want.ChatTokens), "chat ids")
	chat := h.ask(t, chatRoute, nil, obj{"messages": want.Chat, "max_tokens": 4, "temperature": 0})
	chat.sameAs(t, h.ask(t, completionsRoute, engine.IDs(want.ChatTokens), obj{"max_tokens": 4, "temperature": 0}))

	prompt := engine.IDs(want.Tokens[:want.PromptLength])
	text := parse[map[string]string](t, h.post("/detokenize", obj{"tokens": prompt[1:]}))["prompt"]
	testutil.Equal(t, h.tokenize(t, obj{"prompt": text}), prompt, "raw ids")
	testutil.Equal(t, h.tokenize(t, obj{"prompt": text, "add_special_tokens": false}), prompt[1:], "ids without BOS")
	h.each(t, idProtocols, func(t *testing.T, p protocol) {
		r := h.ask(t, p, text, greedy)
		r.sameAs(t, h.ask(t, p, prompt, greedy))
		testutil.Equal(t, r.promptTokens, len(prompt), "prompt tokens")
		if p.openAI {
			testutil.Equal(t, r.choices[0].ids, engine.IDs(want.Tokens[want.PromptLength:]), "reply")
		}
	})
}

func TestEveryEndToken(t *testing.T) {
	script := fixture.Script{Pieces: []string{"hi", fixture.ID(7), "more"}, EndTokens: []int32{2, 7}}
	h := serve(t, fixture.Scripted(t, script), engine.Options{})
	h.each(t, allProtocols, func(t *testing.T, p protocol) {
		h.ask(t, p, "go", greedy).says(t, "hi", "stop")
		h.ask(t, p, "go", with(greedy, obj{"stop": []string{"zz"}})).says(t, "hi", "stop")
		h.ask(t, p, "go", with(greedy, obj{"ignore_eos": true, "max_tokens": 5})).says(t, "himorehi", "length")
		if p.openAI {
			h.ask(t, p, "go", with(greedy, obj{"nvext": obj{"ignore_eos": true}, "max_tokens": 5})).says(t, "himorehi", "length")
		}
	})
}

func TestSpecialTokenAsStopWord(t *testing.T) {
	h := scripted(t, "hi", "<pad>", "more")
	h.each(t, allProtocols, func(t *testing.T, p protocol) {
		h.ask(t, p, "go", greedy).says(t, "himore", "stop")
		h.ask(t, p, "go", with(greedy, obj{"stop": []string{"<pad>"}})).says(t, "hi", "stop")
	})
}

func TestContentParts(t *testing.T) {
	h := tiny(t, engine.Options{})
	parts := []obj{{"type": "text", "text": "ab"}, {"type": "text", "text": "cd"}}
	for _, role := range []string{"system", "user", "assistant"} {
		says := func(content any) obj { return obj{"messages": []obj{{"role": role, "content": content}}} }
		testutil.Equal(t, h.tokenize(t, says(parts)), h.tokenize(t, says("ab\ncd")), role)
		testutil.Equal(t, h.tokenize(t, says(nil)), h.tokenize(t, says("")), role+", null")
		h.ask(t, chatRoute, nil, with(greedy, says(parts))).sameAs(t, h.ask(t, chatRoute, nil, with(greedy, says("ab\ncd"))))
	}
	image := []obj{parts[0], {"type": "image_url", "image_url": obj{"url": "data:image/png;base64,AAAA"}}}
	r := h.ask(t, chatStream, image, nil).invalid(t, "image_url")
	testutil.Equal(t, r.field, "messages[0].content[1]", "param")
}

func TestIDPastTheTokenizer(t *testing.T) {
	h := scripted(t, "aa", fixture.ID(505), "bb")
	h.each(t, allProtocols, func(t *testing.T, p protocol) {
		parameters := greedy
		if p.openAI {
			parameters = p.logprobs(5, greedy)
		}
		r := h.ask(t, p, "go", parameters).says(t, "aabb", "stop")
		testutil.Equal(t, r.outputTokens, 4, "output tokens")
		if p.openAI {
			testutil.Equal(t, r.choices[0].ids[1], 505, "second id")
			testutil.Equal(t, len(r.choices[0].logprobs), 4, "logprobs")
		}
		if !p.chat {
			h.ask(t, p, []int64{1, 505}, parameters).says(t, "bb", "stop")
		}
	})
	testutil.Equal(t, string(h.post("/detokenize", obj{"tokens": []int{505}}).body), `{"prompt":""}`, "text")
}
