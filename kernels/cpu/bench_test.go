package cpu

import (
	"fmt"
	"math/rand/v2"
	"testing"

	"github.com/penstock-llm/penstock/internal/floats"
	"github.com/penstock-llm/penstock/kernels"
)

// randomTensor repeats a short run of normal numbers, which is as good as any for timing.
func randomTensor(rows, cols int) kernels.Tensor {
	random, values := rand.New(rand.NewPCG(1, 2)), make([]float32, 65521)
	for i := range values {
		values[i] = float32(random.NormFloat64())
	}
	stored := make([]byte, 2*len(values))
	floats.Encode(stored, values, kernels.BF16)
	return kernels.Tensor{DType: kernels.BF16, Rows: rows, Cols: cols, Read: func(dst []byte, _ int) error {
		for len(dst) > 0 {
			dst = dst[copy(dst, stored):]
		}
		return nil
	}}
}

// timeStep fills a buffer with a random row for each token, and then times forward on it.
func timeStep(b *testing.B, backend kernels.Backend, runner kernels.Runner, batch *kernels.Batch, width int, forward func(kernels.Ops, kernels.Buffer)) {
	rows := len(batch.Tokens)
	in := must(backend.NewBuffer(kernels.BufferSpec{Rows: rows, Width: width}))
	table := must(backend.LoadMatrix(kernels.MatrixSpec{Parts: []kernels.Tensor{randomTensor(rows, width)}}))
	for i := range batch.Tokens {
		batch.Tokens[i] = int32(i)
	}
	step := func(forward func(kernels.Ops)) {
		must(0, runner.Submit(batch, forward))
		must(runner.Collect())
	}
	step(func(ops kernels.Ops) { ops.Embed(in, table, nil) })
	for b.Loop() {
		step(func(ops kernels.Ops) { forward(ops, in) })
	}
}

func reportRates(b *testing.B, multiplies, bytes int) {
	perNanosecond := float64(b.N) / float64(b.Elapsed().Nanoseconds())
	b.ReportMetric(2*float64(multiplies)*perNanosecond, "GOPS")
	b.ReportMetric(float64(bytes)*perNanosecond, "GB/s")
}

func plainStep(backend kernels.Backend, rows int) (kernels.Runner, *kernels.Batch) {
	spec := kernels.RunnerSpec{Layers: 1, Heads: 1, KVHeads: 1, HeadSize: 2, PageSize: rows, Pages: 1, MaxRows: rows}
	return must(backend.NewRunner(spec)), &kernels.Batch{
		Tokens: make([]int32, rows),
		Groups: []kernels.Group{{Branches: []kernels.Branch{{Rows: rows, Pages: []int32{0}}}}},
	}
}

func BenchmarkLinear(b *testing.B) {
	for format, name := range []string{kernels.AsStored: "bf16", kernels.Int8: "int8"} {
		for _, shape := range [][2]int{{576, 3072}, {1536, 576}, {2048, 16384}, {8192, 2048}} {
			for _, rows := range []int{1, 7, 512} {
				b.Run(fmt.Sprintf("%s/%dto%d/%drows", name, shape[0], shape[1], rows), func(b *testing.B) {
					backend := open(b, instructionSets()[0], 0)
					spec := kernels.MatrixSpec{Parts: []kernels.Tensor{randomTensor(shape[1], shape[0])}, Format: kernels.Format(format)}
					// Enough matrices that they come from memory, as a model's do.
					var matrices []kernels.Matrix
					bytes := 0
					for bytes < 256<<20 {
						matrices = append(matrices, must(backend.LoadMatrix(spec)))
						bytes += int(matrices[0].Bytes())
					}
					out := must(backend.NewBuffer(kernels.BufferSpec{Rows: rows, Width: shape[1]}))
					runner, batch := plainStep(backend, rows)
					timeStep(b, backend, runner, batch, shape[0], func(ops kernels.Ops, in kernels.Buffer) {
						for _, m := range matrices {
							ops.Linear(out, in, m)
						}
					})
					reportRates(b, len(matrices)*rows*shape[0]*shape[1], bytes)
				})
			}
		}
	}
}

