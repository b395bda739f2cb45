package submission

import (
	"fmt"
	"path/filepath"
	"strings"
	"testing"

	"github.com/penstock-llm/penstock/internal/params"
	"github.com/penstock-llm/penstock/internal/testing/testutil"
)

const experiment = `
generation_params: {temperature: 0.9, top_k: 80, stopping_words: ["\n"]}
formatter: {bot_template: "<bot>\n{message}", keep_prompt: true}
rewards:
- {name: taste, model: org/taste}
- {name: safety, model: org/moderator, min: 0.5, weight: 2}
variants:
  control:
  1: {share: 2, generation_params: {temperature: 0, stopping_words: [END]}, rewards: []}
  null:
    share: 0
    formatter:
      keep_prompt: false
      response_template: |
        <bot>
    rewards: [{name: taste, model: org/other}, {model: elsewhere/safety}]
  strict: {share: 1, rewards: [{name: safety, model: org/moderator, min: 0.9}]}
`

func describe(list []Reward) (each []string) {
	for _, r := range list {
		each = append(each, fmt.Sprint(r.ID(), " ", params.Or(r.Weight, 1), " ", params.Or(r.Min, 0)))
	}
	return each
}

func TestAVariantLiesOverItsSubmission(t *testing.T) {
	s := read(t, experiment)
	testutil.Equal(t, s.VariantNames(), []string{"1", "control", "null", "strict"})
	testutil.Equal(t, []float64{s.ShareOf("1"), s.ShareOf("control"), s.ShareOf("null")}, []float64{0.5, 0.25, 0})
	testutil.Equal(t, s.As("1").GenerationParams, params.Generation{Temperature: new(0.0), TopK: new(int64(80)), StoppingWords: []string{"\n", "END"}})
	testutil.Equal(t, s.As("null").Formatter, Formatter{BotTemplate: s.Formatter.BotTemplate, KeepPrompt: new(false), ResponseTemplate: new(Template("<bot>\n"))})
	for name, want := range map[string][]string{
		"control": {"taste 1 0", "safety 2 0.5"},
		"1":       {"safety 0 0.5"},
		"null":    {"null/taste 1 0", "null/safety-2 1 0", "safety 0 0.5"},
		"strict":  {"strict/safety 1 0.9"},
	} {
		testutil.Equal(t, describe(new(s.As(name)).Scorers()), want, name)
	}
	testutil.Equal(t, s.Warnings(), []string{"variants.control has no share, which counts as 1, and so gets 25% of the users"})
}

func TestAVetoStaysUnlessItIsRepeatedInFull(t *testing.T) {
	for entry, want := range map[string]int{
		"min: 0.2, max: 0.8": 1, "min: 0.3, max: 0.7": 1,
		"min: 0.1, max: 0.8": 2, "min: 0.2": 2, "weight: 1": 2, "min: 0.2, max: 0.8, label: 0": 2, "min: 0.2, max: 0.8, input: reply": 2,
	} {
		s := read(t, "rewards: [{model: org/m, min: 0.2, max: 0.8}]\nvariants: {a: {rewards: [{model: org/m, "+entry+"}]}}")
		testutil.Equal(t, len(s.As("a").Rewards), want, entry)
	}
}

func TestVariantsScorersAreEditedAndEncoded(t *testing.T) {
	s := read(t, experiment)
	edited := s
	edited.EditScorers(func(r *Reward) { r.Model = "/mnt/" + r.Model })
	testutil.Equal(t, s, read(t, experiment), "the original")
	again := read(t, string(testutil.Must(edited.Encode())))
	testutil.Equal(t, again, edited)
	testutil.Equal(t, describe(again.Scorers()), describe(s.Scorers()))
	testutil.Equal(t, []any{again.Variants["null"].Rewards[1].Model, again.Variants["1"].Rewards}, []any{"/mnt/elsewhere/safety", []Reward{}})

	s = read(t, "reward_model: org/unused\nvariants: {a: {rewards: [model: ./near]}}")
	testutil.Equal(t, describe(s.UsedScorers()), []string{"a/near 1 0"})
	testutil.Equal(t, filepath.IsAbs(s.UsedScorers()[0].Model), true, "a folder's path is absolute")
	testutil.Contains(t, strings.Join(s.Warnings(), ""), `"reward" is never used`)
}

func TestBadVariantsAreExplained(t *testing.T) {
	for text, want := range map[string]string{
		"a: {share: -1}":                         "variants.a.share must be at least 0",
		"a: {share: 10%}":                        "variants.a.share must be a number",
		"a: {share: }":                           "variants.a.share has no value",
		"a: {share: 0}\n  b: {share: 0}":         "every variant has a share of 0",
		"a: {share: 1e308}\n  b: {share: 1e308}": "too large",
		"a: {weight: 1}":                         `did you mean "share"?`,
		"a: 50":                                  "variants.a must be keys and values",
		"a:\n  a:":                               `"a" already defined`,
		"- a":                                    "variants must be keys and values",
		"a/b:":                                   `the name "a/b"`,
		"a@b:":                                   `the name "a@b"`,
		`"":`:                                    `the name ""`,
		`"a\n":`:                                 `the name "a\n"`,
		"a: {adapter: org/lora}":                 "variants.a.adapter is not supported",
		"a: {model: org/other}":                  "variants can't differ in it",
		"a: {reward_model: org/other}":           "under rewards",
		"a: {temperature: 1}":                    "it belongs under generation_params",
		"a: {generation_params: {top_p: 2}}":     "variants.a.generation_params.top_p must be",
		"a: {formatter: {bot_template: x}}":      "variants.a.formatter.bot_template",
		"a: {rewards: [{name: x}]}":              "variants.a.rewards[0] has neither model nor url",
		"a: {rewards: [{name: Safety, model: o/m}]}": "variants.a.rewards[0] has the name of rewards[0] (safety), whose veto holds",

		"a: {generation_params: {min_output_tokens: 9}}":   "above the output limit of 8",
		`a: {generation_params: {stopping_words: ['\n']}}`: "has a backslash",
	} {
		_, err := Parse([]byte("generation_params: {max_output_tokens: 8}\nrewards: [{name: safety, model: o/m, min: 0.5}]\nvariants:\n  " + text))
		testutil.ErrorContains(t, err, want)
	}
}
