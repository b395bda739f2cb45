package cpu

import (
	"cmp"
	"fmt"
	"math/rand/v2"
	"os"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/penstock-llm/penstock/internal/base/floats"
	"github.com/penstock-llm/penstock/internal/testing/testutil"
	"github.com/penstock-llm/penstock/kernels"
)

// weightType is how a matrix is stored.
type weightType struct {
	dtype kernels.DType
	group int
}

var (
	bf16        = weightType{dtype: kernels.BF16}
	f32         = weightType{dtype: kernels.F32}
	mx4         = weightType{dtype: kernels.MX4}
	weightTypes = []weightType{bf16, {kernels.I8, 0}, {kernels.F8, 0}, {kernels.U4, 128}, {kernels.U4, 64}, {kernels.U4, 32}}
)

func (w weightType) String() string {
	if w.group > 0 {
		return fmt.Sprintf("%vby%d", w.dtype, w.group)
	}
	return w.dtype.String()
}

// random repeats a few rows of random numbers.
func (w weightType) random(rows, cols int) kernels.MatrixSpec {
	const distinct = 13
	t := kernels.Tensor{DType: w.dtype, Rows: rows, Cols: cols, Group: w.group}
	random, stored := rand.New(rand.NewPCG(1, 2)), make([]byte, distinct*t.RowBytes())
	for row := range slices.Chunk(stored, t.RowBytes()) {
		floats.Encode(row, slices.Repeat([]float32{0.01, 8}, cols)[:t.ScaleBytes()/4], kernels.F32)
		for i := 0; w == mx4 && i < t.ScaleBytes(); i++ {
			row[i] = uint8(119 + random.IntN(3))
		}
		for number := range slices.Chunk(row[t.ScaleBytes():], max(w.dtype.Size(), 1)) {
			if x := float32(random.NormFloat64()); w.dtype.Format() == kernels.AsStored {
				floats.Encode(number, []float32{x}, w.dtype)
			} else {
				number[0] = floats.ToF8(100 * x) // a valid code in every type
			}
		}
	}
	t.Read = func(dst []byte, first int) error {
		for from := first % distinct * t.RowBytes(); len(dst) > 0; from = 0 {
			dst = dst[copy(dst, stored[from:]):]
		}
		return nil
	}
	return kernels.MatrixSpec{Parts: []kernels.Tensor{t}, Format: w.dtype.Format()}
}

func (w weightType) experts(count, chosen, hidden, inner int) kernels.ExpertsSpec {
	up, down := w.random(count*inner, hidden).Parts[0], w.random(count*hidden, inner).Parts[0]
	return kernels.ExpertsSpec{
		Count: count, TopK: chosen, Limit: 7, MaxRows: 512, Gate: up, Up: up, Down: down,
		GateBias: make([]float32, up.Rows), UpBias: make([]float32, up.Rows), DownBias: make([]float32, down.Rows),
	}
}

// openChosen heeds PENSTOCK_CPU_ISA, so that each instruction set can be timed.
func openChosen(b *testing.B) kernels.Backend {
	return open(b, testutil.Must(chooseSet(candidates, os.Getenv(isaVariable), nil)), 0)
}

// randomRows fills a buffer with a random row for each token.
func randomRows(backend kernels.Backend, runner kernels.Runner, batch *kernels.Batch, width int) kernels.Buffer {
	rows := len(batch.Tokens)
	in := testutil.Must(backend.NewBuffer(kernels.BufferSpec{Rows: rows, Width: width}))
	table := testutil.Must(backend.LoadMatrix(bf16.random(rows, width)))
	for i := range batch.Tokens {
		batch.Tokens[i] = int32(i)
	}
	testutil.Must(kernels.RunStep(runner, batch, func(ops kernels.Ops) { ops.Embed(in, table, nil, nil) }, nil, nil))
	return in
}

// timeStep times body on random rows.
func timeStep(b *testing.B, backend kernels.Backend, runner kernels.Runner, batch *kernels.Batch, width int, body func(kernels.Ops, kernels.Buffer)) {
	in := randomRows(backend, runner, batch, width)
	for b.Loop() {
		testutil.Must(kernels.RunStep(runner, batch, func(ops kernels.Ops) { body(ops, in) }, nil, nil))
	}
}

func reportRates(b *testing.B, multiplies, bytes int) {
	perNanosecond := float64(b.N) / float64(b.Elapsed().Nanoseconds())
	if multiplies > 0 {
		b.ReportMetric(2*float64(multiplies)*perNanosecond, "GOPS")
	}
	b.ReportMetric(float64(bytes)*perNanosecond, "GB/s")
}

