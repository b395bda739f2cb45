package server

import (
	"fmt"
	"math"
	"net/http"
	"slices"
	"strings"
	"testing"

	"google.golang.org/grpc/codes"

	"github.com/penstock-llm/penstock/internal/engine"
	"github.com/penstock-llm/penstock/internal/submission"
	"github.com/penstock-llm/penstock/internal/testing/fixture"
	"github.com/penstock-llm/penstock/internal/testing/testutil"
	penstockv1 "github.com/penstock-llm/penstock/proto/penstock/v1"
)

func classifier(t *testing.T, name string) *harness {
	t.Helper()
	return listen(t).load(t, fixture.Classifier(t, name).Dir, engine.Options{})
}

// terseTurns leaves room in a tiny context, and opens the bot's turns with a special token.
func terseTurns() submission.Formatter {
	empty := new(submission.Template)
	return submission.Formatter{MemoryTemplate: empty, PromptTemplate: empty, BotTemplate: new(submission.Template("</s>{message}\n"))}
}

// rewarded serves a generator and a reward model whose tokenizers differ.
func rewarded(t *testing.T, maxInputTokens int) *harness {
	t.Helper()
	reward := engine.RewardOptions{Dir: fixture.Classifier(t, "llama2-2").Dir, MaxInputTokens: maxInputTokens}
	return serveRanked(t, fixture.Tiny(t, "llama"), engine.Options{Rewards: []engine.RewardOptions{reward}, NoPrefixCache: true}, ranking{format: terseTurns()})
}

func (h *harness) rewardMetric(t *testing.T, name string) float64 {
	t.Helper()
	return h.metric(t, "penstock_"+name+`{device="cpu",role="reward"}`)
}

var bestOfFive = obj{"best_of": 5, "seed": 2, "max_output_tokens": 3, "ignore_eos": true, "details": true}

func TestAClassifierAlone(t *testing.T) {
	c := fixture.Classifier(t, "llama-2")
	h := classifier(t, "llama-2")
	var list []obj
	for _, input := range c.Inputs {
		list = append(list, obj{"input_ids": input})
	}
	// A load generator sends what it would send a generator.
	for i, got := range h.predict(t, obj{"instances": list, "parameters": obj{"max_output_tokens": 1, "best_of": 1}}) {
		logits := got["logits"].([]any)
		low, high := logits[0].(float64), logits[1].(float64)
		if len(got) != 4 || got["input_tokens"] != float64(len(c.Inputs[i])) || !(math.Abs(got["score"].(float64)-1/(1+math.Exp(low-high))) <= 1e-9) ||
			!(math.Abs(low-float64(c.Logits[i][0])) <= 0.04) || !(math.Abs(high-float64(c.Logits[i][1])) <= 0.04) {
			t.Errorf("input %d: got %v, want the logits %v", i, got, c.Logits[i])
		}
	}
	testutil.Equal(t, h.rewardMetric(t, "kv_pages_used"), 0, "pages held")

	both := parse[predictReply[any]](t, h.Post(predictPath, obj{"instances": []any{"", obj{"text": ""}}})).Predictions
	testutil.Equal(t, both[0], both[1].(obj)["score"], "a number for a string")
	stream := testutil.Must(penstockv1.NewInferenceClient(h.Conn).Generate(t.Context(), &penstockv1.PredictRequest{Instances: []*penstockv1.Instance{{Text: new("")}}}))
	testutil.Equal(t, any(testutil.Must(stream.Recv()).GetPrediction().GetScore()), both[0], "over gRPC")

	long := obj{"text": strings.Repeat("zq", 100)}
	predictRoute.Read(h.Post(predictPath, obj{"instances": []obj{long}})).Fails(t, "CONTEXT_TOO_LONG", http.StatusBadRequest, codes.InvalidArgument, "64")
	testutil.Equal(t, h.predictOne(t, long, obj{"max_input_tokens": 64})["input_tokens"], any(64.0), "cut")
	for _, p := range openAIProtocols {
		h.Ask(t, p, "a", nil).Invalid(t, "sequence classifier")
	}
}

func TestBadScoringRequests(t *testing.T) {
	h := classifier(t, "gpt2-1")
	candidates := func(n int) obj { return obj{"text": "a", "candidates": make([]string, n)} }
	for want, request := range map[string]obj{
		"instances[1] must have at least one token": {"instances": []string{"a", ""}},
		"not to input_ids":                          {"instances": []obj{{"input_ids": []int{1}, "candidates": []string{"a"}}}},
		"candidates has more than the limit of 128": {"instances": []obj{candidates(129)}},
		"more than 1024 candidates in all":          {"instances": slices.Repeat([]obj{candidates(128)}, 9)},
		"bot_template has the unknown placeholder":  {"instances": []string{"a"}, "reward_formatter": obj{"bot_template": "{text}"}},
	} {
		predictRoute.Read(h.Post(predictPath, request)).Invalid(t, want)
	}
}

