package host

import (
	"errors"
	"maps"
	"math"
	"strings"
	"testing"
	"unicode"

	"github.com/penstock-llm/penstock/kernels"
)

func validBatch() *kernels.Batch {
	return &kernels.Batch{
		Tokens: []int32{7, 8, 9},
		Groups: []kernels.Group{{SharedPages: 1, Branches: []kernels.Branch{
			{Position: 4, Rows: 1, Tables: []kernels.PageTable{{3, 1}, {3, 1}}},
			{Position: 7, Rows: 2, Tables: []kernels.PageTable{{3, 0, 2}, {3, 0, 2}}},
		}}},
		Outputs: []int32{0, 2},
	}
}

func newStep() *Step {
	return new(NewStep(kernels.RunnerSpec{Layers: []kernels.LayerSpec{{}, {Window: 2}}, PageSize: 4, Pages: 4, MaxRows: 3}))
}

func TestMalformedBatchesAreRefused(t *testing.T) {
	for message, spoil := range map[string]func(*kernels.Batch){
		"cannot fill":      func(b *kernels.Batch) { b.Placeholders = []kernels.Placeholder{{}} },
		"don't fit":        func(b *kernels.Batch) { b.Groups[0].Branches[0].Position = 8 },
		"outside the pool": func(b *kernels.Batch) { b.Groups[0].Branches[1].Tables[1][2] = 4 },
		"shared pages":     func(b *kernels.Batch) { b.Groups[0].Branches[1].Tables[1][0] = 2 },
		"0 page tables":    func(b *kernels.Batch) { b.Groups[0].Branches[1].Tables = nil },
		"cache group 2":    func(b *kernels.Batch) { b.Copies = []kernels.PageCopy{{Cache: 2}} },
		"2 tokens":         func(b *kernels.Batch) { b.Tokens = b.Tokens[:2] },
		"cannot copy":      func(b *kernels.Batch) { b.Copies = []kernels.PageCopy{{From: -1}} },
		"output row":       func(b *kernels.Batch) { b.Outputs[1] = 0 },
	} {
		batch := validBatch()
		spoil(batch)
		if err := newStep().BeginForward(batch); err == nil || !strings.Contains(err.Error(), message) {
			t.Errorf("got %v, want an error about %q", err, message)
		}
	}
}

func TestMalformedSamplesAreRefused(t *testing.T) {
	for _, samples := range [][]kernels.Sample{{{Output: 2}}, {{Output: 1}, {Output: 0}}} {
		step := newStep()
		if err := errors.Join(step.BeginForward(validBatch()), step.BeginSample(samples)); err == nil || !strings.Contains(err.Error(), "a sample's output") {
			t.Errorf("%+v gave %v", samples, err)
		}
	}
}

func TestCallsOutOfOrderAreRefused(t *testing.T) {
	// A letter is a call of Forward, Sample or Collect, and must fail if it is in lower case.
	for _, calls := range []string{"csFcfSsCc", "FSFSfCFSCCc", "FSFCcSC"} {
		step := newStep()
		for i, call := range calls {
			var err error
			switch unicode.ToUpper(call) {
			case 'F':
				err = step.BeginForward(validBatch())
			case 'S':
				err = step.BeginSample(nil)
			case 'C':
				_, err = step.Collect()
			}
			if (err != nil) != unicode.IsLower(call) {
				t.Errorf("%s gave %v", calls[:i+1], err)
			}
		}
	}
}

func TestEdits(t *testing.T) {
	step := newStep()
	sample := &kernels.Sample{
		Sampling: &kernels.Sampling{
			Bias:              []kernels.Bias{{Token: 0, Value: 1}, {Token: 1, Value: -8}},
			RepetitionPenalty: 2, FrequencyPenalty: 0.5, PresencePenalty: 0.25,
		},
		Prompt: []int32{1, 2, 2}, Generated: []int32{3, 3, 4, 5}, Banned: []int32{4},
	}
	want := map[int32]float32{
		0: 4 + 1,
		1: (4 - 8) * 2,
		2: 4.0 / 2,
		3: 4.0/2 - 2*0.5 - 0.25,
		4: float32(math.Inf(-1)),
		5: 4.0/2 - 0.5 - 0.25,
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
