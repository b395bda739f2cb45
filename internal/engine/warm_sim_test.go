//go:build cuda && sim

package engine

import (
	"slices"
	"testing"

	"github.com/penstock-llm/penstock/internal/testing/fixture"
	"github.com/penstock-llm/penstock/kernels"
	"github.com/penstock-llm/penstock/kernels/cuda"
)

func TestCUDAWarmUpCapturesWhatAChatNeeds(t *testing.T) {
	decodes := 0
	gpu := onGPU(t, "", kernels.AsStored).backend
	watched := &rig{Backend: gpu, overlap: true, onForward: func(b *kernels.Batch) error {
		if len(b.Tokens) == len(b.Outputs) {
			decodes++
		}
		return nil
	}}
	// Tune reserves the matmuls' scratch memory. Without it, a long prefill would move that, and so outdate the graphs.
	backend := struct {
		*rig
		kernels.Tuner
	}{watched, gpu.(kernels.Tuner)}
	dir := fixture.Tiny(t, "llama")
	e := open(t, backend, dir, small(Options{WarmUp: true, Rewards: []RewardOptions{tinyReward(t)}}))
	cuda.TakeSimStats(0)
	decodes = 0

	// They end one by one, so steps have from 105 rows to 7. Penalties make the widest outgrow a cold runner's memory.
	var requests []Request
	for i := range int64(15) {
		r := sampled(countTo(48, 48), 7, 2+i)
		r.Temperature, r.TopK, r.MinP, r.RepetitionPenalty = new(0.9), new(int64(80)), new(0.05), new(1.1)
		requests = append(requests, r)
	}
	requests[0].N, requests[0].BestOf = 0, new(int64(requests[0].N))
	generate(t, e, requests...)
	// A step has a graph for its body, and one for its head.
	if stats := cuda.TakeSimStats(0); stats.Captures != 0 || stats.GraphLaunches != 2*decodes || decodes < len(requests) {
		t.Errorf("%d decode steps took %d captures and %d graph launches", decodes, stats.Captures, stats.GraphLaunches)
	}

	oneByOne := slices.Collect(slices.Chunk(mixed()[:2], 1))
	want, _ := onGPU(t, dir, kernels.AsStored).run(small(Options{}), true, oneByOne...)
	wantSame(t, "warm", append(generate(t, e, oneByOne[0]...), generate(t, e, oneByOne[1]...)...), want)
}
