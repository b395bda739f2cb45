//go:build cuda

package model

import (
	"errors"
	"math"
	"path/filepath"
	"slices"
	"sync"
	"testing"

	"github.com/penstock-llm/penstock/internal/testing/fixture"
	"github.com/penstock-llm/penstock/internal/testing/testutil"
	"github.com/penstock-llm/penstock/kernels"
	"github.com/penstock-llm/penstock/kernels/cuda"
)

// bf16Tolerance bounds the mean difference from transformers' float32 logprobs on a device that
// keeps weights and activations in BF16. The simulator gives up to 0.027, and hardware rounds differently.
const bf16Tolerance = 0.05

// bf16WorstTolerance bounds any one token's difference. The simulator gives up to 0.14.
const bf16WorstTolerance = 0.4

// nearTie is the gap between two tokens' logprobs that an error of that size in each can close.
const nearTie = 2 * bf16Tolerance

// gpu is shared, since opening it runs the self-test.
var gpu = sync.OnceValues(func() (cuda.Backend, error) { return cuda.New(cuda.Options{}) })

func openOnGPU(t *testing.T, dir string, o Options) *sequence {
	t.Helper()
	device := testutil.Must(gpu())
	return newSequence(t, device, testutil.Must(Load(device, dir, o)))
}

func wantCloseInBF16(t *testing.T, what string, got, want []float32) {
	t.Helper()
	wantWithin(t, what, got, want, bf16Tolerance, bf16WorstTolerance)
}

// wantGreedy wants each generated token to be the reference's best after those before it, or nearly tied with that.
func wantGreedy(t *testing.T, dir string, prompt, generated []int32) {
	t.Helper()
	reference, tokens := openTiny(t, "ref", dir), slices.Concat(prompt, generated)
	batch := reference.batch(tokens[:len(tokens)-1], 0)
	var samples []kernels.Sample
	for i, token := range generated {
		batch.Outputs = append(batch.Outputs, int32(len(prompt)-1+i))
		samples = append(samples, kernels.Sample{Output: int32(i), Token: token, TopLogprobs: 1})
	}
	for i, sampled := range reference.sample(batch, samples...) {
		if best := sampled.TopLogprobs[0]; !(best.Logprob-sampled.Logprob <= nearTie) {
			t.Errorf("token %d is %v, and the reference's best is %v", i, sampled.Candidate, best)
		}
	}
}

func TestCUDATinyModelsMatchTransformers(t *testing.T) {
	for _, name := range fixture.TinyNames() {
		t.Run(name, func(t *testing.T) {
			want := fixture.ReadReference(t, "tiny-"+name)
			fresh := func() *sequence { return openOnGPU(t, fixture.Tiny(t, name), Options{MaxRows: 64}) }
			wantCloseInBF16(t, "prefill", fresh().prefill(want.Tokens), want.Logprobs)
			wantCloseInBF16(t, "decode", fresh().score(want.Tokens, 0, 1), want.Logprobs)
			prompt, greedy := want.Tokens[:want.PromptLength], want.Tokens[want.PromptLength:]
			wantGreedy(t, fixture.Tiny(t, name), prompt, fresh().generate(prompt, len(greedy)))
			for title, variant := range want.Variants {
				dir := withConfig(t, name, variant.Set, variant.Remove...)
				wantCloseInBF16(t, title, openOnGPU(t, dir, Options{MaxRows: 64}).prefill(want.Tokens), variant.Logprobs)
			}
		})
	}
}

func TestCUDAMXFP4MatchesTransformers(t *testing.T) {
	want := fixture.ReadReference(t, "tiny-gpt-oss")
	fresh := func() *sequence { return openOnGPU(t, fixture.Tiny(t, fixture.TinyMXFP4), Options{MaxRows: 64}) }
	wantCloseInBF16(t, "prefill", fresh().prefill(want.Tokens), want.Logprobs)
	wantCloseInBF16(t, "decode", fresh().score(want.Tokens, 0, 1), want.Logprobs)
}

func TestCUDAInt8MatchesTheReference(t *testing.T) {
	for _, name := range fixture.TinyNames() {
		t.Run(name, func(t *testing.T) {
			dir, tokens, o := fixture.Tiny(t, name), fixture.ReadReference(t, "tiny-"+name).Tokens, Options{MaxRows: 64, Format: kernels.Int8}
			if name == "gpt-oss" {
				dir = fixture.Tiny(t, fixture.TinyMXFP4) // since experts can't be converted to int8
			}
			wantCloseInBF16(t, "int8", openOnGPU(t, dir, o).score(tokens, 0, 9), open(t, "ref", dir, o).prefill(tokens))
		})
	}
}

func TestCUDAMeasuresCacheScalesWhateverTheRows(t *testing.T) {
	for _, name := range fixture.TinyNames() {
		scales := func(rows int) []float32 {
			return scalesOf(measured(t, testutil.Must(gpu()), fixture.Tiny(t, name), Options{MaxRows: rows}))
		}
		if few, many := scales(2), scales(64); !slices.Equal(few, many) || slices.Contains(few, 0) {
			t.Errorf("%s has the scales %v for steps of 2 rows, and %v for 64", name, few, many)
		}
	}
}

