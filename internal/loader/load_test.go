package loader

import (
	"testing"

	"github.com/penstock-llm/penstock/internal/engine"
	"github.com/penstock-llm/penstock/internal/submission"
	"github.com/penstock-llm/penstock/internal/testing/fixture"
	"github.com/penstock-llm/penstock/internal/testing/testutil"
	"github.com/penstock-llm/penstock/kernels"
	"github.com/penstock-llm/penstock/kernels/ref"
)

// smallDevice has little memory for pages.
type smallDevice struct{ kernels.Backend }

func (b smallDevice) Device() kernels.Device {
	d := b.Backend.Device()
	d.KVBudget = 40_000
	return d
}

func TestARewardPoolThatIsTooSmallNamesTheSetting(t *testing.T) {
	m := &Model{backends: []kernels.Backend{smallDevice{ref.New()}}}
	m.Source.Dir = fixture.Tiny(t, "llama")
	err := m.start(engine.Options{PageSize: 8, Rewards: []engine.RewardOptions{{Dir: fixture.Classifier(t, "gpt2-1").Dir, MaxInputTokens: 64}}})
	testutil.ErrorContains(t, err, "fewer tokens than its longest input", "lower reward_max_input_tokens")
	testutil.NoError(t, m.Close())
}

func TestAListedModelThatDoesNotFitIsNamed(t *testing.T) {
	m := &Model{backends: []kernels.Backend{smallDevice{ref.New()}}}
	m.Source.Dir = fixture.Tiny(t, "llama")
	m.Submission.Rewards = []submission.Reward{{Name: "tone", Model: fixture.Classifier(t, "gpt2-1").Dir, MaxInputTokens: new(int64(64))}}
	testutil.NoError(t, m.fetchRewards(t.Context(), Options{}))
	err := m.start(engine.Options{PageSize: 8, Rewards: []engine.RewardOptions{m.Rewards[0].asReward()}})
	testutil.ErrorContains(t, err, "tone", "lower its max_input_tokens")
	testutil.NoError(t, m.Close())
}
