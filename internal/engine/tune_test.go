package engine

import (
	"testing"

	"github.com/penstock-llm/penstock/internal/testing/fixture"
	"github.com/penstock-llm/penstock/internal/testing/testutil"
	"github.com/penstock-llm/penstock/kernels"
	"github.com/penstock-llm/penstock/kernels/ref"
)

// notingTuner keeps each call's rows, and its number of passes.
type notingTuner struct {
	kernels.Backend
	calls [][2]int
}

func (n *notingTuner) Tune(maxRows int, forwards ...func(kernels.Ops)) error {
	n.calls = append(n.calls, [2]int{maxRows, len(forwards)})
	return nil
}

func TestAnEncoderIsTunedForItsLongestInput(t *testing.T) {
	tuner, encoder := &notingTuner{Backend: ref.New()}, RewardOptions{Name: "encoder", Dir: fixture.Classifier(t, "bert-1").Dir}
	open(t, tuner, fixture.Tiny(t, "llama"), Options{MaxBatchTokens: 48, Rewards: []RewardOptions{encoder, tinyReward(t)}})
	open(t, tuner, encoder.Dir, Options{MaxBatchTokens: 48})
	testutil.Equal(t, tuner.calls, [][2]int{{48, 4}, {128, 2}, {128, 2}}, "calls")
}
