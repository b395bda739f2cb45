package engine

import (
	"math"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/penstock-llm/penstock/internal/testing/fixture"
	"github.com/penstock-llm/penstock/kernels"
	"github.com/penstock-llm/penstock/kernels/ref"
)

// classify runs requests together, and joins their scores.
func classify(t *testing.T, e *Engine, requests ...Request) (scores [][]float32) {
	t.Helper()
	for _, reply := range submit(t.Context(), t, e, requests...) {
		events := reply.Next()
		if len(events) != 2 || events[1].Summary.Err != nil {
			t.Fatalf("got %+v, ending in %+v", events, events[len(events)-1].Summary)
		}
		scores = append(scores, events[0].Logits...)
	}
	return scores
}

func farthest(got, want []float32) (distance float64) {
	if len(got) != len(want) {
		return math.Inf(1)
	}
	for i := range got {
		distance = max(distance, math.Abs(float64(got[i]-want[i])))
	}
	return distance
}

func separately(inputs [][]int32) (requests []Request) {
	for _, input := range inputs {
		requests = append(requests, Request{Prompt: input})
	}
	return requests
}

// How far a classifier's logits may be from those of transformers. On the host only the F16 KV cache
// rounds, which costs up to 0.002. A GPU also rounds its activations to 16 bits.
const hostTolerance, gpuTolerance = 0.004, 0.04

// checkClassifier holds one of [fixture.ClassifierNames] to transformers, however its inputs meet.
// They have from one token to a whole context, and EOS in the middle and at the end.
func checkClassifier(t *testing.T, backend kernels.Backend, name string, tolerance float64) {
	c := fixture.Classifier(t, name)
	e := open(t, backend, c.Dir, Options{KVPages: 64, MaxBatchTokens: 48, NoPrefixCache: true})
	defer e.Close()
	var alone [][]float32
	for _, request := range separately(c.Inputs) {
		alone = append(alone, classify(t, e, request)...)
	}
	const firstLong = 3 // the inputs from here on share 20 tokens
	for how, scores := range map[string][][]float32{
		"alone":     alone,
		"batched":   classify(t, e, separately(c.Inputs)...),
		"in groups": classify(t, e, Request{Inputs: c.Inputs[:firstLong]}, Request{Inputs: c.Inputs[firstLong:]}),
	} {
		for i, logits := range c.Logits {
			if !(farthest(scores[i], logits) <= tolerance) {
				t.Errorf("input %d, %s: got %v, want %v", i, how, scores[i], logits)
			}
		}
	}
}

func TestClassifiersMatchTransformers(t *testing.T) {
	for _, name := range fixture.ClassifierNames() {
		t.Run(name+"/cpu", func(t *testing.T) { checkClassifier(t, openCPU(t, 1), name, hostTolerance) })
		t.Run(name+"/ref overlap", func(t *testing.T) { checkClassifier(t, &rig{Backend: ref.New(), overlap: true}, name, hostTolerance) })
	}
}

func TestAScoreIsTakenAtTheLastTokenThatIsNotPadding(t *testing.T) {
	for _, name := range fixture.ClassifierNames() {
		c := fixture.Classifier(t, name)
		ended, inside := c.Inputs[len(c.Inputs)-1], len(c.Inputs)-2
		eos := ended[len(ended)-1]
		fixture.EditJSON(t, filepath.Join(c.Dir, "config.json"), func(config map[string]any) { config["pad_token_id"] = eos })
		got := classify(t, open(t, ref.New(), c.Dir, Options{}), Request{Inputs: [][]int32{
			ended, append(slices.Clone(ended), eos), c.Inputs[inside], {eos}, {eos, eos},
		}})
		for i, want := range [][]float32{c.Padded, c.Padded, c.Logits[inside], got[4]} {
			if !(farthest(got[i], want) <= 0.01) {
				t.Errorf("%s, input %d: got %v, want %v", name, i, got[i], want)
			}
		}
	}
}

func TestScoresAreTheSameHoweverInputsMeet(t *testing.T) {
	for _, format := range []kernels.Format{kernels.AsStored, kernels.Int8} {
		c := fixture.Classifier(t, "gpt2-2")
		inputs := append(c.Inputs, []int32{400, 401}) // so that the group has no common prefix
		cold := open(t, openCPU(t, 1), c.Dir, Options{Format: format, NoPrefixCache: true})
		warm := open(t, openCPU(t, 1), c.Dir, Options{Format: format, MaxBatchTokens: 7})
		want := classify(t, cold, separately(inputs)...)
		for _, requests := range [][]Request{{{Inputs: inputs}}, {{Inputs: inputs}}, separately(inputs)} {
			if got := classify(t, warm, requests...); !slices.EqualFunc(got, want, slices.Equal) {
				t.Errorf("got %v, want %v", got, want)
			}
		}
		if s := warm.Stats(); s.CachedTokens == 0 || s.PagesUsed != 0 || s.GeneratedTokens != 0 {
			t.Errorf("got %+v", s)
		}
	}
}

