package loader

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"

	"github.com/penstock-llm/penstock/internal/frontend"
	"github.com/penstock-llm/penstock/internal/submission"
	"github.com/penstock-llm/penstock/internal/testing/fixture"
	"github.com/penstock-llm/penstock/internal/testing/testutil"
	"github.com/penstock-llm/penstock/internal/text/formatter"
)

// loadText loads a submission in which GENERATOR, LOGIT and LABELLED stand for tiny models.
func loadText(t *testing.T, text string, o Options) (*Model, error) {
	t.Helper()
	folders := strings.NewReplacer("GENERATOR", fixture.Tiny(t, "llama"), "LOGIT", fixture.Classifier(t, "gpt2-1").Dir, "LABELLED", fixture.Classifier(t, "llama2-2").Dir)
	o.Submission, o.Device, o.Threads, o.KVPages = testutil.TempFile(t, "s.yaml", folders.Replace(text)), "cpu", 1, 8
	m, err := Load(t.Context(), o, nil)
	if err == nil {
		t.Cleanup(func() { testutil.NoError(t, m.Close()) })
	}
	return m, err
}

func scoreOf(t *testing.T, m *Model, part int) float64 {
	t.Helper()
	rewards, summary := m.Blend.Parts[part].Scorer.Score(t.Context(), frontend.ScoreRequest{
		Source: formatter.Source{Text: "Hi"}, Candidates: []string{" there"}, Generator: m.Engines[0],
	})
	testutil.NoError(t, summary.Err)
	return rewards[0].Score
}

func TestEachScorerGetsItsModelAndEachModelLoadsOnce(t *testing.T) {
	m, err := loadText(t, `
model: GENERATOR
rewards:
- {name: first, model: LABELLED, label: 0}
- {name: far, url: "http://127.0.0.1:1"}
- {name: logit, model: LOGIT}
- {name: second, model: LABELLED, label: 1, quantize: none}
- {name: short, model: LOGIT, max_input_tokens: 32}`, Options{})
	testutil.NoError(t, err)
	var names []string
	for _, part := range m.Blend.Parts {
		names = append(names, part.Name)
	}
	testutil.Equal(t, names, []string{"first", "far", "logit", "second", "short"})
	engines := m.Engines[0].Rewards()
	testutil.Equal(t, []int{len(m.Rewards), len(engines), engines[2].Info().Context}, []int{3, 3, 32})
	if sum := scoreOf(t, m, 0) + scoreOf(t, m, 3); !(0.999999 < sum && sum < 1.000001) {
		t.Errorf("the two labels' probabilities add up to %v", sum)
	}
	alone, err := loadText(t, "model: GENERATOR\nreward_model: LOGIT", Options{})
	testutil.NoError(t, err)
	testutil.Equal(t, scoreOf(t, m, 2), scoreOf(t, alone, 0))
}

func TestAScorerThatCannotWorkIsNamedAsItWasWritten(t *testing.T) {
	const listed = "model: GENERATOR\nrewards:\n- model: LOGIT\n- "
	for text, want := range map[string][]string{
		"model: GENERATOR\nreward_model: GENERATOR":                          {"reward_model (or --reward-model) is ", "generates text"},
		"model: GENERATOR\nreward_model: LOGIT\nreward_max_input_tokens: 65": {"reward_max_input_tokens is 65"},
		"model: GENERATOR\nreward_model: LABELLED\nreward_label: nice":       {`reward_label (or --reward-label) is "nice"`, `"LABEL_0" (0)`},
		"model: GENERATOR\nreward_model: ./absent":                           {"the reward model: ", "absent"},
		"model: LOGIT\nreward_model: LOGIT":                                  {"is a sequence classifier"},
		"model: LOGIT\nrewards: [url: 'http://127.0.0.1:1']":                 {"is a sequence classifier"},
		listed + "{model: GENERATOR}":                                        {"rewards[1].model is ", "generates text"},
		listed + "{model: LABELLED, label: nice}":                            {`rewards[1].label is "nice"`, `"LABEL_0" (0)`},
		listed + "{model: LABELLED, weight: 0, max: 50}":                     {"rewards[1].max is 50"},
		listed + "{model: ./absent}":                                         {"rewards[1] (absent): "},
		listed + "{url: 'http://'}":                                          {"rewards[1] (reward): ", "URL"},
	} {
		_, err := loadText(t, text, Options{})
		testutil.ErrorContains(t, err, want...)
	}
}

func TestFlagsReplaceAListButNeverAVeto(t *testing.T) {
	settle := func(o Options, veto *float64) (*submission.Submission, error) {
		s := &submission.Submission{Model: "m", Rewards: []submission.Reward{{Model: "org/a"}, {Model: "org/safety", Max: veto}}}
		_, err := Settle(o, s, 0)
		return s, err
	}
	for _, o := range []Options{{RewardModel: "org/b", RewardLabel: "good"}, {RewardURL: "http://127.0.0.1:1"}} {
		s, err := settle(o, nil)
		testutil.NoError(t, err)
		testutil.Equal(t, s.Scorers(), []submission.Reward{{Name: "reward", Model: o.RewardModel, URL: o.RewardURL, Label: submission.Literal(o.RewardLabel)}})
		testutil.Equal(t, s.Rewards, nil)
		_, err = settle(o, new(0.5))
		testutil.ErrorContains(t, err, "--reward-model or --reward-url", "drop the veto of safety")
	}
	for _, o := range []Options{{RewardLabel: "good"}, {RewardQuantize: "int8"}} {
		_, err := settle(o, nil)
		testutil.ErrorContains(t, err, "in the list's entry")
	}
}

func TestAKeyGoesOnlyToItsServer(t *testing.T) {
	keys := make(chan string, 1)
	note := http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		keys <- r.Header.Get("Authorization")
		fmt.Fprint(w, `{"predictions": [{"candidates": [{"reward": 1}]}]}`)
	})
	one, other := httptest.NewServer(note), httptest.NewServer(note)
	defer one.Close()
	defer other.Close()
	text := fmt.Sprintf("model: GENERATOR\nrewards: [{url: %q}, {url: %q, label: a}, {name: my-judge, url: %q}]", one.URL, one.URL, other.URL)
	wantKeys := func(o Options, want ...string) {
		m, err := loadText(t, text, o)
		testutil.NoError(t, err)
		for i := range want {
			scoreOf(t, m, i)
			testutil.Equal(t, <-keys, want[i])
		}
	}
	_, err := loadText(t, text, Options{RewardAPIKey: "shared"})
	testutil.ErrorContains(t, err, one.URL, other.URL, "PENSTOCK_REWARD_MY_JUDGE_API_KEY")
	t.Setenv("PENSTOCK_REWARD_MY_JUDGE_API_KEY", "own\n")
	wantKeys(Options{RewardAPIKey: "shared"}, "Bearer shared", "Bearer shared", "Bearer own")
	wantKeys(Options{}, "", "", "Bearer own")
}
