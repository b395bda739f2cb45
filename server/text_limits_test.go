package server

import (
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"google.golang.org/grpc/codes"

	"github.com/penstock-llm/penstock/internal/engine"
	"github.com/penstock-llm/penstock/internal/testing/fixture"
	"github.com/penstock-llm/penstock/internal/testing/testutil"
	penstockv1 "github.com/penstock-llm/penstock/proto/penstock/v1"
)

// withTokenizer serves a scripted model whose tokenizer.json has been edited.
func withTokenizer(t *testing.T, pieces []string, edit func(file obj)) *harness {
	dir := fixture.Scripted(t, fixture.Script{Pieces: pieces})
	fixture.EditJSON(t, filepath.Join(dir, "tokenizer.json"), edit)
	return serve(t, dir, engine.Options{})
}

// withTemplate serves a scripted model with another chat template.
func withTemplate(t *testing.T, source string) *harness {
	dir := fixture.Scripted(t, fixture.Script{Pieces: []string{"hi"}})
	testutil.NoError(t, os.WriteFile(filepath.Join(dir, "chat_template.jinja"), []byte(source), 0o600))
	return serve(t, dir, engine.Options{})
}

func tooLarge(t *testing.T, r result, limit string) {
	t.Helper()
	r.Fails(t, "REQUEST_TOO_LARGE", http.StatusRequestEntityTooLarge, codes.ResourceExhausted, limit)
}

// postTooLarge is for requests that [apiClient.Ask] can't make.
func (h *harness) postTooLarge(t *testing.T, path string, body obj, limit string) {
	t.Helper()
	if r := h.Post(path, body); r.Status != http.StatusRequestEntityTooLarge || !strings.Contains(string(r.Body), limit) {
		t.Errorf("%s gives %d %.300s, want 413 and %q", path, r.Status, r.Body, limit)
	}
}

// refusesEverywhere sends a text on every protocol, and to /tokenize.
func (h *harness) refusesEverywhere(t *testing.T, text, limit string) {
	h.each(t, allProtocols, func(t *testing.T, p protocol) {
		if r := h.Ask(t, p, text, nil); p.Chat {
			r.Invalid(t, limit)
		} else {
			tooLarge(t, r, limit)
		}
	})
	eachWay(t, allWays, func(t *testing.T, way v2Way) {
		h.askV2(t.Context(), way, asking(text, nil)).fails(t, "REQUEST_TOO_LARGE", http.StatusRequestEntityTooLarge, codes.ResourceExhausted, limit)
	})
	h.postTooLarge(t, "/tokenize", obj{"prompt": text}, limit)
}

func TestABacktrackingTokenizerIsStopped(t *testing.T) {
	h := withTokenizer(t, []string{"a piece that lets long texts in"}, func(file obj) {
		split := obj{"type": "Split", "behavior": "Isolated", "pattern": obj{"Regex": `(?:ab|ba)+|\d{1,3}(?=(?:\d{3})*\b)|\D+`}}
		file["pre_tokenizer"] = obj{"type": "Sequence", "pretokenizers": []any{split, file["pre_tokenizer"]}}
	})
	h.refusesEverywhere(t, strings.Repeat("ab", 50_000), "limit of 50000 parts")
	tooLarge(t, h.Ask(t, completionsRoute, strings.Repeat("1", 60_000)+"a", nil), "regular expression backtracks")
}

func TestANormalizerMayNotMultiplyTheText(t *testing.T) {
	h := withTokenizer(t, []string{"hi"}, func(file obj) {
		file["normalizer"] = obj{"type": "Replace", "pattern": obj{"String": "~"}, "content": strings.Repeat("~", 1000)}
	})
	h.refusesEverywhere(t, strings.Repeat("~", 1000), "limit of 4 times its length")
}

// withLongTokens has tokens of up to 1024 spaces.
func withLongTokens(t *testing.T) *harness {
	var pieces []string
	var merges []any
	for n := 1; n < 1024; n *= 2 {
		half := strings.Repeat("Ġ", n)
		pieces, merges = append(pieces, strings.Repeat(" ", 2*n)), append(merges, []string{half, half})
	}
	return withTokenizer(t, pieces, func(file obj) { file["model"].(obj)["merges"] = merges })
}

