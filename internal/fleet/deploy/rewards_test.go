package deploy

import (
	"fmt"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/penstock-llm/penstock/internal/submission"
	"github.com/penstock-llm/penstock/internal/testing/fixture"
	"github.com/penstock-llm/penstock/internal/testing/testutil"
)

func TestEveryRewardModelIsMountedOnceAndKeepsItsName(t *testing.T) {
	settings, service, err := render(t, shippable+`  prometheus_url: http://p
rewards:
- {url: "http://scorer/classify", optional: true}
- {model: org/toxicity, label: toxic, quantize: int8, weight: 0, max: 0.5}
- {model: org/toxicity, label: insult, quantize: int8, weight: -1}
- {name: exact, model: org/toxicity, label: threat, weight: -1}
- {model: pvc://weights/tone, quantize: fp8, input: pair}
fallback_reply: Sorry.`)
	testutil.NoError(t, err)
	served := readSubmission(t, settings.Object["data"].(fields)[settingsKey].(string))
	testutil.Equal(t, *served, submission.Submission{Name: "org/name", Model: "/mnt/models/generator", FallbackReply: "Sorry.", Rewards: []submission.Reward{
		{Name: "scorer", URL: "http://scorer/classify", Optional: true},
		{Name: "toxicity", Model: "/mnt/models/reward-toxicity", Label: "toxic", Weight: new(0.0), Max: new(0.5)},
		{Name: "toxicity-2", Model: "/mnt/models/reward-toxicity", Label: "insult", Weight: new(-1.0)},
		{Name: "exact", Model: "/mnt/models/reward-exact", Label: "threat", Weight: new(-1.0)},
		{Name: "tone", Model: "/mnt/volumes/reward-tone", Quantize: "fp8", Input: "pair"},
	}})
	pod, container := podOf(service)
	testutil.Equal(t, fmt.Sprint(pod["storageUris"]), "[map[mountPath:/mnt/models/generator uri:s3://b/p/none-UNRESOLVED] "+
		"map[mountPath:/mnt/models/reward-toxicity uri:s3://b/p/int8-UNRESOLVED] map[mountPath:/mnt/models/reward-exact uri:s3://b/p/none-UNRESOLVED]]")
	if got := fmt.Sprint(container["volumeMounts"], pod["autoScaling"]); !strings.Contains(got, "mountPath:/mnt/volumes/reward-tone") || !strings.Contains(got, `role="generator"`) {
		t.Errorf("the volume is not mounted, or the scaling counts the scorers' requests: %s", got)
	}
}

func TestAListOfServersNeedsOneModel(t *testing.T) {
	settings, service, err := render(t, shippable+"rewards: [{url: 'http://scorer', min: 0.5}]")
	testutil.NoError(t, err)
	served := readSubmission(t, settings.Object["data"].(fields)[settingsKey].(string))
	testutil.Equal(t, *served, submission.Submission{Name: "org/name", Model: "/mnt/models", Rewards: []submission.Reward{{Name: "scorer", URL: "http://scorer", Min: new(0.5)}}})
	pod, _ := podOf(service)
	testutil.Equal(t, pod["storageUris"], nil)
}

func TestEveryEntryIsCheckedBeforeShipping(t *testing.T) {
	classifier := fixture.Classifier(t, "llama2-2").Dir
	list := "\nrewards:\n- model: " + classifier + "\n- "
	for text, want := range map[string]string{
		list + "{model: " + classifier + ", label: nice}":       `rewards[1].label is "nice"`,
		list + "{model: " + classifier + ", weight: 0, max: 2}": "rewards[1].max is 2",
		list + "model: " + fixture.Tiny(t, "llama"):             "generates text",
		list + "model: ./absent":                                "rewards[1].model: ",
		list + "model: pvc://Bad":                               `rewards[1].model is "pvc://Bad"`,
		list + "model: s3://id:sesame@b/p":                      "rewards[1].model has a password",
		list + "url: https://u:sesame@judge":                    "--from-literal=PENSTOCK_REWARD_JUDGE_API_KEY=",
		list + "url: https://judge/classify?token=sesame":       "rewards[1].url has a secret",
		list + "url: http:///classify":                          "rewards[1].url is not a URL",

		"  serve_args: [--reward-url, 'http://a']" + list + "url: http://b":   "--reward-url or PENSTOCK_REWARD_URL, which can't go with rewards",
		"  env: {PENSTOCK_REWARD_LABEL: a}" + list + "url: http://b":          "PENSTOCK_REWARD_LABEL, which can't go with rewards",
		"  env: {PENSTOCK_REWARD_B_API_KEY: sesame}" + list + "url: http://b": "deploy.env[0] has a secret",
	} {
		if _, _, err := render(t, shippable+text); err == nil || !strings.Contains(err.Error(), want) || strings.Contains(err.Error(), "sesame") {
			t.Errorf("%q gave %v, want %q", text, err, want)
		}
	}
}

func TestTheWeightsSettleWhetherAHubsModelCanScore(t *testing.T) {
	for dir, scores := range map[string]bool{fixture.ValueHead(t, "llama").Dir: true, fixture.Tiny(t, "llama"): false} {
		var commit atomic.Value
		commit.Store(strings.Repeat("a", 40))
		startHub(t, dir, &commit)
		a := artifact{source: "org/name", scorers: []submission.Reward{{Model: "org/name"}}}
		testutil.NoError(t, a.identify(t.Context()))
		if err := a.write(t.Context(), t.TempDir(), nil); scores {
			testutil.NoError(t, err)
		} else {
			testutil.ErrorContains(t, err, "org/name, which generates text")
		}
	}
}
