package engine

import (
	"math"
	"path/filepath"
	"strings"
	"testing"

	"github.com/penstock-llm/penstock/internal/testing/fixture"
)

func TestAnOverflowOfTheKVCacheFailsTheRequest(t *testing.T) {
	e := open(t, openCPU(t, 1), fixture.Rescaled(t, "llama", 0x1p17), Options{})
	for range 2 { // the second time from the prefix cache
		err := wantCode(t, read(t, submit(t.Context(), t, e, sampled(ids(1, 40), 2, 4))[0]).Err, CodeInternal)
		if !strings.Contains(err.Message, "overflow the F16 KV cache") {
			t.Errorf("got %q", err.Message)
		}
	}
}

// Beside a generator it keeps F16, and by itself it measures its scales.
func TestARewardModelWithHugeValuesScoresAlikeWithAnFP8Cache(t *testing.T) {
	c := fixture.Classifier(t, "llama-1")
	huge, o := fixture.Copy(t, c.Dir), Options{FP8Cache: true}
	fixture.EditTensors(t, filepath.Join(huge, "model.safetensors"), fixture.Rescale("llama", 0x1p10))
	alone, ordinary := open(t, openCPU(t, 1), huge, o), open(t, openCPU(t, 1), c.Dir, o)
	o.Rewards = []RewardOptions{tinyReward(t)}
	o.Rewards[0].Dir = huge
	beside := open(t, openCPU(t, 1), fixture.Tiny(t, "llama"), o).Rewards()[0]
	for i, input := range c.Inputs {
		score := func(e *Engine) float64 { return float64(classify(t, e, Request{Prompt: input})[0][0]) }
		if got, want := score(alone), score(ordinary); got != want {
			t.Errorf("by itself it scores %v, and the ordinary model %v", got, want)
		}
		if got, want := score(beside), float64(c.Logits[i][0]); !(math.Abs(got-want) <= hostTolerance) {
			t.Errorf("beside a generator it scores %v, and transformers %v", got, want)
		}
	}
}