// scoreQuantized runs most of the tokens at once, and decodes the rest.
func scoreQuantized(t *testing.T, device kernels.Backend, dir string, arithmetic kernels.Arithmetic, fp8Cache bool) []float32 {
	t.Helper()
	const prompt = 40
	m, tokens := testutil.Must(Load(device, dir, Options{MaxRows: 64, Arithmetic: arithmetic})), readQuantizedReferences(t)["awq"].Tokens
	spec := m.RunnerSpec()
	spec.FP8Cache = fp8Cache
	s := newSequenceWith(t, device, m, spec)
	return append(s.prefill(tokens[:prompt+1]), s.score(tokens, prompt, 1)...)
}

func wantAsOnTheReference(t *testing.T, dir string, arithmetic kernels.Arithmetic, fp8Cache bool, limit float64) {
	t.Helper()
	difference := meanDifference(t,
		scoreQuantized(t, testutil.Must(gpu()), dir, arithmetic, fp8Cache), scoreQuantized(t, newBackend(t, "ref"), dir, kernels.Auto, fp8Cache))
	if t.Logf("%s in %v: mean difference %.5f", filepath.Base(dir), arithmetic, difference); !(difference <= limit) {
		t.Errorf("%s: the mean difference is above %v", dir, limit)
	}
}

func TestCUDAQuantizedCheckpointsMatchTheReference(t *testing.T) {
	// The reference leaves activations alone. Rounding them costs as much as rounding the weights to the same type.
	limits := map[kernels.Arithmetic]float64{kernels.InBF16: bf16Tolerance, kernels.InInt8: 2 * bf16Tolerance, kernels.InFP8: 0.2}
	dirs := []string{withNegativeScales(t)}
	for name := range readQuantizedReferences(t) {
		dirs = append(dirs, fixture.Testdata(t, "quantized", name))
	}
	for _, dir := range dirs {
		for arithmetic, limit := range limits {
			if _, err := Load(testutil.Must(gpu()), dir, Options{MaxRows: 1, Arithmetic: arithmetic}); arithmetic == kernels.InBF16 || !errors.Is(err, ErrArithmetic) {
				wantAsOnTheReference(t, dir, arithmetic, false, limit)
			}
		}
	}
}

func TestCUDAFP8CacheMatchesTheReference(t *testing.T) {
	const limit = 0.06 // more than bf16Tolerance, since an error of BF16's size can tip a number into the next code
	plain := fixture.Testdata(t, "quantized", "w8a8")
	saturating := withQuantizedTensors(t, "w8a8", func(all tensors) {
		all["model.layers.0.self_attn.k_scale"] = fixture.NewTensor(kernels.F32, []float32{0.003}, 1)
		all["model.layers.0.self_attn.v_scale"] = fixture.NewTensor(kernels.F32, []float32{0.001}, 1)
	})
	for _, dir := range []string{fixture.Tiny(t, "qwen3"), plain, saturating} {
		wantAsOnTheReference(t, dir, kernels.Auto, true, limit)
	}
	reference := newBackend(t, "ref")
	if effect := meanDifference(t, scoreQuantized(t, reference, saturating, kernels.Auto, true), scoreQuantized(t, reference, plain, kernels.Auto, true)); !(effect > 4*limit) {
		t.Errorf("the scales move the logprobs by only %.3f, so this does not show that they are used", effect)
	}
}

func TestCUDAMeasuredScales(t *testing.T) {
	device, o := testutil.Must(gpu()), Options{MaxRows: 64}
	for _, name := range []string{"llama", "qwen3"} {
		checkMeasuredScales(t, device, name)
	}
	// A largest number that lies near a power of two may round to either side of it.
	for _, name := range []string{"gpt2", fixture.TinyMXFP4} {
		got, want := scalesOf(measured(t, device, fixture.Tiny(t, name), o)), scalesOf(measured(t, newBackend(t, "ref"), fixture.Tiny(t, name), o))
		if !slices.EqualFunc(got, want, func(a, b float32) bool { return a <= 2*b && b <= 2*a }) {
			t.Errorf("%s: the scales are %v, and %v on the reference", name, got, want)
		}
	}
}

// A step of three branches is padded to four rows for a graph, unless it exports.
func TestCUDAExportsNoPadding(t *testing.T) {
	const vocabulary = 512
	s := openOnGPU(t, fixture.Tiny(t, "llama"), Options{MaxRows: 64})
	batch := &kernels.Batch{Tokens: []int32{5, 6, 7}, Outputs: []int32{0, 1, 2}}
	var samples []kernels.Sample
	for _, row := range batch.Outputs {
		batch.Groups = append(batch.Groups, kernels.Group{Branches: []kernels.Branch{{Rows: 1, Tables: []kernels.PageTable{{row}}}}})
		samples = append(samples, kernels.Sample{Output: row, Token: 9})
	}
	logits := slices.Clone(s.logits(batch))
	if len(logits) != len(batch.Outputs)*vocabulary {
		t.Fatalf("got %d logits for %d outputs", len(logits), len(batch.Outputs))
	}
	for i, sampled := range s.sample(batch, samples...) {
		if want := logSoftmax(logits[i*vocabulary:][:vocabulary], 9); !(math.Abs(float64(sampled.Logprob-want)) < 1e-4) {
			t.Errorf("output %d has a logprob of %v, and its exported logits give %v", i, sampled.Logprob, want)
		}
	}
}