func TestBestOfPicksTheHighestReward(t *testing.T) {
	h := rewarded(t, 0)
	alone := serveSubmission(t, fixture.Classifier(t, "llama2-2").Dir, engine.Options{}, submission.Submission{RewardFormatter: terseTurns()})
	const asked = "Is the water in the pipe cold?"
	got := h.predictOne(t, talk(nil, asked), bestOfFive)
	best, inputs := math.Inf(1), [][]int64{}
	for i, c := range got["candidates"].([]any) {
		candidate := c.(obj)
		finished := talk(nil, asked, candidate["text"].(string))
		want := alone.predictOne(t, finished, obj{"details": true})
		testutil.Equal(t, []any{candidate["reward"], candidate["reward_input"]}, []any{want["score"], want["model_input"]}, "candidate")
		if i == 0 {
			testutil.Equal(t, []any{got["text"], got["reward"]}, []any{candidate["text"], candidate["reward"]}, "winner")
		}
		if candidate["reward"].(float64) > best {
			t.Errorf("the candidates are out of order: %v", got)
		}
		best, inputs = candidate["reward"].(float64), append(inputs, alone.tokenize(t, finished))
	}

	shared := len(alone.tokenize(t, talk(nil, asked))) + 1 // and the token that opens the bot's turn
	testutil.Equal(t, any(h.engineMetric(t, "prefill_tokens_total")), got["input_tokens"], "the generator's prefill")
	testutil.Equal(t, h.rewardMetric(t, "prefill_tokens_total"), float64(len(slices.Concat(inputs...))-4*shared), "one context and the candidates")
	testutil.Equal(t, []float64{h.rewardMetric(t, "request_time_seconds_count"), h.rewardMetric(t, "tokens_per_step_count")}, []float64{1, 2}, "groups and steps")
	if page := string(h.Get("/metrics").Body); !strings.Contains(page, `model="judge"`) || !strings.Contains(h.log.String(), "scoring_ms") {
		t.Errorf("the reward model is missing from the metrics or the log:\n%s\n%s", page, h.log.String())
	}
}

func TestEveryProtocolAsksTheRewardModel(t *testing.T) {
	h := rewarded(t, 0)
	alone := serveSubmission(t, fixture.Classifier(t, "llama2-2").Dir, engine.Options{}, submission.Submission{RewardFormatter: terseTurns()})
	sampling := obj{"seed": 5, "max_tokens": 3, "ignore_eos": true}
	h.each(t, allProtocols, func(t *testing.T, p protocol) {
		plain, instance := completionsRoute, func(text string) obj { return obj{"text": "The river" + text} }
		if p.Chat {
			plain, instance = chatRoute, func(text string) obj {
				return with(talk(nil, "The river", strings.TrimSpace(text)), obj{"user_name": "User"})
			}
		}
		ranked := h.Ask(t, plain, "The river", with(sampling, obj{"n": 6})).OK(t).Texts()
		score := func(text string) float64 { return alone.predictOne(t, instance(text), nil)["score"].(float64) }
		slices.SortFunc(ranked, func(a, b string) int { return int(math.Copysign(1, score(b)-score(a))) })

		parameters, n := with(sampling, obj{"best_of": 6}), 1
		if p.OpenAI {
			parameters["n"], n = 3, 3
		}
		got := h.Ask(t, p, "The river", parameters).OK(t)
		testutil.Equal(t, fmt.Sprint(got.Texts(), len(got.Choices[0].Chunks)), fmt.Sprint(ranked[:n], 1), "the best")
	})
}

func TestIdenticalCandidatesAreScoredOnce(t *testing.T) {
	h := rewarded(t, 0)
	got := h.predictOne(t, obj{"text": "The water runs down"}, with(bestOfFive, obj{"min_p": 0.999999, "max_output_tokens": 1}))
	one := classifier(t, "llama2-2").predictOne(t, obj{"text": "The water runs down" + got["text"].(string)}, nil)["input_tokens"].(float64)
	testutil.Equal(t, []float64{float64(len(got["candidates"].([]any))), h.rewardMetric(t, "prefill_tokens_total")}, []float64{5, one}, "candidates, and tokens computed")
}
