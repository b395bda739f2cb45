package engine

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/penstock-llm/penstock/internal/testing/fixture"
	"github.com/penstock-llm/penstock/kernels"
	"github.com/penstock-llm/penstock/kernels/ref"
)

func TestWarmUpKeepsWithinTheLimits(t *testing.T) {
	classifier := fixture.Classifier(t, "gpt2-1").Dir
	for _, c := range []struct {
		dir  string
		o    Options
		want []int // rows in each step
	}{
		{o: Options{KVPages: 1, PageSize: 1}, want: []int{1, 1, 1}},
		{o: Options{KVPages: 3}, want: []int{24, 1, 1, 2, 2, 3, 3}},
		{o: Options{MaxBatchTokens: 2}, want: []int{2, 1, 1, 2, 2}},
		{o: Options{DecodeBatch: 5, MaxContext: 9}, want: []int{9, 1, 1, 2, 2, 4, 4, 5, 5}},
		{o: Options{DecodeBatch: 1, MaxContext: 9, Rewards: []RewardOptions{tinyReward(t)}}, want: []int{64, 9, 1, 1}},
		{dir: classifier, want: []int{64}},
	} {
		if c.dir == "" {
			c.dir = fixture.Tiny(t, "gpt2") // whose table of positions ends with its context
		}
		for overlap, want := range map[bool][]int{true: c.want, false: nil} {
			var got []int
			c.o.WarmUp = true
			open(t, &rig{Backend: ref.New(), overlap: overlap, onForward: func(b *kernels.Batch) error {
				got = append(got, len(b.Tokens))
				return nil
			}}, c.dir, c.o)
			if !slices.Equal(got, want) {
				t.Errorf("%+v, overlap %t: the steps have %v rows, want %v", c.o, overlap, got, want)
			}
		}
	}
}

func TestWarmUpLeavesNoTrace(t *testing.T) {
	dir, backend := fixture.Tiny(t, "llama"), &rig{Backend: openCPU(t, 1), overlap: true}
	steps := 0
	e := open(t, backend, dir, Options{WarmUp: true})
	e.OnStep(func(int) { steps++ })
	if stats := e.Stats(); steps > 0 || stats != (Stats{}) {
		t.Errorf("%d steps were reported, and %+v", steps, stats)
	}
	requests := append(mixed(), sampled(countTo(40, 40), 1, 2)) // which starts as the warm-up's prompt does
	got := generate(t, e, requests...)
	if cached := e.Stats().CachedTokens; cached > 0 {
		t.Errorf("%d tokens were cached", cached)
	}
	wantSame(t, "warm", got, generate(t, open(t, openCPU(t, 1), dir, Options{}), requests...))
}

func TestDeviceFailureWhileWarmingUp(t *testing.T) {
	fault := errors.New("the bus caught fire")
	for failing := range 4 { // the reward model's prefill, the generator's, and two decodes
		for _, late := range []bool{false, true} {
			t.Run(fmt.Sprint(failing, late), func(t *testing.T) {
				step := -1
				fail := func() error {
					if step++; step == failing {
						return fault
					}
					return nil
				}
				backend := &rig{Backend: ref.New(), overlap: true}
				if late {
					backend.onCollect = func(*kernels.Result) error { return fail() }
				} else {
					backend.onForward = func(*kernels.Batch) error { return fail() }
				}
				_, err := Open(backend, fixture.Tiny(t, "llama"), Options{WarmUp: true, MaxBatchTokens: 8, Rewards: []RewardOptions{tinyReward(t)}})
				if !errors.Is(err, fault) || strings.Contains(err.Error(), "the reward model") != (failing == 0) {
					t.Errorf("got %v", err)
				}
			})
		}
	}
}