func TestTextOfLongTokensIsRefused(t *testing.T) {
	h := withLongTokens(t)
	const limit = "million steps" // /tokenize allows more of them
	spaces := strings.Repeat(" ", 15<<20)
	h.refusesEverywhere(t, spaces, limit)
	h.postTooLarge(t, "/tokenize", obj{"prompt": spaces, "max_input_tokens": 1 << 19}, limit)
	spelled := h.tokenize(t, obj{"prompt": spaces[:1024], "add_special_tokens": false})
	h.postTooLarge(t, predictPath, obj{"instances": slices.Repeat([]obj{{"input_ids": slices.Repeat(spelled, 60)}}, 1000)}, "32 MiB of text")
}

func TestANameRepeatedInEveryTurnIsRefused(t *testing.T) {
	const limit = "add more than the limit of 4 MiB"
	h := withLongTokens(t)
	instance := with(talk("", make([]string, 400)...), obj{"user_name": strings.Repeat(" ", 30_000)})
	h.postTooLarge(t, "/tokenize", instance, limit)
	h.postTooLarge(t, predictPath, obj{"instances": []obj{instance}}, limit)
	request := &penstockv1.PredictRequest{Name: testModel, Instances: []*penstockv1.Instance{{
		BotName: new("B"), UserName: new(strings.Repeat(" ", 30_000)), ChatHistory: slices.Repeat([]*penstockv1.Turn{{Sender: "user"}}, 200),
	}}}
	h.each(t, []protocol{predictRPC, generateRPC}, func(t *testing.T, p protocol) { tooLarge(t, h.CallRPC(t.Context(), p, request), limit) })
}

func TestARunawayTemplateFailsOnlyItsRequest(t *testing.T) {
	h := withTemplate(t, `{% macro again() %}{{ again() }}{% endmacro %}{% for m in messages %}{{ m.content }}
		{%- if m.role == 'system' %}{{ again() }}{% elif m.content == 'wide' %}{{ 'ab' * 10 ** 8 }}{% endif %}
		{%- if m in messages[loop.index:] | reverse | select('none') %}{% endif %}{% endfor %}`)
	chats := map[string][]obj{
		"limit of 4000 levels":      {{"role": "system", "content": "a"}, {"role": "user", "content": "b"}},
		"limit of 16 MiB of values": userSays("wide"),
		"more than the limit of":    slices.Repeat(userSays(""), 16_000),
	}
	h.each(t, []protocol{chatRoute, chatStream}, func(t *testing.T, p protocol) {
		for limit, messages := range chats {
			h.Ask(t, p, "", obj{"messages": messages}).Invalid(t, limit)
		}
		h.Ask(t, p, "a", nil).Says(t, "hi", "stop")
	})
	for limit, messages := range chats {
		if r := h.Post("/tokenize", obj{"messages": messages}); r.Status != http.StatusBadRequest || !strings.Contains(string(r.Body), limit) {
			t.Errorf("/tokenize gives %d %.300s, want %q", r.Status, r.Body, limit)
		}
	}
}

func TestAnEndlessTemplateLeavesTheServerReady(t *testing.T) {
	h := withTemplate(t, `{% set r = range(100000) %}{% for i in r %}{% for j in r %}{% endfor %}{% endfor %}{{ messages[0].content }}`)
	h.each(t, []protocol{chatRoute, chatStream}, func(t *testing.T, p protocol) {
		h.Ask(t, p, "a", nil).Invalid(t, "can't write even one short message", "million steps")
	})
}

// withDearLetter takes about 900 steps for the token "a", as the dearest real tokenizers do for one of Chinese.
func withDearLetter(t *testing.T) *harness {
	return withTokenizer(t, []string{"hi"}, func(file obj) {
		nearMiss := obj{"id": len(file["model"].(obj)["vocab"].(obj)), "content": strings.Repeat("a", 17) + "b"}
		file["added_tokens"] = append(file["added_tokens"].([]any), nearMiss)
	})
}

func TestATruncatedBatchIsNotChargedForWhatItDrops(t *testing.T) {
	texts := slices.Repeat([]string{strings.Repeat("a", 4000)}, 256)
	body := obj{"instances": texts, "parameters": obj{"max_input_tokens": 4, "max_output_tokens": 1}}
	testutil.Equal(t, withDearLetter(t).Post(predictPath, body).Status, http.StatusOK)
}

func TestTokenizeReachesItsLimitOfTokens(t *testing.T) {
	ids := withDearLetter(t).tokenize(t, obj{"prompt": strings.Repeat("a", 1<<20), "add_special_tokens": false})
	testutil.Equal(t, len(ids), 1<<20)
}
