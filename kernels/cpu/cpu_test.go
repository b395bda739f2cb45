package cpu

import (
	"fmt"
	"testing"

	"github.com/penstock-llm/penstock/internal/testing/testutil"
	"github.com/penstock-llm/penstock/kernels"
	"github.com/penstock-llm/penstock/kernels/internal/conformance"
)

func open(t testing.TB, set instructionSet, threads int) kernels.Backend {
	t.Helper()
	backend, err := newBackend(Options{Threads: threads}, set)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() {
		if err := backend.Close(); err != nil {
			t.Error(err)
		}
	})
	return backend
}

func TestConformance(t *testing.T) {
	for i, set := range instructionSets() {
		for _, threads := range []int{1, 3} {
			t.Run(fmt.Sprintf("%s, %d threads", nameOf(set), threads), func(t *testing.T) {
				if testing.Short() && (i > 0 || threads == 1) {
					t.Skip("-short checks only the fastest instruction set, on several threads")
				}
				for _, check := range conformance.Checks() {
					t.Run(check.Name, func(t *testing.T) {
						if err := check.Run(open(t, set, threads)); err != nil {
							t.Error(err)
						}
					})
				}
			})
		}
	}
}

func TestBadThreadCountsAreRefused(t *testing.T) {
	for _, threads := range []int{-1, maxThreads + 1} {
		if _, err := New(Options{Threads: threads}); err == nil {
			t.Errorf("%d threads were accepted", threads)
		}
	}
}

func TestTheDefaultPoolSuitsTheThreads(t *testing.T) {
	for threads, most := range map[int]int64{1: 2 << 30, 3: 3 << 30} {
		if device := open(t, instructionSets()[0], threads).Device(); device.KVBudget <= 0 || device.KVBudget > min(most, device.FreeMemory) {
			t.Errorf("%d threads: %+v", threads, device)
		}
	}
}

func TestAWindowsTasksDoNotGrowWithTheContext(t *testing.T) {
	const pageSize, position = 64, 1<<16 + 5
	b := open(t, instructionSets()[0], 2)
	branch := kernels.Branch{Position: position, Rows: 1, Tables: []kernels.PageTable{make([]int32, position/pageSize+1)}}
	for window, want := range map[int]int{0: 257, 6: 1, 7: 2, 128: 2} {
		layers := []kernels.LayerSpec{{Heads: 8, KVHeads: 1, HeadSize: 64, Window: window}}
		r := testutil.Must(b.NewRunner(kernels.RunnerSpec{Layers: layers, PageSize: pageSize, Pages: 1, MaxRows: 1})).(*runner)
		testutil.Must(0, r.Forward(&kernels.Batch{Tokens: []int32{0}, Groups: []kernels.Group{{Branches: []kernels.Branch{branch}}}}, func(kernels.Ops) {}))
		if got := r.splits(&r.caches[0]); got != want {
			t.Errorf("a window of %d makes %d tasks, want %d", window, got, want)
		}
	}
}

func TestAttentionScratchDoesNotGrowWithTheContext(t *testing.T) {
	const threads, rows, heads, size, position = 16, 64, 8, 64, 1 << 20
	b := open(t, instructionSets()[0], threads)
	runner := testutil.Must(b.NewRunner(kernels.RunnerSpec{Layers: []kernels.LayerSpec{{Heads: heads, KVHeads: 1, HeadSize: size, Window: 1}}, PageSize: rows, Pages: 1, MaxRows: rows}))
	qkv := testutil.Must(b.NewBuffer(kernels.BufferSpec{Rows: rows, Width: (heads + 2) * size}))
	out := testutil.Must(b.NewBuffer(kernels.BufferSpec{Rows: rows, Width: heads * size}))
	branch := kernels.Branch{Position: position, Rows: rows, Tables: []kernels.PageTable{make([]int32, position/rows+1)}}
	batch := &kernels.Batch{Tokens: make([]int32, rows), Groups: []kernels.Group{{Branches: []kernels.Branch{branch}}}}
	testutil.Must(0, runner.Forward(batch, func(ops kernels.Ops) { ops.Attend(out, qkv, kernels.Attention{}) }))
	if bytes := len(b.(*backend).scratch.memory); bytes > 256<<20 {
		t.Errorf("attention took %d MiB of scratch", bytes>>20)
	}
}
