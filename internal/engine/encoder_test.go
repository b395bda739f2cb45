package engine

import (
	"errors"
	"fmt"
	"reflect"
	"slices"
	"testing"
	"testing/synctest"
	"time"

	"github.com/penstock-llm/penstock/internal/model"
	"github.com/penstock-llm/penstock/internal/testing/fixture"
	"github.com/penstock-llm/penstock/internal/testing/testutil"
	"github.com/penstock-llm/penstock/kernels"
	"github.com/penstock-llm/penstock/kernels/ref"
)

func TestAnEncodersScoresAreTheSameHoweverInputsMeet(t *testing.T) {
	for _, name := range fixture.EncoderNames() {
		c := fixture.Classifier(t, name+"-2")
		var singly []Request
		for i := range c.Inputs {
			singly = append(singly, Request{Inputs: c.Inputs[i : i+1], Seconds: c.Seconds[i : i+1]})
		}
		for _, format := range []kernels.Format{kernels.AsStored, kernels.Int8} {
			// The longest input is longer than this engine's steps.
			small := open(t, openCPU(t, 1), c.Dir, Options{Format: format, MaxBatchTokens: 24})
			var alone [][]float32
			for i, request := range singly {
				if alone = append(alone, classify(t, small, request)...); format == kernels.AsStored && farthest(alone[i], c.Logits[i]) > 0.01 {
					t.Errorf("%s, input %d: got %v, want %v", name, i, alone[i], c.Logits[i])
				}
			}
			large := open(t, &rig{Backend: openCPU(t, 2), overlap: true}, c.Dir, Options{Format: format, MaxBatchTokens: 300, WarmUp: true})
			for how, scores := range map[string][][]float32{
				"as requests": classify(t, large, singly...), "as a group": classify(t, large, Request{Inputs: c.Inputs, Seconds: c.Seconds}),
			} {
				if !reflect.DeepEqual(scores, alone) {
					t.Errorf("%s in %v, %s: got %v, and alone %v", name, format, how, scores, alone)
				}
			}
		}
	}
}

func TestAnEncoderPacksItsInputsAndKeepsNoPages(t *testing.T) {
	var steps []int
	backend := &rig{Backend: ref.New(), onForward: func(b *kernels.Batch) error { steps = append(steps, len(b.Tokens)); return nil }}
	e := open(t, backend, fixture.Classifier(t, "bert-1").Dir, Options{MaxBatchTokens: 40, FP8Cache: true})
	// The second and third differ only in their token types, and the fourth repeats the third.
	scores := classify(t, e, Request{Inputs: [][]int32{ids(1, 3), ids(2, 11), ids(2, 11), ids(2, 11), ids(3, 20)}, Seconds: []int{0, 0, 5, 5, 0}})
	if !slices.Equal(steps, []int{25, 20}) || scores[1][0] == scores[2][0] || scores[2][0] != scores[3][0] {
		t.Errorf("steps of %v rows gave %v", steps, scores)
	}
	if info, stats := e.Info(), e.Stats(); info.Pages != 0 || info.PageBytes != 0 || stats.PagesCached != 0 || stats.PrefillTokens != 45 {
		t.Errorf("the engine has %+v and %+v", info, stats)
	}
	_, err := e.Validate(Request{Prompt: ids(1, e.Info().Context+1)})
	wantCode(t, err, CodeContextTooLong)
}

// runnerless is a device that can't run a model.
type runnerless struct{ kernels.Backend }

func (runnerless) NewRunner(kernels.RunnerSpec) (kernels.Runner, error) {
	return nil, errors.New("out of memory")
}

func TestAnEncoderThatCannotStartBlamesNoPages(t *testing.T) {
	_, err := Open(runnerless{ref.New()}, fixture.Classifier(t, "bert-1").Dir, Options{MaxBatchTokens: 300})
	testutil.Equal(t, fmt.Sprint(err), "preparing the encoder for steps of 300 tokens: out of memory", "the error")
}

// crowded is a device with room for only so many bytes of matrices.
type crowded struct {
	kernels.Backend
	free int64
}

func (c *crowded) Device() kernels.Device {
	device := c.Backend.Device()
	device.FreeMemory, device.KVBudget = c.free, c.free
	return device
}

func (c *crowded) LoadMatrix(spec kernels.MatrixSpec) (kernels.Matrix, error) {
	m, err := c.Backend.LoadMatrix(spec)
	if err == nil {
		c.free -= m.Bytes()
	}
	return m, err
}

func TestModelsThatDoNotFitTogetherAreNamed(t *testing.T) {
	dir, encoder := fixture.Tiny(t, "llama"), fixture.Classifier(t, "bert-1").Dir
	o := Options{Rewards: []RewardOptions{{Name: "engagement", Dir: encoder}, {Name: "safety", Dir: encoder}}}
	roomy := &crowded{ref.New(), 1 << 30}
	e := open(t, roomy, dir, o)
	all, one := 1<<30-roomy.free, e.Rewards()[0].Info().WeightBytes
	held := fmt.Sprintf(`the device holds the generator (%.1f MB) and the reward model "engagement" (%.1f MB)`, float64(e.Info().WeightBytes)/1e6, float64(one)/1e6)

	_, err := Open(&crowded{ref.New(), all - one*3/4}, dir, o)
	testutil.ErrorContains(t, err, held+`, which leaves too little for the reward model "safety": `)
	if !errors.Is(err, model.ErrNoRoom) {
		t.Errorf("got %v", err)
	}
	_, err = Open(&crowded{ref.New(), all + 10}, dir, o)
	testutil.ErrorContains(t, err, held+` and the reward model "safety"`)
	testutil.ErrorContains(t, err, "too little for the generator: a KV cache page takes")
}

func TestALongInputHasLongerBeforeItCountsAsStuck(t *testing.T) {
	dir := fixture.Classifier(t, "bert-1").Dir
	for tokens, stuck := range map[int]bool{40: false, 20: true} {
		synctest.Test(t, func(t *testing.T) {
			slow := &rig{Backend: ref.New(), onForward: func(*kernels.Batch) error { time.Sleep(3 * time.Minute); return nil }}
			e := testutil.Must(Open(slow, dir, Options{MaxBatchTokens: 10, StallTimeout: time.Minute}))
			defer e.Close()
			events := submit(t.Context(), t, e, Request{Prompt: ids(1, tokens)})[0].Next()
			if err := events[len(events)-1].Summary.Err; (err != nil) != stuck {
				t.Errorf("three minutes for %d tokens ended in %v", tokens, err)
			}
		})
	}
}
