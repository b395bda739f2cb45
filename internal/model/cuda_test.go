//go:build cuda

package model

import (
	"math"
	"slices"
	"sync"
	"testing"

	"github.com/penstock-llm/penstock/internal/fixture"
	"github.com/penstock-llm/penstock/kernels"
	"github.com/penstock-llm/penstock/kernels/cuda"
)

// bf16Tolerance bounds the mean difference from transformers' float32 logprobs on a device that
// keeps weights and activations in BF16.
const bf16Tolerance = 0.03

// gpu is shared, since opening it runs the self-test.
var gpu = sync.OnceValues(func() (cuda.Backend, error) { return cuda.New(cuda.Options{}) })

func openOnGPU(t *testing.T, dir string, o Options) *sequence {
	t.Helper()
	device := must(gpu())(t)
	return newSequence(t, device, must(Load(device, dir, o))(t))
}

func wantCloseInBF16(t *testing.T, what string, got, want []float32) {
	t.Helper()
	difference := meanDifference(t, got, want)
	t.Logf("%s: mean difference %.5f", what, difference)
	if !(difference <= bf16Tolerance) {
		t.Errorf("%s: the mean difference is above %v", what, bf16Tolerance)
	}
}

func TestCUDATinyModelsMatchTransformers(t *testing.T) {
	for _, name := range fixture.TinyNames() {
		t.Run(name, func(t *testing.T) {
			want := readReference(t, "tiny-"+name)
			fresh := func() *sequence { return openOnGPU(t, fixture.Tiny(t, name), Options{MaxRows: 64}) }
			wantCloseInBF16(t, "prefill", fresh().prefill(want.Tokens), want.Logprobs)
			wantCloseInBF16(t, "decode", fresh().score(want.Tokens, 0, 1), want.Logprobs)
			prompt, greedy := want.Tokens[:want.PromptLength], want.Tokens[want.PromptLength:]
			if got := fresh().generate(prompt, len(greedy)); !slices.Equal(got, greedy) {
				t.Errorf("generated %v, want %v", got, greedy)
			}
			for title, variant := range want.Variants {
				dir := withConfig(t, name, variant.Set, variant.Remove...)
				wantCloseInBF16(t, title, openOnGPU(t, dir, Options{MaxRows: 64}).prefill(want.Tokens), variant.Logprobs)
			}
		})
	}
}

func TestCUDAInt8MatchesTheReference(t *testing.T) {
	for _, name := range fixture.TinyNames() {
		t.Run(name, func(t *testing.T) {
			dir, tokens, o := fixture.Tiny(t, name), readReference(t, "tiny-"+name).Tokens, Options{MaxRows: 64, Format: kernels.Int8}
			wantCloseInBF16(t, "int8", openOnGPU(t, dir, o).score(tokens, 0, 9), open(t, "ref", dir, o).prefill(tokens))
		})
	}
}

// A step of three branches is padded to four rows for a graph, unless it exports.
func TestCUDAExportsNoPadding(t *testing.T) {
	const vocabulary = 512
	s := openOnGPU(t, fixture.Tiny(t, "llama"), Options{MaxRows: 64})
	batch := &kernels.Batch{Tokens: []int32{5, 6, 7}, Outputs: []int32{0, 1, 2}}
	for _, row := range batch.Outputs {
		batch.Groups = append(batch.Groups, kernels.Group{Branches: []kernels.Branch{{Rows: 1, Pages: []int32{row}}}})
		batch.Draws = append(batch.Draws, kernels.Draw{Output: row, Token: 9})
	}
	logits := slices.Clone(s.run(batch, s.model.ForwardLogits).Values)
	if len(logits) != len(batch.Outputs)*vocabulary {
		t.Fatalf("got %d logits for %d outputs", len(logits), len(batch.Outputs))
	}
	for i, pick := range s.run(batch, s.model.Forward).Picks {
		if want := logSoftmax(logits[i*vocabulary:][:vocabulary], 9); !(math.Abs(float64(pick.Logprob-want)) < 1e-4) {
			t.Errorf("output %d has a logprob of %v, and its exported logits give %v", i, pick.Logprob, want)
		}
	}
}
