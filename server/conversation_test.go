package server

import (
	"fmt"
	"math"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	"github.com/penstock-llm/penstock/internal/engine"
	"github.com/penstock-llm/penstock/internal/params"
	"github.com/penstock-llm/penstock/internal/submission"
	"github.com/penstock-llm/penstock/internal/testing/fixture"
	"github.com/penstock-llm/penstock/internal/testing/testutil"
	penstockv1 "github.com/penstock-llm/penstock/proto/penstock/v1"
	"github.com/penstock-llm/penstock/server/internal/wire"
)

func serveSubmission(t *testing.T, dir string, o engine.Options, s submission.Submission) *harness {
	t.Helper()
	h := listen(t)
	h.submission = s
	return h.load(t, dir, o)
}

// talk is a conversation in which the user and the bot take turns.
func talk(memory any, messages ...string) obj {
	history := []obj{}
	for i, message := range messages {
		history = append(history, obj{"sender": []string{"user", "B"}[i%2], "message": message})
	}
	return obj{"bot_name": "B", "memory": memory, "chat_history": history}
}

func (h *harness) predictOne(t *testing.T, instance, parameters obj) obj {
	t.Helper()
	return h.predict(t, obj{"instances": []obj{instance}, "parameters": parameters})[0]
}

func TestConversation(t *testing.T) {
	h := serve(t, fixture.Scripted(t, fixture.Script{Pieces: []string{"  ", " hi", " \n", "you", "\t "}, Context: 256}), engine.Options{})
	instance := with(talk("{prompt} 100%", "a</s>", "b"), obj{"user_name": "U", "prompt": "p"})
	const want = "B's Persona: {prompt} 100%\n####\np\n<START>\nU: a</s>\nB: b\nB:"
	got := h.predictOne(t, instance, obj{"details": true})
	testutil.Equal(t, []any{got["model_input"], got["text"], got["candidates"].([]any)[0].(obj)["text"]}, []any{want, "hi \nyou", "hi \nyou"}, "prediction")

	tokens := h.tokenize(t, instance)
	testutil.Equal(t, []any{len(tokens), got["input_tokens"]}, []any{len(want) + 1, float64(len(want) + 1)}, "a token for BOS and each byte")
	testutil.Equal(t, len(h.tokenize(t, with(instance, obj{"max_input_tokens": 3}))), 3, "cut")
	testutil.Equal(t, h.predictOne(t, talk(nil), obj{"details": true})["model_input"], any("B's Persona: \n####\n\n<START>\nB:"), "the least there can be")

	request := &penstockv1.PredictRequest{Instances: []*penstockv1.Instance{{BotName: new("B")}}}
	h.CallRPC(t.Context(), generateRPC, request).Says(t, "hi \nyou", "stop")
}

func TestBadConversations(t *testing.T) {
	h := scripted(t, "hi")
	for want, request := range map[string]obj{
		"instances[0].bot_name is required":               {"instances": []obj{{"prompt": "a"}}},
		"instances[0] must have either":                   {"instances": []obj{{"bot_name": "B", "text": "a"}}},
		"instances[0].chat_history[0] must be":            {"instances": []obj{{"bot_name": "B", "chat_history": []any{nil}}}},
		"instances[0].chat_history[0].sender is required": {"instances": []obj{{"bot_name": "B", "chat_history": []obj{{"message": "a"}}}}},
		"chat_history[0].role is not a known field":       {"instances": []obj{{"bot_name": "B", "chat_history": []obj{{"role": "user"}}}}},
		"chat_history has more than the limit":            {"instances": []obj{talk("", make([]string, wire.MaxMessages+1)...)}},
		"instances[0].candidates is for a sequence":       {"instances": []obj{{"text": "a", "candidates": []string{"b"}}}},
		"reward_formatter is for a sequence":              {"instances": []string{"a"}, "reward_formatter": obj{}},
		"parameters.max_input_tokens is too low for instances[0]: a budget of 2 tokens is too small for the response_template": {
			"instances": []obj{talk("m")}, "parameters": obj{"max_input_tokens": 2}},
	} {
		predictRoute.Read(h.Post(predictPath, request)).Invalid(t, want)
	}
	predictRoute.Read(h.Post("/tokenize", with(talk("m"), obj{"messages": userSays("a")}))).Invalid(t, "bot_name")
	predictRoute.Read(h.Post("/tokenize", obj{"memory": "m"})).Invalid(t, "bot_name is required")
}