func plainStep(backend kernels.Backend, rows int) (kernels.Runner, *kernels.Batch) {
	spec := kernels.RunnerSpec{PageSize: 1, MaxRows: rows}
	return testutil.Must(backend.NewRunner(spec)), &kernels.Batch{
		Tokens: make([]int32, rows),
		Groups: []kernels.Group{{Branches: []kernels.Branch{{Rows: rows}}}},
	}
}

func BenchmarkLinear(b *testing.B) {
	for _, weights := range weightTypes {
		for _, shape := range [][2]int{{576, 3072}, {1536, 576}, {2048, 16384}, {8192, 2048}} {
			for _, rows := range []int{1, 7, 56, 512} {
				if shape[0]%max(weights.group, 1) != 0 {
					continue
				}
				b.Run(fmt.Sprintf("%v/%dto%d/%drows", weights, shape[0], shape[1], rows), func(b *testing.B) {
					backend := openChosen(b)
					spec := weights.random(shape[1], shape[0])
					// Enough matrices that they come from memory, as a model's do.
					var matrices []kernels.Matrix
					bytes := 0
					for bytes < 256<<20 {
						matrices = append(matrices, testutil.Must(backend.LoadMatrix(spec)))
						bytes += int(matrices[0].Bytes())
					}
					out := testutil.Must(backend.NewBuffer(kernels.BufferSpec{Rows: rows, Width: shape[1]}))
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

// BenchmarkMoE is a layer of gpt-oss-20b. Each step routes its rows afresh, so that the weights come from memory.
func BenchmarkMoE(b *testing.B) {
	const count, chosen, width = 32, 4, 2880
	var work Operation
	backend := testutil.Must(New(Options{OnOperation: func(op Operation) {
		work.Bytes, work.Operations = work.Bytes+op.Bytes, work.Operations+op.Operations
	}}))
	defer backend.Close()
	experts, random := testutil.Must(backend.LoadExperts(mx4.experts(count, chosen, width, width))), rand.New(rand.NewPCG(1, 2))
	for _, rows := range []int{1, 7, 56, 512} {
		b.Run(fmt.Sprintf("%drows", rows), func(b *testing.B) {
			out := testutil.Must(backend.NewBuffer(kernels.BufferSpec{Rows: rows, Width: width}))
			scores := testutil.Must(backend.NewBuffer(kernels.BufferSpec{Rows: rows, Width: count, Precise: true}))
			runner, batch := plainStep(backend, rows)
			work = Operation{}
			timeStep(b, backend, runner, batch, width, func(ops kernels.Ops, in kernels.Buffer) {
				for i := range rows * count {
					Row(scores, i/count)[i%count] = random.Float32()
				}
				ops.MoE(out, in, scores, experts)
			})
			reportRates(b, int(work.Operations)/2/b.N, int(work.Bytes)/b.N)
		})
	}
}

func BenchmarkLoadExperts(b *testing.B) {
	spec, bytes := mx4.experts(32, 4, 2880, 2880), 0
	for b.Loop() {
		backend := testutil.Must(New(Options{}))
		bytes = int(testutil.Must(backend.LoadExperts(spec)).Bytes())
		testutil.Must(0, backend.Close())
	}
	reportRates(b, 0, bytes)
}

func BenchmarkAttend(b *testing.B) {
	const shared, tail, pageSize = 43, 2, 32
	for _, shape := range []struct {
		layers, heads, kvHeads, headSize int
		fp8                              bool
	}{
		{120, 9, 3, 64, false},
		{48, 32, 8, 64, false},
		{24, 32, 8, 128, false},
		{48, 32, 8, 64, true},
		{24, 32, 8, 128, true},
	} {
		for _, c := range []struct{ branches, rows int }{{1, 1}, {7, 1}, {1, 512}} {
			b.Run(fmt.Sprintf("%dx%d/fp8=%t/%dbranches/%drows", shape.heads, shape.headSize, shape.fp8, c.branches, c.rows), func(b *testing.B) {
				backend, rows := openChosen(b), c.branches*c.rows
				spec := kernels.RunnerSpec{
					Layers:   slices.Repeat([]kernels.LayerSpec{{Heads: shape.heads, KVHeads: shape.kvHeads, HeadSize: shape.headSize}}, shape.layers),
					PageSize: pageSize, Pages: shared + tail*c.branches, MaxRows: rows, FP8Cache: shape.fp8,
				}
				runner := testutil.Must(backend.NewRunner(spec))
				touch := &kernels.Batch{}
				for page := range int32(spec.Pages) {
					touch.Copies = append(touch.Copies, kernels.PageCopy{From: (page + 1) % int32(spec.Pages), To: page})
				}
				testutil.Must(kernels.RunStep(runner, touch, func(kernels.Ops) {}, nil, nil))

				group := kernels.Group{}
				if c.branches > 1 {
					group.SharedPages = shared
				}
				for i := range c.branches {
					branch := kernels.Branch{Position: (shared+tail)*pageSize - c.rows, Rows: c.rows, Tables: spec.SameTables(nil)}
					for page := range shared + tail {
						branch.Tables[0] = append(branch.Tables[0], int32(page+page/shared*i*tail))
					}
					group.Branches = append(group.Branches, branch)
				}
				out := testutil.Must(backend.NewBuffer(kernels.BufferSpec{Rows: rows, Width: shape.heads * shape.headSize}))
				batch := &kernels.Batch{Tokens: make([]int32, rows), Groups: []kernels.Group{group}}
				timeStep(b, backend, runner, batch, (shape.heads+2*shape.kvHeads)*shape.headSize, func(ops kernels.Ops, qkv kernels.Buffer) {
					for i := range shape.layers {
						ops.Attend(out, qkv, kernels.Attention{Layer: i, Scale: 0.1})
					}
				})
				visible := (shared+tail)*pageSize - c.rows/2
				reportRates(b, shape.layers*rows*shape.heads*2*shape.headSize*visible, spec.Pages*int(spec.PageBytes()))
			})
		}
	}
}

// BenchmarkWindow should take as long far into a context as near its start.
func BenchmarkWindow(b *testing.B) {
	const heads, kvHeads, size, pageSize = 64, 8, 64, 32
	for _, rows := range []int{1, 512} {
		for _, position := range []int{1 << 10, 1 << 17} {
			b.Run(fmt.Sprintf("%drows/at%d", rows, position), func(b *testing.B) {
				backend := openChosen(b)
				runner := testutil.Must(backend.NewRunner(kernels.RunnerSpec{Layers: []kernels.LayerSpec{{Heads: heads, KVHeads: kvHeads, HeadSize: size, Window: 128}}, PageSize: pageSize, Pages: 1, MaxRows: rows}))
				branch := kernels.Branch{Position: position - rows, Rows: rows, Tables: []kernels.PageTable{make([]int32, position/pageSize)}}
				batch := &kernels.Batch{Tokens: make([]int32, rows), Groups: []kernels.Group{{Branches: []kernels.Branch{branch}}}}
				out := testutil.Must(backend.NewBuffer(kernels.BufferSpec{Rows: rows, Width: heads * size}))
				timeStep(b, backend, runner, batch, (heads+2*kvHeads)*size, func(ops kernels.Ops, qkv kernels.Buffer) {
					for range 12 {
						ops.Attend(out, qkv, kernels.Attention{Scale: 0.1})
					}
				})
			})
		}
	}
}

// BenchmarkEncoder is a layer of MiniLM, on two inputs of 256 tokens. It reports each operation's best time.
func BenchmarkEncoder(b *testing.B) {
	const heads, size, inner, length = 12, 32, 1536, 256
	const width, rows = heads * size, 2 * length
	for _, weights := range []weightType{{dtype: kernels.I8}, f32} {
		b.Run(weights.String(), func(b *testing.B) {
			best := map[string]time.Duration{}
			backend := testutil.Must(New(Options{OnOperation: func(op Operation) { best[op.Name] = min(cmp.Or(best[op.Name], op.Time), op.Time) }}))
			defer backend.Close()
			linear := func(inputs, outputs int, activation kernels.Activation) (kernels.Matrix, kernels.Buffer) {
				spec := weights.random(outputs, inputs)
				spec.Activation = activation
				return testutil.Must(backend.LoadMatrix(spec)), testutil.Must(backend.NewBuffer(kernels.BufferSpec{Rows: rows, Width: outputs}))
			}
			toQKV, qkv := linear(width, 3*width, kernels.Identity)
			output, delta := linear(width, width, kernels.Identity)
			up, activated := linear(width, inner, kernels.ExactGELU)
			down, x := linear(inner, width, kernels.Identity)
			ones := testutil.Must(backend.LoadVector(slices.Repeat([]float32{1}, width)))
			norm := kernels.Norm{Weight: ones, Bias: ones, Epsilon: 1e-12, Centered: true, Post: true}
			table := testutil.Must(backend.LoadMatrix(weights.random(rows, width)))
			runner, batch := encoderStep(backend, kernels.LayerSpec{Heads: heads, KVHeads: heads, HeadSize: size}, length, length)
			timeStep(b, backend, runner, batch, width, func(ops kernels.Ops, residual kernels.Buffer) {
				ops.Embed(residual, table, table, table)
				ops.AddNorm(x, residual, delta, norm)
				ops.Linear(qkv, x, toQKV)
				ops.Attend(x, qkv, kernels.Attention{Scale: 1e-3})
				ops.Linear(delta, x, output)
				ops.AddNorm(x, residual, delta, norm)
				ops.Linear(activated, x, up)
				ops.Linear(delta, activated, down)
			})
			for name, took := range best {
				b.ReportMetric(float64(took.Microseconds()), "µs/"+strings.TrimPrefix(name, "linear "))
			}
		})
	}
}

// eachHeight runs a benchmark on a step of decoding's size, and on one of a prompt's.
func eachHeight(b *testing.B, benchmark func(b *testing.B, backend kernels.Backend, rows int)) {
	for _, rows := range []int{7, 512} {
		b.Run(fmt.Sprintf("%drows", rows), func(b *testing.B) { benchmark(b, openChosen(b), rows) })
	}
}

const hidden = 2048

func BenchmarkEmbed(b *testing.B) {
	eachHeight(b, func(b *testing.B, backend kernels.Backend, rows int) {
		table := testutil.Must(backend.LoadMatrix(weightType{dtype: kernels.I8}.random(rows, hidden)))
		runner, batch := plainStep(backend, rows)
		timeStep(b, backend, runner, batch, hidden, func(ops kernels.Ops, out kernels.Buffer) { ops.Embed(out, table, nil, nil) })
		reportRates(b, 0, (1+4)*rows*hidden)
	})
}

func BenchmarkAddNorm(b *testing.B) {
	eachHeight(b, func(b *testing.B, backend kernels.Backend, rows int) {
		spec := kernels.BufferSpec{Rows: rows, Width: hidden}
		out, delta := testutil.Must(backend.NewBuffer(spec)), testutil.Must(backend.NewBuffer(spec))
		norm := kernels.Norm{Weight: testutil.Must(backend.LoadVector(slices.Repeat([]float32{1}, hidden))), Epsilon: 1e-5}
		runner, batch := plainStep(backend, rows)
		timeStep(b, backend, runner, batch, hidden, func(ops kernels.Ops, residual kernels.Buffer) { ops.AddNorm(out, residual, delta, norm) })
		reportRates(b, 0, 4*4*rows*hidden) // two rows read, and two written
	})
}

func BenchmarkRotateStore(b *testing.B) {
	const layers, heads, kvHeads, size, pageSize = 16, 32, 8, 64, 32
	eachHeight(b, func(b *testing.B, backend kernels.Backend, rows int) {
		branch := kernels.Branch{Rows: rows, Tables: []kernels.PageTable{nil}}
		for page := range int32(ceilDiv(rows, pageSize)) {
			branch.Tables[0] = append(branch.Tables[0], page)
		}
		runner := testutil.Must(backend.NewRunner(kernels.RunnerSpec{
			Layers:   slices.Repeat([]kernels.LayerSpec{{Heads: heads, KVHeads: kvHeads, HeadSize: size, Frequencies: slices.Repeat([]float32{0.1}, size/2)}}, layers),
			PageSize: pageSize, Pages: len(branch.Tables[0]), MaxRows: rows,
		}))
		batch := &kernels.Batch{Tokens: make([]int32, rows), Groups: []kernels.Group{{Branches: []kernels.Branch{branch}}}}
		timeStep(b, backend, runner, batch, (heads+2*kvHeads)*size, func(ops kernels.Ops, qkv kernels.Buffer) {
			for i := range layers {
				ops.RotateStore(qkv, kernels.Attention{Layer: i})
			}
		})
		reportRates(b, 0, layers*rows*size*((4+4)*heads+(4+2)*2*kvHeads))
	})
}

func BenchmarkSelectAndExport(b *testing.B) {
	eachHeight(b, func(b *testing.B, backend kernels.Backend, rows int) {
		out := testutil.Must(backend.NewBuffer(kernels.BufferSpec{Rows: rows, Width: hidden}))
		runner, batch := plainStep(backend, rows)
		for i := range int32(rows) {
			batch.Outputs = append(batch.Outputs, i)
		}
		timeStep(b, backend, runner, batch, hidden, func(ops kernels.Ops, in kernels.Buffer) {
			ops.Select(out, in)
			ops.Export(out)
		})
		reportRates(b, 0, 4*4*rows*hidden)
	})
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
			backend := openChosen(b)
			runner, batch := plainStep(backend, rows)
			var samples []kernels.Sample
			for i := range int32(rows) {
				batch.Outputs = append(batch.Outputs, i)
				samples = append(samples, kernels.Sample{Output: i, Sampling: sampling, Key: uint64(i)})
			}
			logits := randomRows(backend, runner, batch, vocabulary)
			for b.Loop() {
				testutil.Must(kernels.RunStep(runner, batch, func(kernels.Ops) {}, samples, func(ops kernels.Ops) { ops.SampleLogits(logits, 0) }))
			}
			reportRates(b, 0, 4*rows*vocabulary)
		})
	}
}
