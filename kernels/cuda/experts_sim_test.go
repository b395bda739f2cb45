//go:build cuda && sim

package cuda

import (
	"fmt"
	"testing"

	"github.com/penstock-llm/penstock/internal/testing/testutil"
	"github.com/penstock-llm/penstock/kernels"
	"github.com/penstock-llm/penstock/kernels/cuda/internal/ptxsim/libcuda"
)

// moeStep is a step that sends token t to the experts t and t + 1. Padding has token 0.
type moeStep struct {
	*experts
	runner  kernels.Runner
	forward func(kernels.Ops)
}

func zeroExperts(dtype kernels.DType, count, hidden, inner, maxRows int) kernels.ExpertsSpec {
	tensor := func(rows, cols int) kernels.Tensor {
		return kernels.Tensor{DType: dtype, Rows: count * rows, Cols: cols, Read: func(dst []byte, _ int) error {
			clear(dst)
			return nil
		}}
	}
	return kernels.ExpertsSpec{
		Count: count, TopK: 2, Limit: 7, MaxRows: maxRows, Gate: tensor(inner, hidden), Up: tensor(inner, hidden), Down: tensor(hidden, inner),
		GateBias: make([]float32, count*inner), UpBias: make([]float32, count*inner), DownBias: make([]float32, count*hidden),
	}
}

// newMoEStep routes all the rows or, as a model's last layer does, only the outputs.
func newMoEStep(b *backend, dtype kernels.DType, hidden int, onlyOutputs bool) moeStep {
	const count, inner, maxRows = 12, 96, 256
	e := testutil.Must(b.LoadExperts(zeroExperts(dtype, count, hidden, inner, maxRows)))
	table := tableOf(b, count, count, func(token, expert int) float32 { return float32(boolean(expert == token || expert == token+1)) })
	buffer := func(width int, precise bool) kernels.Buffer {
		return testutil.Must(b.NewBuffer(kernels.BufferSpec{Rows: maxRows, Width: width, Precise: precise}))
	}
	in, out, all, selected := buffer(hidden, false), buffer(hidden, false), buffer(count, true), buffer(count, true)
	runner := testutil.Must(b.NewRunner(kernels.RunnerSpec{PageSize: 1, MaxRows: maxRows}))
	return moeStep{e.(*experts), runner, func(ops kernels.Ops) {
		scores := all.Slice(0, ops.Rows())
		if ops.Embed(scores, table, nil, nil); onlyOutputs {
			ops.Select(selected.Slice(0, ops.Outputs()), scores)
			scores = selected.Slice(0, ops.Outputs())
		}
		ops.MoE(out.Slice(0, scores.Rows), in.Slice(0, scores.Rows), scores, e)
	}}
}

// decodeBatch has so many rows of each token, and every row is an output.
func decodeBatch(rowsByToken ...int) *kernels.Batch {
	batch := &kernels.Batch{}
	for token, rows := range rowsByToken {
		for range rows {
			batch.Outputs, batch.Tokens = append(batch.Outputs, int32(len(batch.Tokens))), append(batch.Tokens, int32(token))
			batch.Groups = append(batch.Groups, kernels.Group{Branches: []kernels.Branch{{Rows: 1}}})
		}
	}
	return batch
}

// wantLoaded runs a step. A chosen expert can't be loaded less than once, so equal totals leave
// nothing for a second time, or for any other expert.
func (m moeStep) wantLoaded(t *testing.T, batch *kernels.Batch, chosen int) libcuda.Stats {
	t.Helper()
	libcuda.TakeStats(0)
	step(m.runner, batch, m.forward)
	stats := libcuda.TakeStats(0)
	total := stats.Total()
	for _, matrix := range []*matrix{m.gateUp, m.down} {
		traffic, each := total.Global[matrix.weights], matrix.rows/m.count*matrix.rowBytes()
		if traffic.Loaded != int64(chosen*each) || traffic.LoadedNarrow > 0 {
			t.Errorf("%d rows loaded %.3f experts, %d bytes of them by narrow loads; want %d",
				len(batch.Tokens), float64(traffic.Loaded)/float64(each), traffic.LoadedNarrow, chosen)
		}
	}
	if conflicts := total.BankConflicts; conflicts.LoadMatrix+conflicts.AsyncCopy > 0 {
		t.Errorf("%d rows had bank conflicts: %+v", len(batch.Tokens), conflicts)
	}
	return stats
}

func TestDecodeLoadsOnlyTheChosenExpertsOnce(t *testing.T) {
	t.Cleanup(libcuda.Configure(likeH100))
	for _, dtype := range []kernels.DType{kernels.MX4, kernels.BF16} {
		for _, c := range []struct {
			hidden, chosen int
			rowsByToken    []int
		}{
			{1056, 2, []int{1}}, // wide enough to be split
			{1056, 5, []int{3, 1, 0, 3}},
			{160, 4, []int{9, 0, 4}},
			{160, 2, []int{64}},
			{160, 8, []int{64, 0, 40, 24, 17, 0, 50}},
		} {
			t.Run(fmt.Sprint(dtype, c.rowsByToken), func(t *testing.T) {
				m := newMoEStep(openUntested(t), dtype, c.hidden, false)
				// The step is launched, captured and replayed, each time for other experts, and never for those of the padding.
				for i := range 3 {
					stats := m.wantLoaded(t, decodeBatch(append(make([]int, 2+i), c.rowsByToken...)...), c.chosen)
					if i == 2 && (stats.GraphLaunches != 1 || stats.EagerLaunches+stats.Captures != 0) {
						t.Errorf("%d graph launches, %d others and %d captures", stats.GraphLaunches, stats.EagerLaunches, stats.Captures)
					}
				}
			})
		}
	}
}

func TestPaddedOutputsChooseNoExperts(t *testing.T) {
	m, batch := newMoEStep(openUntested(t), kernels.MX4, 64, true), decodeBatch(1, 0, 0, 0, 3)
	batch.Outputs = batch.Outputs[1:] // which share their bucket with the rows, and are padded with the first
	for range 3 {
		m.wantLoaded(t, batch, 2)
	}
}

func TestProfilesAccountForTheChosenExperts(t *testing.T) {
	b, claimed := openUntested(t), 0.0
	b.options.OnKernel = func(run KernelRun) {
		if run.Name == "experts_mxfp4_8x64" {
			claimed += run.Bytes
		}
	}
	m := newMoEStep(b, kernels.MX4, 160, false)
	m.wantLoaded(t, decodeBatch(0, 1, 1), 3)
	if weights := float64(m.Bytes()) * 3 / float64(m.count); claimed < weights || !(claimed <= 1.05*weights) {
		t.Errorf("the matmuls claim %.0f bytes, and three experts have %.0f", claimed, weights)
	}
}

func TestExpertsStayPackedAndShareTheirScratch(t *testing.T) {
	const count, hidden, inner = 3, 2880, 32
	b, spec := openUntested(t), zeroExperts(kernels.MX4, count, hidden, inner, 8192)
	first := testutil.Must(b.LoadExperts(spec))
	if want := int64(count * (3*hidden*inner*17/32 + 8*(2*inner+hidden))); first.Bytes() != want {
		t.Errorf("they take %d bytes, want %d: 4.25 bits a weight, and a bias and a factor for each row", first.Bytes(), want)
	}
	free := b.Device().FreeMemory
	testutil.Must(b.LoadExperts(spec))
	if taken := free - b.Device().FreeMemory; taken > first.Bytes()*101/100 {
		t.Errorf("a second layer took %d bytes, and its weights have %d", taken, first.Bytes())
	}
}
