//go:build cuda

package cuda

import (
	"math"
	"slices"
	"strings"
	"testing"

	"github.com/penstock-llm/penstock/internal/testing/testutil"
	"github.com/penstock-llm/penstock/kernels"
	"github.com/penstock-llm/penstock/kernels/internal/conformance"
	"github.com/penstock-llm/penstock/kernels/ref"
)

func allChecks(b *backend) []conformance.Check {
	return append(conformance.Checks(), conformance.ArithmeticChecks(b.Device())...)
}

func checksNamed(b *backend, parts ...string) []conformance.Check {
	return slices.DeleteFunc(allChecks(b), func(c conformance.Check) bool {
		return !slices.ContainsFunc(parts, func(part string) bool { return strings.Contains(c.Name, part) })
	})
}

func TestConformance(t *testing.T) {
	b := openUntested(t)
	runChecks(t, b, b, allChecks(b))
}

func TestLargeMatmulsWithoutCuBLASLt(t *testing.T) {
	b := openUntested(t)
	b.cublasLt = nil
	runChecks(t, b, b, slices.DeleteFunc(checksNamed(b, " 130", "layer/F8"), func(c conformance.Check) bool {
		return strings.Contains(c.Name, " in int8") // which never uses it
	}))
}

// farPages moves every page past the first 2^32 numbers of its layer.
type farPages struct{ kernels.Backend }

type farRunner struct {
	kernels.Runner
	first int32
}

func (f farPages) NewRunner(spec kernels.RunnerSpec) (kernels.Runner, error) {
	if len(spec.Layers) == 0 {
		return f.Backend.NewRunner(spec)
	}
	first := 1<<33/(spec.PageBytes()/int64(len(spec.Layers))) + 1
	spec.Pages += int(first)
	runner, err := f.Backend.NewRunner(spec)
	return farRunner{runner, int32(first)}, err
}

func (f farRunner) Forward(batch *kernels.Batch, body func(kernels.Ops)) error {
	moved := kernels.Batch{Tokens: batch.Tokens}
	for _, c := range batch.Copies {
		moved.Copies = append(moved.Copies, kernels.PageCopy{Cache: c.Cache, From: c.From + f.first, To: c.To + f.first})
	}
	for _, group := range batch.Groups {
		group.Branches = slices.Clone(group.Branches)
		for i, branch := range group.Branches {
			tables := make([]kernels.PageTable, len(branch.Tables))
			for cache, pages := range branch.Tables {
				for _, page := range pages {
					tables[cache] = append(tables[cache], page+f.first)
				}
			}
			group.Branches[i].Tables = tables
		}
		moved.Groups = append(moved.Groups, group)
	}
	return f.Runner.Forward(&moved, body)
}

func needMemory(t *testing.T, b *backend, bytes int64) {
	if free := b.Device().FreeMemory; free < bytes {
		t.Skipf("this needs %d GiB of the GPU's memory, and %d are free", bytes>>30, free>>30)
	}
}

func TestPagesBeyond32BitIndices(t *testing.T) {
	b := openUntested(t)
	needMemory(t, b, 17<<30)
	runChecks(t, b, farPages{b}, slices.DeleteFunc(checksNamed(b, "headSize:128", "headSize:40"), func(c conformance.Check) bool {
		return strings.HasPrefix(c.Name, "encoder/") // which has no pages
	}))
}

// tallMatrix has over 2^31 numbers. They are zeros but in its last rows, which take several strips to load.
func tallMatrix(t *testing.T, b *backend, format kernels.Format) (m *matrix, value func(row, col int) float32) {
	needMemory(t, b, 5<<30)
	const cols, lastRows = 4096, 2100
	const first = 1 << 31 / cols
	value = func(row, col int) float32 {
		if row < first {
			return 0
		}
		return float32((row*7+col)%255 - 127) // which both formats hold exactly
	}
	testutil.Must(0, b.within(func() error {
		m = testutil.Must(b.newMatrix(kernels.MatrixSpec{Parts: []kernels.Tensor{{Rows: first + lastRows, Cols: cols}}, Format: format}))
		testutil.Must(0, b.clear(m.weights, m.rows*m.rowBytes()))
		return b.packPart(m, tensorOf(lastRows, cols, func(row, col int) float32 { return value(first+row, col) }), first, 1)
	}))
	return m, value
}

func TestEmbeddingBeyond32BitIndices(t *testing.T) {
	for _, format := range []kernels.Format{kernels.AsStored, kernels.Int8} {
		t.Run(format.String(), func(t *testing.T) {
			b := openUntested(t)
			m, value := tallMatrix(t, b, format)
			tokens := []int32{0, 1 << 19, int32(m.rows - 1)}
			out := testutil.Must(b.NewBuffer(kernels.BufferSpec{Rows: len(tokens), Width: m.cols}))
			values := step(plainRunner(b), plainBatch(tokens...), func(ops kernels.Ops) {
				ops.Embed(out, m, nil, nil)
				ops.Export(out)
			}).Values
			for i := range len(tokens) * m.cols {
				if row, col := int(tokens[i/m.cols]), i%m.cols; values[i] != value(row, col) {
					t.Fatalf("row %d, column %d is %v, want %v", row, col, values[i], value(row, col))
				}
			}
		})
	}
}

