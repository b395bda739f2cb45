//go:build cuda && sim

package engine

import (
	"log/slog"
	"slices"
	"strings"
	"testing"

	"github.com/penstock-llm/penstock/internal/testing/fixture"
	"github.com/penstock-llm/penstock/kernels"
	"github.com/penstock-llm/penstock/kernels/cuda"
)

// Requests that are submitted together form the same batches each time, so the replies are equal to the last bit.
func TestCUDAServesWithGraphMemoryExhausted(t *testing.T) {
	serve := func(nodeBytes int64) (replies []outcome, graphLaunches, warnings int) {
		defer cuda.Simulate(cuda.SimConfig{Memory: 2 << 30, GraphNodeBytes: nodeBytes})()
		var log strings.Builder
		backend, err := cuda.New(cuda.Options{SkipSelfTest: true, Logger: slog.New(slog.NewTextHandler(&log, nil))})
		if err != nil {
			t.Fatal(err)
		}
		defer backend.Close()
		load := slices.Concat(mixed(), []Request{sampled(ids(7, 30), 7, 6), sampled(ids(8, 5), 7, 9)})
		replies, _ = setup{t, backend, fixture.Tiny(t, "llama"), kernels.AsStored}.run(small(Options{}), true, load)
		return replies, cuda.TakeSimStats(0).GraphLaunches, strings.Count(log.String(), "without CUDA graphs")
	}
	want, withRoom, warnings := serve(1)
	if warnings > 0 {
		t.Errorf("%d warnings with room for every graph", warnings)
	}
	for what, nodeBytes := range map[string]int64{"some": 32 << 20, "no": 1 << 30} {
		got, launches, warnings := serve(nodeBytes)
		wantSame(t, "room for "+what+" graphs", got, want)
		if warnings != 1 || launches >= withRoom || (launches == 0) != (what == "no") {
			t.Errorf("room for %s graphs gave %d warnings and %d of %d graph launches", what, warnings, launches, withRoom)
		}
	}
}