func TestASubmissionGivesDefaults(t *testing.T) {
	empty := new(submission.Template)
	h := serveSubmission(t, fixture.Scripted(t, fixture.Script{Pieces: []string{"red", " fo", "x r", "uns"}}), engine.Options{}, submission.Submission{
		GenerationParams: params.Generation{
			MaxOutputTokens: new(int64(3)), StoppingWords: []string{"fox"}, BestOf: new(int64(2)), MaxInputTokens: new(int64(5)), Details: new(true),
		},
		Formatter: submission.Formatter{MemoryTemplate: empty, PromptTemplate: empty, ResponseTemplate: empty},
	})
	h.each(t, allProtocols, func(t *testing.T, p protocol) {
		h.Ask(t, p, "a", obj{"stop": nil, "max_tokens": nil}).Says(t, "red ", "stop")
		h.Ask(t, p, "a", obj{"stop": []string{"zz"}}).Says(t, "red ", "stop")
		h.Ask(t, p, "a", obj{"stop": []string{"ed"}}).Says(t, "r", "stop")
		h.Ask(t, p, "a", obj{"max_tokens": 0}).Says(t, "", "length")
		if r := h.Ask(t, p, "a", obj{"stop": []string{}, "max_tokens": 9}); p == predictRoute {
			r.Says(t, "red fox runs", "stop")
		} else { // over gRPC an empty list is an absent one, and OpenAI's clients send one unasked
			r.Says(t, "red ", "stop")
		}
	})
	testutil.Equal(t, h.Ask(t, completionsRoute, "a", nil).OutputTokens, 6, "tokens of best_of samples")
	testutil.Equal(t, len(h.Ask(t, chatRoute, "a", obj{"n": 3}).OK(t).Choices), 3, "choices above best_of")
	testutil.Equal(t, h.predictOne(t, obj{"text": "abcdefg"}, nil)["model_input"], any("defg"), "cut")
	testutil.Equal(t, h.predictOne(t, talk("m"), nil)["input_tokens"], any(1.0), "empty templates")
}

func TestDoubtfulDefaultsGetAWarning(t *testing.T) {
	sized := func(input, bestOf int64) submission.Submission {
		return submission.Submission{GenerationParams: params.Generation{MaxInputTokens: &input, BestOf: &bestOf, MaxOutputTokens: new(int64(20))}}
	}
	for want, s := range map[string]submission.Submission{
		"":                   sized(40, 5),
		"exceed the context": sized(math.MaxInt64, 1),
		"can never fit":      sized(40, 7),
	} {
		log := serveSubmission(t, fixture.Tiny(t, "llama"), engine.Options{KVPages: 22, PageSize: 8}, s).log.String()
		if strings.Contains(log, "WARN") != (want != "") || !strings.Contains(log, want) {
			t.Errorf("want %q in the log:\n%s", want, log)
		}
	}
}

// playTurns sends conversations that have a persona of 200 tokens and 100 more a turn, as a client
// that keeps its last 50 messages. It gives the cached and all tokens of each request after a
// conversation's first cut.
func playTurns(t *testing.T, conversations, turns int, step *int64) (cached, all []int) {
	dir := fixture.Scripted(t, fixture.Script{Pieces: []string{"hi"}, Context: 2048})
	h := serveSubmission(t, dir, engine.Options{PageSize: 32}, submission.Submission{
		GenerationParams: params.Generation{MaxInputTokens: new(int64(1400)), BestOf: new(int64(7))},
		Formatter:        submission.Formatter{TruncationStep: step},
	})
	random := rand.New(rand.NewPCG(1, 2))
	words := func(bytes int) string { // a byte is a token
		var text strings.Builder
		for text.Len() < bytes {
			fmt.Fprintf(&text, "%x ", random.IntN(1<<16))
		}
		return text.String()[:bytes]
	}
	for range conversations {
		persona, full := words(200), false
		var history []string
		for range turns {
			asked := 10 + random.IntN(40)
			history = append(history, words(asked))
			instance := talk(persona, history...)
			instance["chat_history"] = instance["chat_history"].([]obj)[max(len(history)-50, 0):]
			got := h.predictOne(t, instance, nil)
			if full {
				cached, all = append(cached, int(got["cached_tokens"].(float64))), append(all, int(got["input_tokens"].(float64)))
			}
			full = got["truncated_tokens"].(float64) > 0
			history = append(history, words(90-asked)) // the templates add 10
		}
	}
	return cached, all
}

func TestTurnsFindTheirPrefixCached(t *testing.T) {
	sum := func(counts []int) (total float64) {
		for _, count := range counts {
			total += float64(count)
		}
		return total
	}
	cached, all := playTurns(t, 12, 40, nil)
	share := sum(cached) / sum(all)
	t.Logf("%.1f%% of the tokens of %d requests were cached", 100*share, len(all))
	if !(share >= 0.6) || slices.Max(all) > 1400 {
		t.Errorf("want 60%% cached, and no request above 1400 tokens; the longest has %d", slices.Max(all))
	}

	// With BOS and its template, the persona fills six pages.
	if cached, _ = playTurns(t, 2, 20, new(int64(0))); slices.Min(cached) != 192 || slices.Max(cached) > 224 {
		t.Errorf("with a step of 0, %v tokens were cached; want only the persona's", cached)
	}
}
