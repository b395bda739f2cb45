//go:build cuda

package engine

import (
	"fmt"
	"math"
	"path/filepath"
	"slices"
	"sync"
	"testing"

	"github.com/penstock-llm/penstock/internal/testing/fixture"
	"github.com/penstock-llm/penstock/internal/text/tokenizer"
	"github.com/penstock-llm/penstock/kernels"
	"github.com/penstock-llm/penstock/kernels/cuda"
)

// gpu is shared, since opening it runs the self-test.
var gpu = sync.OnceValues(func() (cuda.Backend, error) { return cuda.New(cuda.Options{}) })

func onGPU(t *testing.T, dir string, format kernels.Format) setup {
	t.Helper()
	backend, err := gpu()
	if err != nil {
		t.Fatal(err)
	}
	return setup{t, backend, dir, format}
}

// small keeps the engines that share a GPU from each taking all of it.
func small(o Options) Options {
	if o.KVPages == 0 {
		o.KVPages = 400
	}
	if o.MaxBatchTokens == 0 {
		o.MaxBatchTokens = 1024
	}
	return o
}

// withoutLibrary is the most tokens in a step that uses only our own kernels.
const withoutLibrary = 64

// Bounds on the mean difference between logprobs.
const (
	// reordered allows for sums in another order, which now and then round to the next BF16.
	reordered = 0.01
	// roundedElsewhere is what any two BF16 runs may differ by. cuBLASLt's products, unlike our
	// kernels', are rounded before their activation too.
	roundedElsewhere = 0.03
)

// wantAsAlone holds replies to the scores of the same tokens, each sequence computed cold
// and alone. A GPU's sums depend on the batch in their last bits, which can tip a sample, so equal
// tokens can't be demanded. But a wrong page, position or token changes the scores far more.
func (s setup) wantAsAlone(what string, requests []Request, got []outcome, meanLimit float64) {
	s.Helper()
	var whole [][]Request
	var replies [][]Token
	for i, request := range requests {
		if request.PromptLogprobs && len(got[i].choices[0].Tokens) == 0 {
			continue
		}
		for _, choice := range got[i].choices {
			r := sampled(slices.Concat(request.Prompt, tokenIDs(choice.Tokens)), 1, 0)
			r.PromptLogprobs = true
			whole, replies = append(whole, []Request{r}), append(replies, slices.Concat(got[i].scores, choice.Tokens))
		}
	}
	alone, _ := s.run(small(Options{NoPrefixCache: true, MaxBatchTokens: withoutLibrary}), false, whole...)
	sum, worst, count := 0.0, 0.0, 0.0
	for i, reply := range replies {
		for j, want := range alone[i].scores[len(alone[i].scores)-len(reply):] {
			difference := math.Abs(float64(reply[j].Logprob - want.Logprob))
			sum, worst, count = sum+difference, max(worst, difference), count+1
		}
	}
	s.Logf("%s: %v logprobs differ by %.4f on average, and %.4f at most", what, count, sum/count, worst)
	if !(sum/count <= meanLimit && worst <= 0.15) {
		s.Errorf("%s: that is more than rounding to BF16 explains", what)
	}
}

func TestCUDASchedulingChangesOnlyRounding(t *testing.T) {
	for name, format := range map[string]kernels.Format{
		"llama": kernels.AsStored, "mistral": kernels.Int8, "gpt2": kernels.AsStored, "gpt-oss": kernels.AsStored, fixture.TinyMXFP4: kernels.AsStored,
	} {
		t.Run(name+"/"+format.String(), func(t *testing.T) {
			s := onGPU(t, fixture.Tiny(t, name), format)
			for what, o := range map[string]Options{
				"batched":   {MaxBatchTokens: withoutLibrary},
				"chunked":   {MaxBatchTokens: 5},
				"narrow":    {DecodeBatch: 2, PrefillBatch: 1},
				"preempted": {KVPages: 8, ReserveTokens: 1, MaxBatchTokens: 9},
			} {
				got, stats := s.run(small(o), true, mixed())
				s.wantAsAlone(what, mixed(), got, reordered)
				if (what == "preempted") != (stats.Preemptions > 0) {
					t.Errorf("%s: %d preemptions", what, stats.Preemptions)
				}
			}
		})
	}
}

