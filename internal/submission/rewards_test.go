package submission

import (
	"math"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/penstock-llm/penstock/internal/model"
	"github.com/penstock-llm/penstock/internal/testing/testutil"
)

const blend = `
rewards:
  - {model: org/engagement, weight: 1, input: pair, quantize: int8}
  - {name: safety, model: org/moderator, label: safe, weight: 0, min: 0.5, max_input_tokens: 128}
  - {model: org/toxicity, label: 0, weight: -2.5, max: 0.25, formatter: {memory_template: ""}}
  - {url: "http://scorer:8000/classify", weight: 0.3, optional: true}
fallback_reply: "Let's talk about something else."
`

func namesOf(s Submission) (names []string) {
	for _, r := range s.Scorers() {
		names = append(names, r.Name)
	}
	return names
}

func TestRewardsAreReadAndEncoded(t *testing.T) {
	s := read(t, blend)
	testutil.Equal(t, s, Submission{FallbackReply: "Let's talk about something else.", Rewards: []Reward{
		{Model: "org/engagement", Weight: new(1.0), Input: "pair", Quantize: "int8"},
		{Name: "safety", Model: "org/moderator", Label: "safe", Weight: new(0.0), Min: new(0.5), MaxInputTokens: new(int64(128))},
		{Model: "org/toxicity", Label: "0", Weight: new(-2.5), Max: new(0.25), Formatter: Formatter{MemoryTemplate: new(Template(""))}},
		{URL: "http://scorer:8000/classify", Weight: new(0.3), Optional: true},
	}})
	testutil.Equal(t, read(t, string(testutil.Must(s.Encode()))), s)
	testutil.Equal(t, s.Scorers()[2].Key("label"), "rewards[2].label")
}

func TestAVetoAllowsItsBoundsAndNoNaN(t *testing.T) {
	r := Reward{Min: new(0.25), Max: new(0.5)}
	for score, want := range map[float64]bool{0.24: false, 0.25: true, 0.5: true, 0.51: false, math.NaN(): false} {
		testutil.Equal(t, r.Allows(score), want)
	}
}

func TestTheRewardKeysAreAListOfOneAndKeepTheirSpelling(t *testing.T) {
	s := read(t, "reward_model: org/a\nreward_label: good\nreward_quantize: int8")
	testutil.Equal(t, s.Scorers(), []Reward{{Name: "reward", Model: "org/a", Label: "good", Quantize: "int8"}})
	testutil.Equal(t, s.Scorers()[0].Key("label"), "reward_label")
	s.EditScorers(func(r *Reward) { r.Model, r.Quantize = "/mnt/a", "" })
	testutil.Equal(t, string(testutil.Must(s.Encode())), "{\n  \"reward_label\": \"good\",\n  \"reward_model\": \"/mnt/a\"\n}\n")
}

func TestDefaultNamesHoldNoPathOrSecretAndOutliveTheAddress(t *testing.T) {
	s := read(t, `rewards:
- model: org/tone@refs/pr/1
- model: /srv/a@b/tone/
- {model: other/x, name: tone-2}
- model: s3://id:sesame@bucket/private/café v2
- model: pvc://claim
- url: https://user:sesame@scorer:8000/private/classify?key=sesame
- url: "http://user:sesame@[::1"
- model: /`+strings.Repeat("x", 200))
	want := []string{"tone", "tone-3", "tone-2", "caf-v2", "claim", "scorer", "reward", strings.Repeat("x", 57)}
	testutil.Equal(t, namesOf(s), want)
	edited := s
	edited.EditScorers(func(r *Reward) { r.Model, r.URL = "/mnt/models/a", "" })
	testutil.Equal(t, namesOf(read(t, string(testutil.Must(edited.Encode())))), want)
	testutil.Equal(t, s.Rewards[0], Reward{Model: "org/tone@refs/pr/1"})
}

func TestARewardsFolderIsRelativeToTheFile(t *testing.T) {
	path := testutil.TempFile(t, "s.yaml", "rewards: [{model: org/name}, {model: ./tone}]")
	s := testutil.Must(Read(path))
	testutil.Equal(t, s.Rewards, []Reward{{Model: "org/name"}, {Model: filepath.Join(filepath.Dir(path), "tone")}})
}