// tableModel has a row of logits for each token.
func tableModel(logits kernels.Buffer, table kernels.Matrix) (body, head func(kernels.Ops)) {
	body = func(ops kernels.Ops) { ops.Embed(logits.Slice(0, ops.Rows()), table, nil, nil) }
	head = func(ops kernels.Ops) { ops.SampleLogits(logits.Slice(0, ops.Outputs()), 0) }
	return body, head
}

func TestPlaceholdersSurviveGrowingBuffers(t *testing.T) {
	const vocabulary = 30
	sampled := func(b kernels.Backend) (tokens []int32) {
		table := tableOf(b, vocabulary, vocabulary, func(row, col int) float32 { return float32((row*11 + col*7) % vocabulary) })
		body, head := tableModel(testutil.Must(b.NewBuffer(kernels.BufferSpec{Rows: 1, Width: vocabulary, Precise: true})), table)
		runner, batch := plainRunner(b), plainBatch(3)
		greedy := kernels.Sample{Sampling: &kernels.Sampling{RepetitionPenalty: 2, TopP: 1}, TopLogprobs: 200}
		for i := range int32(vocabulary / 2) {
			greedy.Prompt = append(greedy.Prompt, 2*i)
		}
		for _, samples := range []int{1, 250} {
			testutil.Must(0, runner.Forward(batch, body))
			testutil.Must(0, runner.Sample(slices.Repeat([]kernels.Sample{greedy}, samples), head))
			batch.Placeholders = []kernels.Placeholder{{}}
		}
		for range 2 {
			for _, token := range testutil.Must(runner.Collect()).Tokens {
				tokens = append(tokens, token.Token, int32(len(token.TopLogprobs)), token.TopLogprobs[vocabulary-1].Token)
			}
		}
		return tokens
	}
	if got, want := sampled(openUntested(t)), sampled(ref.New()); !slices.Equal(got, want) {
		t.Errorf("got %v, want %v", got, want)
	}
}

func TestLogitsThatAreNotFiniteGiveValidTokens(t *testing.T) {
	const vocabulary = 37
	b, nan, inf := openUntested(t), float32(math.NaN()), float32(math.Inf(1))
	rows := [][2]float32{{nan, nan}, {nan, 1}, {inf, 1}, {-inf, -inf}} // one token's logit, and the others'
	table := tableOf(b, len(rows), vocabulary, func(row, col int) float32 { return rows[row][min(col^5, 1)] })
	batch := plainBatch(0, 1, 2, 3)
	var samples []kernels.Sample
	for _, output := range batch.Outputs {
		sampling := &kernels.Sampling{RepetitionPenalty: 2, Temperature: 1, TopK: 3, TopP: 0.5}
		samples = append(samples, kernels.Sample{Output: output, Sampling: sampling, Prompt: []int32{5}, TopLogprobs: 3})
	}
	logits := testutil.Must(b.NewBuffer(kernels.BufferSpec{Rows: len(rows), Width: vocabulary, Precise: true}))
	body, head := tableModel(logits, table)
	for i, token := range testutil.Must(kernels.RunStep(plainRunner(b), batch, body, samples, head)).Tokens {
		for _, c := range append(token.TopLogprobs, token.Candidate) {
			if c.Token < 0 || c.Token >= vocabulary || math.Abs(float64(c.Logprob)) < math.MaxFloat32 {
				t.Errorf("logits of %v gave %+v", rows[i], token)
			}
		}
	}
}

func TestImpossibleRunnersAreRefused(t *testing.T) {
	b := openUntested(t)
	for complaint, c := range map[string]struct{ heads, headSize, pages int }{
		"264 dimensions":          {1, 264, 1},
		"65 of the model's heads": {65, 64, 1},
		"lower --kv-pages":        {1, 8, 1 << 26},
		"MB more are needed":      {1, 256, 1 << 24},
	} {
		layers := slices.Repeat([]kernels.LayerSpec{{Heads: c.heads, KVHeads: 1, HeadSize: c.headSize}}, 8)
		spec := kernels.RunnerSpec{Layers: layers, PageSize: 32, Pages: c.pages, MaxRows: 8}
		if _, err := b.NewRunner(spec); err == nil || !strings.Contains(err.Error(), complaint) {
			t.Errorf("got %v, want an error with %q", err, complaint)
		}
	}
}

func TestPeakIsMeasured(t *testing.T) {
	b := openUntested(t)
	owned := len(b.owned)
	if peak := testutil.Must(b.MeasurePeak()); !(peak.Bytes > 0 && peak.Operations > 0) || math.IsInf(peak.Bytes+peak.Operations, 0) {
		t.Errorf("the peak is %+v", peak)
	}
	if len(b.owned) != owned {
		t.Error("measuring kept some of its memory")
	}
}
