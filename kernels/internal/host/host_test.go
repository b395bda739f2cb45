package host

import (
	"maps"
	"math"
	"strings"
	"testing"

	"github.com/penstock-llm/penstock/kernels"
)

func validBatch() *kernels.Batch {
	return &kernels.Batch{
		Tokens: []int32{7, 8, 9},
		Groups: []kernels.Group{{SharedPages: 1, Branches: []kernels.Branch{
			{Position: 4, Rows: 1, Pages: []int32{3, 1}},
			{Position: 7, Rows: 2, Pages: []int32{3, 0, 2}},
		}}},
		Outputs: []int32{0, 2},
		Samples: []kernels.Sample{{Output: 0}, {Output: 1}},
	}
}

func newStep() *Step { return &Step{Spec: kernels.RunnerSpec{PageSize: 4, Pages: 4, MaxRows: 3}} }

func TestMalformedBatchesAreRefused(t *testing.T) {
	for complaint, spoil := range map[string]func(*kernels.Batch){
		"cannot carry":      func(b *kernels.Batch) { b.Placeholders = []kernels.Placeholder{{}} },
		"don't fit":         func(b *kernels.Batch) { b.Groups[0].Branches[0].Position = 8 },
		"outside the pool":  func(b *kernels.Batch) { b.Groups[0].Branches[1].Pages[2] = 4 },
		"shared pages":      func(b *kernels.Batch) { b.Groups[0].Branches[1].Pages[0] = 2 },
		"2 tokens":          func(b *kernels.Batch) { b.Tokens = b.Tokens[:2] },
		"cannot copy":       func(b *kernels.Batch) { b.Copies = []kernels.PageCopy{{From: -1}} },
		"output row":        func(b *kernels.Batch) { b.Outputs[1] = 0 },
		"a sample's output": func(b *kernels.Batch) { b.Samples[1].Output = 2 },
	} {
		batch := validBatch()
		spoil(batch)
		if err := newStep().Begin(batch); err == nil || !strings.Contains(err.Error(), complaint) {
			t.Errorf("got %v, want an error about %q", err, complaint)
		}
	}
}

func TestTwoStepsMayWait(t *testing.T) {
	step := newStep()
	if _, err := step.Collect(); err == nil {
		t.Error("collected a step that was never submitted")
	}
	for i := range 3 {
		if err := step.Begin(validBatch()); (err != nil) != (i == 2) {
			t.Errorf("step %d: %v", i, err)
		}
	}
}

func TestEdits(t *testing.T) {
	step, batch := newStep(), validBatch()
	if err := step.Begin(batch); err != nil {
		t.Fatal(err)
	}
	step.Result.Tokens[1].Token = 5
	batch.Placeholders = []kernels.Placeholder{{Row: 0, Sample: 1}}
	if err := step.Begin(batch); err != nil {
		t.Fatal(err)
	}
	sample := &kernels.Sample{
		Sampling: &kernels.Sampling{
			Bias:              []kernels.Bias{{Token: 0, Value: 1}, {Token: 1, Value: -8}},
			RepetitionPenalty: 2, FrequencyPenalty: 0.5, PresencePenalty: 0.25,
		},
		Prompt: []int32{1, 2, 2}, Generated: []int32{3, 3, 4}, Banned: []int32{4},
	}
	want := map[int32]float32{
		0: 4 + 1,
		1: (4 - 8) * 2,
		2: 4.0 / 2,
		3: 4.0/2 - 2*0.5 - 0.25,
		4: float32(math.Inf(-1)),
		5: 4.0/2 - 0.5 - 0.25, // the carried token
	}
	for range 2 {
		got := map[int32]float32{}
		for _, edit := range step.AppendEdits(nil, sample, []float32{4, 4, 4, 4, 4, 4, 4}) {
			got[edit.Token] = edit.Logit
		}
		if !maps.Equal(got, want) {
			t.Errorf("got %v, want %v", got, want)
		}
	}
}
