//go:build cuda && sim

package cuda

import (
	"math"
	"math/rand/v2"
	"testing"

	"github.com/penstock-llm/penstock/internal/testing/testutil"
	"github.com/penstock-llm/penstock/kernels"
	"github.com/penstock-llm/penstock/kernels/cuda/internal/ptxsim/libcuda"
	"github.com/penstock-llm/penstock/kernels/ref"
)

func TestSamplingMakesFewPasses(t *testing.T) {
	const vocabulary, count = 32 << 10, 2
	random, spread := rand.New(rand.NewPCG(1, 2)), make([]float32, vocabulary)
	for i := range spread {
		spread[i] = float32(math.Round(random.NormFloat64()*16) / 16) // which BF16 holds exactly
	}
	chat := kernels.Sampling{RepetitionPenalty: 1, Temperature: 0.9, TopK: 80, TopP: 1, MinP: 0.05}
	for name, c := range map[string]struct {
		sampling kernels.Sampling
		logits   []float32
		passes   float64
	}{
		"greedy":          {kernels.Sampling{RepetitionPenalty: 1, TopP: 1}, spread, 1},
		"plain":           {kernels.Sampling{RepetitionPenalty: 1, Temperature: 1, TopP: 1}, spread, 2},
		"chat":            {chat, spread, 2},
		"top-k and top-p": {kernels.Sampling{RepetitionPenalty: 1, Temperature: 1, TopK: 500, TopP: 0.9}, spread, 2},
		"penalties":       {kernels.Sampling{RepetitionPenalty: 2, Temperature: 1, TopK: 80, TopP: 1}, spread, 4},
		"top-p":           {kernels.Sampling{RepetitionPenalty: 1, Temperature: 1, TopP: 0.9}, spread, 5},
		"a vast top-k":    {kernels.Sampling{RepetitionPenalty: 1, Temperature: 1, TopK: 5000, TopP: 1}, spread, 5},
		"too many ties":   {chat, make([]float32, vocabulary), 6},
	} {
		t.Run(name, func(t *testing.T) {
			var samples []kernels.Sample
			for key := range uint64(count) {
				samples = append(samples, kernels.Sample{Sampling: &c.sampling, Key: key, Prompt: []int32{3}})
			}
			sampled := func(b kernels.Backend) []kernels.SampledToken {
				table := tableOf(b, 1, vocabulary, func(_, token int) float32 { return c.logits[token] })
				logits := testutil.Must(b.NewBuffer(kernels.BufferSpec{Rows: 1, Width: vocabulary, Precise: true}))
				body, head := tableModel(logits, table)
				return testutil.Must(kernels.RunStep(plainRunner(b), plainBatch(0), body, samples, head)).Tokens
			}
			b := openUntested(t)
			libcuda.TakeStats(0)
			got, want := sampled(b), sampled(ref.New())
			for i := range want {
				if got[i].Token != want[i].Token || !(math.Abs(float64(got[i].Logprob-want[i].Logprob)) < 1e-4) {
					t.Errorf("sampled %+v, want %+v", got[i], want[i])
				}
			}
			var wide int64 // the narrow loads are of the sample's settings
			for _, traffic := range libcuda.TakeStats(0).Kernels["sample"].Global {
				wide += traffic.Loaded - traffic.LoadedNarrow
			}
			if passes := float64(wide) / (4 * vocabulary * count); passes != c.passes {
				t.Errorf("the logits were read %.2f times, want %v", passes, c.passes)
			}
		})
	}
}