// These are long enough for attention to be split, and for cuBLASLt to take the prompts when whole.
func TestCUDASharedAndCachedEqualCold(t *testing.T) {
	requests := []Request{sampled(ids(2, 300), 7, 12), sampled(ids(1, 45), 3, 12), sampled(ids(2, 330), 2, 8)}
	for _, name := range []string{"llama", "mistral", fixture.TinyMXFP4} {
		t.Run(name, func(t *testing.T) {
			dir := fixture.Copy(t, fixture.Tiny(t, name))
			fixture.EditJSON(t, filepath.Join(dir, "config.json"), func(c map[string]any) {
				c["max_position_embeddings"], c["sliding_window"] = 1024, 170 // which Llama ignores
			})
			s := onGPU(t, dir, kernels.AsStored)
			for stepTokens, limit := range map[int]float64{withoutLibrary: reordered, 1024: roundedElsewhere} {
				got, stats := s.run(small(Options{PageSize: 32, MaxBatchTokens: stepTokens}), true, requests[:2], requests[2:])
				s.wantAsAlone(fmt.Sprintf("steps of %d", stepTokens), requests, got, limit)
				if got[2].CachedTokens != 288 || stats.PrefillTokens != 300+45+330-288 {
					t.Errorf("%d tokens were cached: %+v", got[2].CachedTokens, stats)
				}
			}
		})
	}
}

// With one request at a time the batches are the same, so the replies are too, to the last bit.
func TestCUDAGraphsAndOverlapChangeNothing(t *testing.T) {
	eager, err := cuda.New(cuda.Options{OnKernel: func(cuda.KernelRun) {}})
	if err != nil {
		t.Fatal(err)
	}
	defer eager.Close()
	oneByOne := slices.Collect(slices.Chunk(mixed(), 1))
	for _, name := range kindsOfAttention() {
		dir := fixture.Tiny(t, name)
		want, _ := setup{t, eager, dir, kernels.AsStored}.run(small(Options{}), false, oneByOne...)
		for _, overlap := range []bool{false, true} {
			got, _ := onGPU(t, dir, kernels.AsStored).run(small(Options{}), overlap, oneByOne...)
			wantSame(t, fmt.Sprintf("%s, overlap %t", name, overlap), got, want)
		}
	}
}

func TestCUDAClassifiersMatchTransformers(t *testing.T) {
	for _, name := range fixture.ClassifierNames() {
		t.Run(name, func(t *testing.T) { checkClassifier(t, onGPU(t, "", kernels.AsStored).backend, name, gpuTolerance) })
	}
}

// The two models' steps interleave on one stream, and share its scratch memory.
func TestCUDAGeneratorAndRewardModelShareTheGPU(t *testing.T) {
	reward := tinyReward(t)
	e := open(t, onGPU(t, "", kernels.AsStored).backend, fixture.Tiny(t, "llama"), small(Options{Rewards: []RewardOptions{reward}}))
	onCPU := open(t, openCPU(t, 1), reward.Dir, Options{})
	for _, reply := range submit(t.Context(), t, e, bestOf(7, 2), bestOf(3, 9), bestOf(2, 14)) {
		events := reply.Next()
		if summary := events[len(events)-1].Summary; summary == nil || summary.Err != nil || len(events) < 3 {
			t.Fatalf("got %+v", events)
		}
		for _, event := range events[:len(events)-1] {
			got := event.Delta.Reward
			input, _ := onCPU.Tokenizer().Encode(t.Context(), got.Input, tokenizer.EncodeOptions{AddSpecial: true})
			if want := onCPU.Info().Labels.Values(classify(t, onCPU, Request{Prompt: input})[0])[0]; !(math.Abs(got.Score-want) <= gpuTolerance) {
				t.Errorf("%q scored %v, and %v on the CPU", got.Input, got.Score, want)
			}
		}
	}
}