func BenchmarkAttention(b *testing.B) {
	const shared, tail, pageSize = 43, 2, 32
	for _, spec := range []kernels.RunnerSpec{
		{Layers: 120, Heads: 9, KVHeads: 3, HeadSize: 64},
		{Layers: 48, Heads: 32, KVHeads: 8, HeadSize: 64},
		{Layers: 24, Heads: 32, KVHeads: 8, HeadSize: 128},
	} {
		for _, c := range []struct{ branches, rows int }{{1, 1}, {7, 1}, {1, 512}} {
			b.Run(fmt.Sprintf("%dx%d/%dbranches/%drows", spec.Heads, spec.HeadSize, c.branches, c.rows), func(b *testing.B) {
				backend, rows := open(b, instructionSets()[0], 0), c.branches*c.rows
				spec.PageSize, spec.Pages, spec.MaxRows = pageSize, shared+tail*c.branches, rows
				runner := must(backend.NewRunner(spec))
				touch := &kernels.Batch{}
				for page := range int32(spec.Pages) {
					touch.Copies = append(touch.Copies, kernels.PageCopy{From: (page + 1) % int32(spec.Pages), To: page})
				}
				must(0, runner.Submit(touch, func(kernels.Ops) {}))
				must(runner.Collect())

				group := kernels.Group{}
				if c.branches > 1 {
					group.SharedPages = shared
				}
				for i := range c.branches {
					branch := kernels.Branch{Position: (shared+tail)*pageSize - c.rows, Rows: c.rows}
					for page := range shared + tail {
						branch.Pages = append(branch.Pages, int32(page+page/shared*i*tail))
					}
					group.Branches = append(group.Branches, branch)
				}
				out := must(backend.NewBuffer(kernels.BufferSpec{Rows: rows, Width: spec.Heads * spec.HeadSize}))
				batch := &kernels.Batch{Tokens: make([]int32, rows), Groups: []kernels.Group{group}}
				timeStep(b, backend, runner, batch, (spec.Heads+2*spec.KVHeads)*spec.HeadSize, func(ops kernels.Ops, qkv kernels.Buffer) {
					for i := range spec.Layers {
						layer := kernels.Attention{Layer: i, Scale: 0.1}
						ops.RotateStore(qkv, layer)
						ops.Attend(out, qkv, layer)
					}
				})
				visible := (shared+tail)*pageSize - c.rows/2
				reportRates(b, spec.Layers*rows*spec.Heads*2*spec.HeadSize*visible, spec.Pages*int(spec.PageBytes()))
			})
		}
	}
}

func BenchmarkSample(b *testing.B) {
	for name, sampling := range map[string]*kernels.Sampling{
		"greedy": {RepetitionPenalty: 1, TopP: 1},
		"plain":  {RepetitionPenalty: 1, Temperature: 1, TopP: 1},
		"chat":   {RepetitionPenalty: 1, Temperature: 0.9, TopK: 80, TopP: 1, MinP: 0.05},
		"top-p":  {RepetitionPenalty: 1, Temperature: 1, TopP: 0.9},
	} {
		b.Run(name, func(b *testing.B) {
			const rows, vocabulary = 7, 49152
			backend := open(b, instructionSets()[0], 0)
			runner, batch := plainStep(backend, rows)
			for i := range int32(rows) {
				batch.Outputs = append(batch.Outputs, i)
				batch.Draws = append(batch.Draws, kernels.Draw{Output: i, Sampling: sampling, Key: uint64(i)})
			}
			timeStep(b, backend, runner, batch, vocabulary, func(ops kernels.Ops, logits kernels.Buffer) { ops.Sample(logits, 0) })
		})
	}
}
