package server

import (
	"strings"
	"testing"

	"github.com/penstock-llm/penstock/internal/frontend"
	"github.com/penstock-llm/penstock/internal/testing/testutil"
)

func TestCallsAreTimedByRoute(t *testing.T) {
	h := listen(t).blended(t, harmfulModel(t), frontend.Part{Name: "reward", Scorer: always(-3)})
	h.Ask(t, chatStream, "go", nil).OK(t)
	h.Ask(t, chatRoute, "go", obj{"best_of": 5, "n": 2}).OK(t)
	h.sendMany(t.Context(), predictRPC, 3, bestOfThree).OK(t)
	h.Post("/no/such/route", obj{})
	testutil.WaitFor(t, "the calls to end", func() bool { return h.metric(t, `penstock_requests_total{code="OK"}`) == 3 })
	for series, want := range map[string]float64{
		`call_seconds_count{route="chat"}`: 2, `call_seconds_count{route="/penstock.v1.Inference/Predict"}`: 1, `call_seconds_count{route="unknown"}`: 1,
		`scoring_seconds_count`: 2, `reward_count{variant=""}`: 5, `reward_sum{variant=""}`: -15,
		`reward_bucket{variant="",le="-4"}`: 0, `reward_bucket{variant="",le="-3"}`: 5,
	} {
		testutil.Equal(t, h.metric(t, "penstock_"+series), want, series)
	}
	if ranking := h.metric(t, "penstock_scoring_seconds_sum"); !(ranking > 0) {
		t.Errorf("ranking took %v s", ranking)
	}
	testutil.Equal(t, strings.Count(string(h.Get("/metrics").Body), "penstock_call_seconds_count"), 3, "routes")
}

func TestAFallbackHasNoReward(t *testing.T) {
	h := listen(t).blended(t, harmfulModel(t), frontend.Part{Name: "reward", Scorer: always(2)}, safety(always(0)))
	testutil.Equal(t, h.Ask(t, chatRoute, "go", bestOfThree).OK(t).Choices[0].Text(), fallback)
	testutil.Equal(t, h.metric(t, `penstock_reward_count{variant=""}`), 0)
}

func TestRewardsAreCountedByVariant(t *testing.T) {
	h := openFile(t, "rewards: [{name: taste, model: LOGIT, input: reply}]"+lengths)
	reply := parse[obj](t, h.Post("/v1/completions", obj{"prompt": "go", "best_of": 2, "variant": "brief", "details": true}))
	testutil.Equal[any](t, h.metric(t, `penstock_reward_sum{variant="brief"}`), reply["choices"].([]any)[0].(obj)["reward"])
	testutil.Equal(t, h.metric(t, `penstock_reward_count{variant="control"}`), 0)
}
