package deploy

import (
	"fmt"
	"strings"
	"testing"

	"github.com/penstock-llm/penstock/bench"
	"github.com/penstock-llm/penstock/internal/testing/fixture"
	"github.com/penstock-llm/penstock/internal/testing/testutil"
)

func TestVariantsRewardModelsAreMountedOnceEach(t *testing.T) {
	settings, service, err := render(t, shippable+`rewards: [{name: safety, model: org/safety, weight: 0, max: 0.5}]
variants:
  a: {rewards: [{name: quality, model: org/one, quantize: int8}]}
  b: {rewards: [{name: quality, model: org/two}, {name: again, model: org/one, quantize: int8}]}
  plain: {share: 2}`)
	testutil.NoError(t, err)
	var scorers []string
	for _, r := range readSubmission(t, settings.Object["data"].(fields)[settingsKey].(string)).Scorers() {
		scorers = append(scorers, fmt.Sprint(r.ID(), " ", r.Model, r.Quantize))
	}
	testutil.Equal(t, scorers, []string{
		"safety /mnt/models/reward-safety", "a/quality /mnt/models/reward-a+quality", "b/quality /mnt/models/reward-b+quality", "b/again /mnt/models/reward-a+quality",
	})
	pod, _ := podOf(service)
	testutil.Equal(t, fmt.Sprint(pod["storageUris"]), "[map[mountPath:/mnt/models/generator uri:s3://b/p/none-UNRESOLVED] "+
		"map[mountPath:/mnt/models/reward-safety uri:s3://b/p/none-UNRESOLVED] map[mountPath:/mnt/models/reward-a+quality uri:s3://b/p/int8-UNRESOLVED] "+
		"map[mountPath:/mnt/models/reward-b+quality uri:s3://b/p/none-UNRESOLVED]]")
}

func TestVariantsAreCheckedBeforeShipping(t *testing.T) {
	local := "model: " + fixture.Tiny(t, "llama") + "\ndeploy:\n  image: i\n  storage: s3://b/p\n"
	for text, want := range map[string]string{
		"variants: {a: {generation_params: {max_output_tokens: 100000}}}":                                 "variants.a.generation_params.max_output_tokens is 100000",
		"variants: {a: {rewards: [{label: nice, model: " + fixture.Classifier(t, "llama2-2").Dir + "}]}}": `variants.a.rewards[0].label is "nice"`,
		"variants: {a: {rewards: [{model: 's3://id:sesame@b/p'}]}}":                                       "variants.a.rewards[0].model has a password",
		"variants: {a: {rewards: [{url: 'https://u:sesame@judge'}]}}":                                     "--from-literal=PENSTOCK_REWARD_JUDGE_API_KEY=",
		"variants: {a: {rewards: [{url: 'http:///classify'}]}}":                                           "variants.a.rewards[0].url is not a URL",
	} {
		if _, _, err := render(t, local+text); err == nil || !strings.Contains(err.Error(), want) || strings.Contains(err.Error(), "sesame") {
			t.Errorf("%q gave %v, want %q", text, err, want)
		}
	}
}

func TestTheHeaviestVariantIsProfiled(t *testing.T) {
	s := readSubmission(t, `generation_params: {max_input_tokens: 100, max_output_tokens: 10}
variants: {a: {}, b: {generation_params: {best_of: 8}}, c: {generation_params: {max_output_tokens: 20}}}`)
	r := run{Cluster: &Cluster{Service: Service{submission: s}}}
	testutil.Equal(t, r.workload(4096, false), bench.Workload{InputTokens: 100, OutputTokens: 10, BestOf: 8})
}

func TestRollbackNamesAVariantsLostVeto(t *testing.T) {
	const veto = "rewards: [{name: safety, url: 'http://s', weight: 0, max: 0.5}]"
	const shared, inA, inB = veto, "variants: {a: {" + veto + "}, b: {}}", "variants: {a: {}, b: {" + veto + "}}"
	for _, c := range []struct{ live, target, lost string }{{inA, inA, ""}, {inA, shared, ""}, {inA, inB, "a/safety"}, {shared, inA, "safety"}} {
		now, _, nowErr := render(t, shippable+c.live)
		target, _, targetErr := render(t, shippable+c.target)
		testutil.NoError(t, nowErr, targetErr)
		if got := (release{settings: &target}).vetoWarning(&now); (got == "") != (c.lost == "") || got != "" && !strings.Contains(got, "by "+c.lost+",") {
			t.Errorf("from %s to %s: %q", c.live, c.target, got)
		}
	}
}
