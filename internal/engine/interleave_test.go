package engine

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/penstock-llm/penstock/internal/testing/fixture"
	"github.com/penstock-llm/penstock/kernels"
	"github.com/penstock-llm/penstock/kernels/ref"
)

func TestALongPromptLeavesStreamsATokenInEveryStep(t *testing.T) {
	const stepTokens, branches, output = 8, 3, 40
	for _, overlap := range []bool{false, true} {
		t.Run(fmt.Sprint("overlap=", overlap), func(t *testing.T) {
			var tokens, rows []int
			backend := &rig{Backend: ref.New(), overlap: overlap, onForward: func(b *kernels.Batch) error {
				rows = append(rows, len(b.Tokens))
				return nil
			}, onSample: func(samples []kernels.Sample) error {
				ofStream := slices.DeleteFunc(slices.Clone(samples), func(s kernels.Sample) bool { return len(s.Prompt) > 2 })
				tokens = append(tokens, len(ofStream))
				return nil
			}}
			e := open(t, backend, fixture.Tiny(t, "llama"), Options{MaxBatchTokens: stepTokens})
			generate(t, e, sampled(ids(1, 2), branches, output), sampled(ids(2, 60), 1, 1), sampled(ids(3, 60), 1, 1))
			if !slices.Equal(tokens, slices.Repeat([]int{branches}, output)) || slices.Max(rows) > stepTokens {
				t.Errorf("the stream got %v tokens, in steps of %v rows", tokens, rows)
			}
		})
	}
}

func TestSamplesSeeThePreviousStepsTokenUnderOverlap(t *testing.T) {
	var calls []string
	var seen [][]int32
	backend := &rig{
		Backend: ref.New(), overlap: true,
		onForward: func(b *kernels.Batch) error {
			calls = append(calls, fmt.Sprint("forward:", len(b.Placeholders)))
			return nil
		},
		onSample: func(samples []kernels.Sample) error {
			calls, seen = append(calls, "sample"), append(seen, slices.Clone(samples[0].Generated))
			return nil
		},
		onCollect: func(*kernels.Result) error {
			calls = append(calls, "collect")
			return nil
		},
	}
	e := open(t, backend, fixture.Tiny(t, "llama"), Options{})
	reply := tokenIDs(generate(t, e, sampled(ids(1, 5), 1, 3))[0].choices[0].Tokens)
	// Each later forward pass starts, with a placeholder, before the step that gives its token is collected.
	if got, want := strings.Join(calls, " "), "forward:0 sample forward:1 collect sample forward:1 collect sample collect"; got != want {
		t.Fatalf("the calls were %q, want %q", got, want)
	}
	for step, generated := range seen {
		if !slices.Equal(generated, reply[:step]) {
			t.Errorf("step %d of the reply %v was sampled after %v", step, reply, generated)
		}
	}
}
