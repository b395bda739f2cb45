package cpu

import (
	"slices"
	"testing"

	"github.com/penstock-llm/penstock/internal/testing/testutil"
	"github.com/penstock-llm/penstock/kernels"
)

func TestOperationsAreReportedWithTheirWork(t *testing.T) {
	const size, outputs, pageSize = 64, 32, 4
	var got []Operation
	backend := testutil.Must(New(Options{Threads: 1, OnOperation: func(op Operation) {
		op.Time = 0
		got = append(got, op)
	}}))
	defer func() { testutil.Must(0, backend.Close()) }()
	buffer := func(width int) kernels.Buffer {
		return testutil.Must(backend.NewBuffer(kernels.BufferSpec{Rows: 2, Width: width}))
	}
	qkv, attended, out, weights := buffer(3*size), buffer(size), buffer(outputs), testutil.Must(backend.LoadMatrix(bf16.random(outputs, size)))

	for _, c := range []struct {
		group                 kernels.Group
		window, pairs, tokens int
	}{
		{kernels.Group{Branches: []kernels.Branch{{Position: 1, Rows: 2, Tables: []kernels.PageTable{{0}}}}}, 0, 2 + 3, 3},
		{kernels.Group{Branches: []kernels.Branch{{Position: 2, Rows: 2, Tables: []kernels.PageTable{{0}}}}}, 2, 2 + 2, 3},
		{kernels.Group{SharedPages: 1, Branches: []kernels.Branch{
			{Position: 5, Rows: 1, Tables: []kernels.PageTable{{0, 1}}}, {Position: 5, Rows: 1, Tables: []kernels.PageTable{{0, 2}}},
		}}, 0, 6 + 6, pageSize + 2 + 2},
	} {
		got = nil
		layers := []kernels.LayerSpec{{Heads: 1, KVHeads: 1, HeadSize: size, Window: c.window}}
		runner := testutil.Must(backend.NewRunner(kernels.RunnerSpec{Layers: layers, PageSize: pageSize, Pages: 3, MaxRows: 2}))
		testutil.Must(kernels.RunStep(runner, &kernels.Batch{Tokens: make([]int32, 2), Groups: []kernels.Group{c.group}}, func(ops kernels.Ops) {
			ops.Attend(attended, qkv, kernels.Attention{})
			ops.Linear(out, attended, weights)
		}, nil, nil))
		decode := len(c.group.Branches) == 2
		want := []Operation{
			{Name: "attend", Decode: decode, Bytes: float64(c.tokens * 2 * 2 * size), Operations: float64(c.pairs * 4 * size)},
			{Name: "linear 64×32", Decode: decode, Bytes: float64(weights.Bytes()), Operations: 2 * 2 * size * outputs},
		}
		if !slices.Equal(got, want) {
			t.Errorf("got %+v, want %+v", got, want)
		}
	}
}

func TestAnEncodersAttentionIsReportedWithItsWork(t *testing.T) {
	const size = 8
	var got Operation
	backend := testutil.Must(New(Options{Threads: 1, OnOperation: func(op Operation) {
		if op.Name == "attend" {
			got = op
		}
	}}))
	defer func() { testutil.Must(0, backend.Close()) }()
	for window, pairs := range map[int]int{0: 4*4 + 1, 2: 2 + 3 + 3 + 2 + 1} {
		layer := kernels.LayerSpec{Heads: 1, KVHeads: 1, HeadSize: size, Window: window}
		if attendInputs(backend, layer, encoderInput(layer, 4), encoderInput(layer, 1)); got.Operations != float64(pairs*4*size) {
			t.Errorf("with a window of %d, got %+v for %d pairs", window, got, pairs)
		}
	}
}