func TestAttentionIsSharedOutWithinItsWindow(t *testing.T) {
	t.Cleanup(libcuda.Configure(likeH100))
	const branches, tail = 7, countedTail + 1
	for window, want := range map[int]struct{ partials, positions int }{
		200: {3 * branches, 200 - tail + branches*tail}, // two splits of the prompt, and the tail
		30:  {0, branches * 30},
	} {
		claimed := 0.0
		c := openCounted(t, 1, kernels.AsStored, Options{OnKernel: func(run KernelRun) {
			if run.Name == "attend_f16_decode_128" {
				claimed += run.Bytes
			}
		}})
		c.setWindows(window)
		a := &c.runner.attention
		cache := a.caches[0]
		attended := testutil.Must(c.NewBuffer(kernels.BufferSpec{Rows: branches, Width: cache.Heads * cache.HeadSize}))
		testutil.Must(0, c.within(func() error { return c.clear(a.queries, branches*attended.Width*2) }))
		libcuda.TakeStats(0)
		step(c.runner, withoutOutputs(chatBatch(1, branches, 1)), func(ops kernels.Ops) {
			ops.Attend(attended, kernels.Buffer{}, kernels.Attention{Scale: 1})
		})
		total := libcuda.TakeStats(0).Total()
		if partials := int(total.Global[a.partials].Stored) / (cache.Heads * (4*cache.HeadSize + 8)); partials != want.partials {
			t.Errorf("window %d: %d partial results, want %d", window, partials, want.partials)
		}
		bytes := int64(want.positions) * int64(cache.layerPageBytes) / countedPage
		if loaded := total.Global[cache.pages].Loaded; loaded != bytes || claimed != float64(bytes) {
			t.Errorf("window %d: %d bytes of the cache were read and %.0f planned, want %d", window, loaded, claimed, bytes)
		}
	}
}

// setWindows replaces the runner with one whose layers have these windows.
func (c *counted) setWindows(windows ...int) {
	spec := c.runner.Spec
	for i, window := range windows {
		spec.Layers[i].Window = window
	}
	c.openRunner(spec)
}

func withoutOutputs(batch *kernels.Batch) *kernels.Batch {
	batch.Outputs = nil
	return batch
}

func TestEachLayerIsPlannedForItsOwnWindow(t *testing.T) {
	t.Cleanup(libcuda.Configure(likeH100))
	const streams, length, window = 3, countedPrompt + countedTail + 1, 128
	c := openCounted(t, 2, kernels.AsStored, Options{})
	c.setWindows(window, 0)
	a, batch := &c.runner.attention, withoutOutputs(chatBatch(streams, 1, 1))
	for _, group := range batch.Groups {
		group.Branches[0].Tables = c.runner.Spec.SameTables(group.Branches[0].Tables[0])
	}
	cache := a.caches[0]
	attended := testutil.Must(c.NewBuffer(kernels.BufferSpec{Rows: 4, Width: cache.Heads * cache.HeadSize}))
	testutil.Must(0, c.within(func() error { return c.clear(a.queries, attended.Rows*attended.Width*2) }))
	replayed := func(layers ...int) libcuda.KernelStats {
		for range 3 {
			libcuda.TakeStats(0)
			step(c.runner, batch, func(ops kernels.Ops) {
				for _, i := range layers {
					ops.Attend(attended, kernels.Buffer{}, kernels.Attention{Layer: i, Scale: 1})
				}
			})
		}
		stats := libcuda.TakeStats(0)
		if stats.GraphLaunches != 1 || stats.EagerLaunches+stats.Captures != 0 {
			t.Errorf("%d graph launches, %d others and %d captures", stats.GraphLaunches, stats.EagerLaunches, stats.Captures)
		}
		return stats.Total()
	}
	narrow, full, both := replayed(0), replayed(1), replayed(0, 1)
	loaded := both.Global[a.caches[0].pages].Loaded + both.Global[a.caches[1].pages].Loaded
	if want := int64(streams * (window + length) * cache.layerPageBytes / countedPage); loaded != want {
		t.Errorf("%d bytes of the cache were read, want %d", loaded, want)
	}
	if got, want := both.Global[a.partials].Stored, full.Global[a.partials].Stored; got != want || want == 0 {
		t.Errorf("%d bytes of partial results, want only the full layer's %d", got, want)
	}
	if got := both.WarpInstructions - full.WarpInstructions; got > narrow.WarpInstructions {
		t.Errorf("the narrow layer took %d instructions beside a full one, and %d alone", got, narrow.WarpInstructions)
	}
}