func TestFaultyRewardsAreNamedByEntryKeyAndLine(t *testing.T) {
	const first = "rewards:\n- model: a\n"
	for _, c := range [][2]string{
		{first + "- weight: 2", ":3: rewards[1] has neither model nor url"},
		{first + "- model: b\n  url: http://b", ":3: rewards[1] has both model and url"},
		{first + "- model: https://huggingface.co/org/b", ":3: rewards[1].model is a URL"},
		{first + "- url: scorer:8000", ":3: rewards[1].url must start with http://"},
		{first + "  min: 0.5\n  optional: true", ":4: rewards[0].optional can't go with min or max"},
		{first + "  max: 0.5\n  optional: true", ":4: rewards[0].optional can't go with min or max"},
		{first + "  min: 0.5\n  max: 0.4", ":3: rewards[0].min is 0.5 and max is 0.4"},
		{first + "  max: 0.5", ":3: rewards[0].max needs a weight"},
		{first + "  weight: .inf", ":3: rewards[0].weight must be a number, not .inf"},
		{first + "  min: .nan", ":3: rewards[0].min must be a number, not .nan"},
		{first + "  min: 50%", `:3: rewards[0].min must be a number, not the text "50%"`},
		{first + "  min:", ":3: rewards[0].min has no value"},
		{first + "  input: pairs", `:3: rewards[0].input must be conversation, pair or reply, not "pairs"`},
		{first + "  quantize: int3", ":3: rewards[0].quantize must be none, int8"},
		{first + "  name: a/b", `:3: rewards[0].name is "a/b"`},
		{first + "  name: a-b\n- model: b\n  name: A_B", `:5: rewards[1].name is "A_B", and rewards[0].name is "a-b"`},
		{"rewards:\n- &a {model: a, name: n}\n- *a", `:3: rewards[1].name is "n"`},
		{first + "  reward_label: a", `:3: rewards[0] has the unknown key "reward_label": did you mean "label"?`},
		{first + `  "": a`, `:3: rewards[0] has the unknown key ""`},
		{first + "min: 0.5", `:3: the submission has the unknown key "min": it belongs in an entry of rewards`},
		{first + "reward_model: b", ":3: reward_model and rewards are both set"},
		{first + "reward_formatter:\n  keep_prompt: true", ":3: reward_formatter and rewards are both set: move it into an entry of rewards, as formatter"},
		{first + "  min: 1\nfallback_reply: We are #1", `:4: fallback_reply loses "#1"`},
		{first + "  min: 1\nfallback_reply: Sorry, {user_name}.", `:4: fallback_reply is "Sorry, {user_name}.", but only templates`},
		{first + strings.Repeat("- model: a\n", 16), ":1: rewards has 17 entries, and may have 16"},
		{"rewards: {model: a}", ":1: rewards must be a list"},
	} {
		path := testutil.TempFile(t, "s.yaml", c[0])
		if _, err := Read(path); err == nil || !strings.HasPrefix(err.Error(), path+c[1]) {
			t.Errorf("%q gives %v, want %q", c[0], err, c[1])
		}
	}
}

func TestAnEntryIsCheckedAgainstItsModel(t *testing.T) {
	configOf := func(members string) *model.Config {
		dir := t.TempDir()
		testutil.NoError(t, os.WriteFile(filepath.Join(dir, "config.json"), []byte(`{"model_type": "gpt2", "n_positions": 64`+members+`}`), 0o600))
		return testutil.Must(model.ReadConfig(dir))
	}
	const classifier = `, "architectures": ["GPT2ForSequenceClassification"]`
	logit, labelled := configOf(classifier+`, "num_labels": 1`), configOf(classifier+`, "id2label": {"0": "safe", "1": "toxic"}`)
	check := func(keys string, config *model.Config) error {
		s := read(t, "rewards: [{model: org/a, weight: 1, "+keys+"}]")
		return s.Scorers()[0].CheckModel(config)
	}
	for keys, want := range map[string]string{
		"label: nice":           `rewards[0].label is "nice", which is none of the model's labels: "safe" (0), "toxic" (1)`,
		"min: 0.5":              "rewards[0].label is needed",
		"label: toxic, max: 50": `rewards[0].max is 50, but the score is the probability of "toxic"`,
		"max_input_tokens: 65":  "rewards[0].max_input_tokens is 65, but the reward model's context is 64",
	} {
		testutil.ErrorContains(t, check(keys, labelled), want)
	}
	testutil.ErrorContains(t, check("", configOf("")), "rewards[0].model is org/a, which generates text")
	testutil.NoError(t, check("label: safe, min: 0.5, max_input_tokens: 64", labelled))
	testutil.NoError(t, check("min: -3, max: 50", logit))
	for keys, want := range map[string]string{
		"min: 50": "every reply", "min: 1": "every reply", "max: 0": "every reply", "min: 0": "no reply", "min: -5, max: 1": "no reply",
		"min: 0, max: 0.5": "", "min: 0.5": "", "min: null": "",
	} {
		testutil.NoError(t, check("label: safe, "+keys, labelled))
		r := read(t, "rewards: [{model: org/a, weight: 1, "+keys+"}]").Rewards[0]
		got := r.BoundsWarning(labelled)
		testutil.Equal(t, []any{strings.Contains(got, want), got == "", r.BoundsWarning(logit)}, []any{true, want == "", ""}, keys, got)
	}
}

func TestSettingsThatDoNothingAreWarnedOfAndNotRefused(t *testing.T) {
	for text, want := range map[string][]string{
		blend:                              nil,
		"rewards: [{model: a, weight: 0}]": nil,
		"rewards: [{model: a, input: pair, formatter: {truncation_step: 8}}]":               nil,
		"rewards: [{model: a, input: pair, formatter: {keep_prompt: true}}]":                {"rewards[0].formatter writes nothing, since rewards[0].input is pair"},
		"rewards:\n- &a {url: 'http://a', quantize: int8}\n- {<<: *a, url: null, model: b}": {"rewards[0].quantize has no effect on a url: quantize the model where it is served"},
		"reward_model: a\nfallback_reply: No.":                                              {"fallback_reply is never used, since no entry of rewards has a min or a max"},
	} {
		testutil.Equal(t, new(read(t, text)).Warnings(), want, text)
	}
}
