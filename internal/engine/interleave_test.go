package engine

import (
	"fmt"
	"slices"
	"testing"

	"github.com/penstock-llm/penstock/internal/testing/fixture"
	"github.com/penstock-llm/penstock/kernels"
	"github.com/penstock-llm/penstock/kernels/ref"
)

func TestALongPromptLeavesStreamsATokenInEveryStep(t *testing.T) {
	const stepTokens, branches, output = 8, 3, 40
	for _, runsAhead := range []bool{false, true} {
		t.Run(fmt.Sprint("runsAhead=", runsAhead), func(t *testing.T) {
			var draws, rows []int
			backend := &rig{Backend: ref.New(), runsAhead: runsAhead, onSubmit: func(b *kernels.Batch) error {
				ofStream := slices.DeleteFunc(slices.Clone(b.Samples), func(d kernels.Sample) bool { return len(d.Prompt) > 2 })
				draws, rows = append(draws, len(ofStream)), append(rows, len(b.Tokens))
				return nil
			}}
			e := open(t, backend, fixture.Tiny(t, "llama"), Options{MaxBatchTokens: stepTokens})
			generate(t, e, sampled(ids(1, 2), branches, output), sampled(ids(2, 60), 1, 1), sampled(ids(3, 60), 1, 1))
			if !slices.Equal(draws, slices.Repeat([]int{branches}, output)) || slices.Max(rows) > stepTokens {
				t.Errorf("the stream drew %v tokens, in steps of %v rows", draws, rows)
			}
		})
	}
}
