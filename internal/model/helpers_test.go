package model

import (
	"maps"
	"math"
	"path/filepath"
	"testing"

	"github.com/penstock-llm/penstock/internal/testing/fixture"
	"github.com/penstock-llm/penstock/internal/testing/testutil"
	"github.com/penstock-llm/penstock/kernels"
	"github.com/penstock-llm/penstock/kernels/cpu"
	"github.com/penstock-llm/penstock/kernels/ref"
)

// tolerance bounds the mean difference from transformers' logprobs, and worstTolerance that of any
// one token. What remains is the rounding of keys and values to 16 bits.
const tolerance, worstTolerance = 0.005, 0.05

// roundedActivations bounds the mean where the CPU multiplies with integer weights, in 8 bits.
const roundedActivations = 0.06

// withConfig copies a tiny model, and edits its config.json.
func withConfig(t testing.TB, name string, set map[string]any, remove ...string) string {
	t.Helper()
	return editConfig(t, fixture.Tiny(t, name), set, remove...)
}

func editConfig(t testing.TB, original string, set map[string]any, remove ...string) string {
	t.Helper()
	dir := fixture.Copy(t, original)
	fixture.EditJSON(t, filepath.Join(dir, "config.json"), func(config map[string]any) {
		maps.Copy(config, set)
		for _, key := range remove {
			delete(config, key)
		}
	})
	return dir
}

type tensors = map[string]fixture.Tensor

// withTensors copies a tiny model, and edits each of its safetensors files.
func withTensors(t testing.TB, name string, edit func(tensors)) string {
	t.Helper()
	return editTensors(t, fixture.Tiny(t, name), edit)
}

func editTensors(t testing.TB, original string, edit func(tensors)) string {
	t.Helper()
	dir := fixture.Copy(t, original)
	for _, path := range testutil.Must(filepath.Glob(filepath.Join(dir, "*.safetensors"))) {
		fixture.EditTensors(t, path, edit)
	}
	return dir
}

func newBackend(t testing.TB, name string) kernels.Backend {
	t.Helper()
	backend := ref.New()
	if name == "cpu" {
		backend = testutil.Must(cpu.New(cpu.Options{}))
	}
	t.Cleanup(func() {
		if err := backend.Close(); err != nil {
			t.Error(err)
		}
	})
	return backend
}

// sequence runs a model on one sequence at a time.
type sequence struct {
	t      testing.TB
	model  *Model
	runner kernels.Runner
	pages  []int32
}

const pageSize = 8

// open loads a model with room for a sequence as long as a step.
func open(t testing.TB, backend, dir string, o Options) *sequence {
	t.Helper()
	device := newBackend(t, backend)
	return newSequence(t, device, testutil.Must(Load(device, dir, o)))
}

func newSequence(t testing.TB, device kernels.Backend, model *Model) *sequence {
	t.Helper()
	return newSequenceWith(t, device, model, model.RunnerSpec())
}

func newSequenceWith(t testing.TB, device kernels.Backend, model *Model, spec kernels.RunnerSpec) *sequence {
	t.Helper()
	s := &sequence{t: t, model: model}
	spec.PageSize, spec.Pages = pageSize, spec.MaxRows/pageSize+1
	s.runner = testutil.Must(device.NewRunner(spec))
	for page := range spec.Pages {
		s.pages = append(s.pages, int32(page))
	}
	return s
}

func openTiny(t testing.TB, backend, dir string) *sequence {
	t.Helper()
	return open(t, backend, dir, Options{MaxRows: 64})
}

// batch holds tokens at a position, with no outputs.
func (s *sequence) batch(tokens []int32, position int) *kernels.Batch {
	branch := kernels.Branch{Position: position, Rows: len(tokens), Tables: s.model.RunnerSpec().SameTables(s.pages[:(position+len(tokens)-1)/pageSize+1])}
	return &kernels.Batch{Tokens: tokens, Groups: []kernels.Group{{Branches: []kernels.Branch{branch}}}}
}

// run runs a step without the head.
func (s *sequence) run(batch *kernels.Batch, body func(kernels.Ops)) *kernels.Result {
	s.t.Helper()
	return testutil.Must(kernels.RunStep(s.runner, batch, body, nil, nil))
}

func (s *sequence) sample(batch *kernels.Batch, samples ...kernels.Sample) []kernels.SampledToken {
	s.t.Helper()
	return testutil.Must(kernels.RunStep(s.runner, batch, s.model.Forward, samples, s.model.Sample)).Tokens
}

func (s *sequence) logits(batch *kernels.Batch) []float32 {
	s.t.Helper()
	return testutil.Must(kernels.RunStep(s.runner, batch, s.model.Forward, nil, s.model.ExportLogits)).Values
}

// score runs the tokens from position on, step at a time, and gives the logprob of each successor.
func (s *sequence) score(tokens []int32, position, step int) (logprobs []float32) {
	s.t.Helper()
	for ; position < len(tokens)-1; position += step {
		batch := s.batch(tokens[position:min(position+step, len(tokens)-1)], position)
		var samples []kernels.Sample
		for row := range int32(len(batch.Tokens)) {
			batch.Outputs = append(batch.Outputs, row)
			samples = append(samples, kernels.Sample{Output: row, Token: tokens[position+int(row)+1]})
		}
		for _, sampled := range s.sample(batch, samples...) {
			logprobs = append(logprobs, sampled.Logprob)
		}
	}
	return logprobs
}

func (s *sequence) prefill(tokens []int32) []float32 { return s.score(tokens, 0, len(tokens)) }

// generate continues a prompt greedily.
func (s *sequence) generate(prompt []int32, count int) (generated []int32) {
	s.t.Helper()
	greedy := &kernels.Sampling{RepetitionPenalty: 1, TopP: 1}
	for input, position := prompt, 0; len(generated) < count; {
		batch := s.batch(input, position)
		batch.Outputs = []int32{int32(len(input) - 1)}
		token := s.sample(batch, kernels.Sample{Sampling: greedy})[0].Token
		generated, position, input = append(generated, token), position+len(input), []int32{token}
	}
	return generated
}

func meanDifference(t testing.TB, got, want []float32) float64 {
	t.Helper()
	if len(got) != len(want) || len(got) == 0 {
		t.Fatalf("got %d numbers, want %d", len(got), len(want))
	}
	sum := 0.0
	for i := range got {
		sum += math.Abs(float64(got[i] - want[i]))
	}
	return sum / float64(len(got))
}

func wantClose(t testing.TB, what string, got, want []float32) {
	t.Helper()
	wantWithin(t, what, got, want, tolerance, worstTolerance)
}

// wantWithin bounds the mean difference and the worst, since one wrong token hardly moves the mean.
func wantWithin(t testing.TB, what string, got, want []float32, meanLimit, worstLimit float64) {
	t.Helper()
	mean, worst := meanDifference(t, got, want), 0.0
	for i := range got {
		worst = max(worst, math.Abs(float64(got[i]-want[i])))
	}
	t.Logf("%s: mean difference %.5f, worst %.5f", what, mean, worst)
	if !(mean <= meanLimit && worst <= worstLimit) {
		t.Errorf("%s: the limits are a mean of %v and a worst of %v", what, meanLimit, worstLimit)
	}
}

func logSoftmax(logits []float32, token int32) float32 {
	sum := 0.0
	for _, logit := range logits {
		sum += math.Exp(float64(logit - logits[token]))
	}
	return float32(-math.Log(sum))
}
