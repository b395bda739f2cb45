package loader

import (
	"testing"

	"github.com/penstock-llm/penstock/internal/testing/fixture"
	"github.com/penstock-llm/penstock/internal/testing/testutil"
)

func TestARewardFlagLeavesAVariantsOwnList(t *testing.T) {
	m, err := loadText(t, `
model: GENERATOR
rewards: [model: ./absent]
variants: {control: , own: {rewards: [{name: safety, model: LABELLED, min: 0.5}]}}`, Options{RewardModel: fixture.Classifier(t, "gpt2-1").Dir})
	testutil.NoError(t, err)
	testutil.Equal(t, []string{m.Variants[0].Blend.Parts[0].ID(), m.Variants[1].Blend.Parts[0].ID()}, []string{"reward", "own/safety"})
}

func TestANamesKeyGoesToOneServer(t *testing.T) {
	t.Setenv("PENSTOCK_REWARD_FAR_API_KEY", "sesame")
	const file = "model: GENERATOR\nvariants:\n  a: {rewards: [{name: far, url: 'http://127.0.0.1:1'}]}\n  b: {rewards: [{name: far, url: "
	_, err := loadText(t, file+"'http://127.0.0.1:1', weight: 2}]}", Options{})
	testutil.NoError(t, err)
	_, err = loadText(t, file+"'http://127.0.0.1:2'}]}", Options{})
	testutil.ErrorContains(t, err, "PENSTOCK_REWARD_FAR_API_KEY would go to both", "different names")
}
