package cpu

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/penstock-llm/penstock/internal/testing/testutil"
	"github.com/penstock-llm/penstock/kernels"
)

// attendRows runs one layer's attention for the branches, whose rows' inputs depend only on their positions and last pages.
func attendRows(b kernels.Backend, r kernels.Runner, layer kernels.LayerSpec, pageSize int, group kernels.Group) []float32 {
	rows := 0
	for _, branch := range group.Branches {
		rows += branch.Rows
	}
	qkv := testutil.Must(b.NewBuffer(kernels.BufferSpec{Rows: rows, Width: (layer.Heads + 2*layer.KVHeads) * layer.HeadSize}))
	out := testutil.Must(b.NewBuffer(kernels.BufferSpec{Rows: rows, Width: layer.Heads * layer.HeadSize}))
	row := 0
	for _, branch := range group.Branches {
		for position := branch.Position; position < branch.Position+branch.Rows; position, row = position+1, row+1 {
			random := rand.New(rand.NewPCG(uint64(position), uint64(branch.Tables[0][position/pageSize])))
			for i := range qkv.Width {
				Row(qkv, row)[i] = float32(random.NormFloat64())
			}
		}
	}
	return slices.Clone(testutil.Must(kernels.RunStep(r, &kernels.Batch{Tokens: make([]int32, rows), Groups: []kernels.Group{group}}, func(ops kernels.Ops) {
		ops.RotateStore(qkv, kernels.Attention{})
		ops.Attend(out, qkv, kernels.Attention{Scale: 0.2})
		ops.Export(out)
	}, nil, nil)).Values)
}

// Each branch is first computed whole and alone. Then the prompt goes in chunks, and the branches go together, token by token.
func TestAttentionDoesNotDependOnBatchingOrThreads(t *testing.T) {
	const branches, replies = 7, 9
	for _, set := range instructionSets() {
		for _, c := range []struct {
			pageSize, window int
			fp8, bf16        bool
		}{{pageSize: 32}, {pageSize: 10, window: 45}, {pageSize: 7}, {pageSize: 32, fp8: true}, {pageSize: 32, bf16: true}, {pageSize: 64, window: 45, bf16: true}} {
			t.Run(fmt.Sprintf("%s/%+v", nameOf(set), c), func(t *testing.T) {
				layer := kernels.LayerSpec{Heads: 3, KVHeads: 1, HeadSize: 64, Window: c.window}
				shared := ceilDiv(270, c.pageSize)
				prompt, width := shared*c.pageSize, layer.Heads*layer.HeadSize
				spec := kernels.RunnerSpec{Layers: []kernels.LayerSpec{layer}, PageSize: c.pageSize, Pages: shared + 2*branches, MaxRows: 512, FP8Cache: c.fp8, BF16: c.bf16}
				branch := func(i, position, rows int) kernels.Branch {
					var pages kernels.PageTable
					for page := range shared + 2 {
						pages = append(pages, int32(page+page/shared*2*i))
					}
					return kernels.Branch{Position: position, Rows: rows, Tables: spec.SameTables(pages)}
				}
				start := func(threads int) func(sharedPages int, branches ...kernels.Branch) []float32 {
					b := open(t, set, threads)
					r := testutil.Must(b.NewRunner(spec))
					return func(sharedPages int, branches ...kernels.Branch) []float32 {
						return attendRows(b, r, layer, c.pageSize, kernels.Group{SharedPages: sharedPages, Branches: branches})
					}
				}
				alone, together := start(1), start(3)
				var want [branches][]float32
				for i := range want {
					want[i] = alone(0, branch(i, 0, prompt+replies))
				}
				got := slices.Concat(together(0, branch(0, 0, 1)), together(0, branch(0, 1, 250)), together(0, branch(0, 251, prompt-251)))
				if !slices.Equal(got, want[0][:prompt*width]) {
					t.Error("the prompt differs in chunks")
				}
				for position := prompt; position < prompt+replies; position++ {
					var step []kernels.Branch
					var rows []float32
					for i := range want {
						step, rows = append(step, branch(i, position, 1)), append(rows, want[i][position*width:][:width]...)
					}
					if !slices.Equal(together(shared, step...), rows) {
						t.Errorf("the branches differ together at position %d", position)
					}
				}
			})
		}
	}
}

func TestEachCacheHasItsKernels(t *testing.T) {
	for _, set := range instructionSets() {
		b := open(t, set, 1).(*backend)
		words, bf16 := set.words, set.bf16
		if words.attend == nil {
			words = set.floats
		}
		if bf16.attend == nil {
			bf16 = words
		}
		for _, c := range []struct {
			spec kernels.RunnerSpec
			want any
		}{
			{kernels.RunnerSpec{PageSize: 32}, words},
			{kernels.RunnerSpec{PageSize: 32, BF16: true}, bf16},
			{kernels.RunnerSpec{PageSize: 32, BF16: true, FP8Cache: true}, set.floats},
			{kernels.RunnerSpec{PageSize: 33, BF16: true}, set.floats},
		} {
			if b.cacheKernels(c.spec, 64) != c.want {
				t.Errorf("%s has the wrong kernels for %+v", nameOf(set), c.spec)
			}
		}
	}
}