func TestAGroupIsPrefilledOnce(t *testing.T) {
	c := fixture.Classifier(t, "llama-1")
	e := open(t, ref.New(), c.Dir, Options{})
	context, short, long := c.Inputs[3], c.Inputs[6], c.Inputs[7] // of 20, 23 and 35 tokens
	scores := classify(t, e, Request{Inputs: [][]int32{short, long, short, context}})
	if got := e.Stats().PrefillTokens; got != 20+3+15 || !slices.Equal(scores[0], scores[2]) {
		t.Errorf("%d tokens were computed for %v", got, scores)
	}
}

func TestAGroupTooWideForThePoolIsScoredInParts(t *testing.T) {
	c := fixture.Classifier(t, "llama-1")
	var inputs [][]int32
	for i := range 20 { // 24 tokens in common, and from 0 to 38 of their own
		inputs = append(inputs, slices.Concat(slices.Repeat([]int32{7}, 24), slices.Repeat([]int32{int32(10 + i)}, i*7%20*2)))
	}
	inputs = append(inputs, inputs[3])
	roomy := open(t, ref.New(), c.Dir, Options{})
	want := classify(t, roomy, Request{Inputs: inputs})
	for _, overlap := range []bool{false, true} {
		e := open(t, &rig{Backend: ref.New(), overlap: overlap}, c.Dir, Options{KVPages: 8})
		got := classify(t, e, Request{Inputs: inputs})
		if computed := e.Stats().PrefillTokens; computed != roomy.Stats().PrefillTokens {
			t.Errorf("the parts computed %d tokens, and one group %d", computed, roomy.Stats().PrefillTokens)
		}
		for i, score := range append(got, classify(t, e, Request{Inputs: inputs}, Request{Inputs: inputs})...) {
			if !(farthest(score, want[i%len(want)]) <= 1e-4) {
				t.Errorf("score %d is %v, want %v", i, score, want[i%len(want)])
			}
		}
		if s := e.Stats(); s.Running+s.Waiting+s.PagesUsed != 0 {
			t.Errorf("afterwards the engine has %+v", s)
		}
	}
}

func TestClassifierRefusals(t *testing.T) {
	c := fixture.Classifier(t, "llama-1")
	e := open(t, ref.New(), c.Dir, Options{KVPages: 8})
	for _, test := range []struct {
		request Request
		code    Code
		mention string
	}{
		{Request{}, CodeInvalidRequest, "at least one token"},
		{Request{Prompt: []int32{512}}, CodeInvalidRequest, "512"},
		{Request{Inputs: [][]int32{{1}, {}}}, CodeInvalidRequest, "at least one token"},
		{Request{Prompt: ids(1, 65)}, CodeContextTooLong, "65 tokens exceed the context of 64"},
	} {
		_, err := e.Validate(test.request)
		if err := wantCode(t, err, test.code); !strings.Contains(err.Error(), test.mention) {
			t.Errorf("%q does not mention %q", err.Error(), test.mention)
		}
	}
	_, err := open(t, ref.New(), c.Dir, Options{KVPages: 2}).Validate(Request{Inputs: c.Inputs})
	wantCode(t, err, CodePagesFull)
}

func TestAScoreThatIsNotFiniteIsAnError(t *testing.T) {
	c := fixture.Classifier(t, "llama-1")
	fixture.EditTensors(t, filepath.Join(c.Dir, "model.safetensors"), func(tensors map[string]fixture.Tensor) {
		// Its values then overflow the KV cache.
		tensors["model.layers.0.input_layernorm.weight"] = fixture.NewTensor(kernels.F32, slices.Repeat([]float32{0x1p17}, 32), 32)
	})
	e := open(t, ref.New(), c.Dir, Options{})
	wantCode(t, read(t, submit(t.Context(), t, e, Request{Inputs: c.Inputs})[0]).Err, CodeInternal)
	if s := e.Stats(); e.Err() != nil || s.PagesUsed != 0 {
		t.Errorf("afterwards the engine has %+v and %v", s, e.Err())
	}
}
