//go:build cuda

package engine

import (
	"testing"

	"github.com/penstock-llm/penstock/internal/testing/fixture"
	"github.com/penstock-llm/penstock/kernels"
)

// The models' steps interleave on one stream, and the encoders' are taller than the generator's.
func TestCUDAEncodersScoreBesideAGenerator(t *testing.T) {
	encoders := []fixture.Classified{fixture.Classifier(t, "bert-3"), fixture.Classifier(t, "modernbert-1")}
	s, o := onGPU(t, fixture.Tiny(t, "llama"), kernels.AsStored), small(Options{MaxBatchTokens: 48, DecodeBatch: 8, WarmUp: true})
	for _, c := range encoders {
		o.Rewards = append(o.Rewards, RewardOptions{Dir: c.Dir})
	}
	e, requests := open(t, s.backend, s.dir, o), []Request{sampled(ids(1, 50), 3, 12), sampled(ids(2, 9), 2, 20)}

	scoring := make([]*Reply, len(encoders))
	for i, c := range encoders {
		scoring[i] = submit(t.Context(), t, e.Rewards()[i], Request{Inputs: c.Inputs, Seconds: c.Seconds})[0]
	}
	s.wantAsAlone("beside encoders", requests, generate(t, e, requests...), reordered)
	for i, c := range encoders {
		events := scoring[i].Next()
		if len(events[0].Logits) != len(c.Logits) {
			t.Fatalf("got %+v", events[len(events)-1].Summary)
		}
		for j, want := range c.Logits {
			if got := events[0].Logits[j]; !(farthest(got, want) <= gpuTolerance) {
				t.Errorf("encoder %d, input %d: got %v, want %v", i, j, got, want)
			}
		}
	}
}
