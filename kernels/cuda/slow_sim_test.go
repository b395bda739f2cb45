//go:build cuda && sim && slow

package cuda

import (
	"fmt"
	"testing"

	"github.com/penstock-llm/penstock/internal/model"
	"github.com/penstock-llm/penstock/internal/testing/testutil"
	"github.com/penstock-llm/penstock/kernels"
	"github.com/penstock-llm/penstock/kernels/cuda/internal/ptxsim/libcuda"
	"github.com/penstock-llm/penstock/kernels/internal/conformance"
)

// The simulator takes minutes over a prefill of each of the wider matrices.
func init() { mostWeightsToPrefill = 4096 * 5120 }

func TestSlowConformanceOnEachGPU(t *testing.T) {
	onEachGPU(t, func(t *testing.T, b *backend) {
		testutil.Must(0, b.selfTest())
		runChecks(t, b, b, allChecks(b))
	})
}

// What truncation loses grows with the inputs, so the longest 8-bit sums take it on each GPU.
func TestSlowLongestSumsOnEachGPU(t *testing.T) {
	onEachGPU(t, func(t *testing.T, b *backend) {
		runChecks(t, b, b, conformance.Deep(b.Device()))
	})
}

// These widths can be split, and these rows reach every tile.
func TestSlowEveryCandidateIsRight(t *testing.T) {
	t.Cleanup(libcuda.Configure(likeH100))
	for format, arithmetics := range (deviceProperties{major: 9}).arithmetics() {
		for _, arithmetic := range arithmetics {
			t.Run(fmt.Sprint(format, " in ", arithmetic), func(t *testing.T) {
				wantEveryCandidateRight(t, countedShape(t, 1, 576), 270, format, arithmetic)
			})
		}
	}
}

func TestSlowSelfTestNamesEveryKernel(t *testing.T) {
	for _, name := range shippedKernels() {
		t.Run(name, func(t *testing.T) { wantSelfTestFailure(t, libcuda.Faults{BreakKernel: name}, name) })
	}
}

// unread makes room for weights, and leaves it empty.
type unread struct{ *backend }

func (u unread) allocateOnly(spec kernels.MatrixSpec) (m *matrix, err error) {
	err = u.within(func() error {
		m, err = u.newMatrix(spec)
		return err
	})
	return m, err
}

func (u unread) LoadMatrix(spec kernels.MatrixSpec) (kernels.Matrix, error) {
	return u.allocateOnly(spec)
}

func (u unread) LoadExperts(spec kernels.ExpertsSpec) (kernels.Experts, error) {
	return u.newExperts(spec, u.allocateOnly)
}

// This gives the figures in docs/gpu.md.
func TestSlowGPTOSSFitsAnH100(t *testing.T) {
	const memory, streamTokens, pageSize = 78 << 30, 1128, 32
	h100 := likeH100
	h100.Memory = memory
	t.Cleanup(libcuda.Configure(h100))
	b := openUntested(t)
	opened := b.Device().FreeMemory
	m := testutil.Must(model.Load(unread{b}, "../../bench/shapes/gpt-oss-120b", model.Options{RandomWeights: true, MaxRows: 8192}))
	testutil.Must(0, b.Tune(8192, m.Forward, m.Sample))
	loaded, spec := b.Device(), m.RunnerSpec()
	spec.PageSize = pageSize
	spec.Pages = int(loaded.KVBudget / spec.PageBytes())
	testutil.Must(b.NewRunner(spec))
	pages, left, streams := int64(spec.Pages)*spec.PageBytes(), b.Device().FreeMemory, spec.Pages/ceilDiv(streamTokens, pageSize)
	t.Logf("MB: backend %d, weights %d, experts' scratch %d, activations %d, %d pages %d, runner %d, left %d; %d streams",
		(memory-opened)/1e6, m.WeightBytes()/1e6, b.expertScratch.bytes/1e6, b.bufferBytes/1e6, spec.Pages, pages/1e6,
		(loaded.FreeMemory-pages-left)/1e6, left/1e6, streams)
	if streams < 185 || left < 2*servingReserve {
		t.Error("too few streams, or too little room for graphs")
	}
}
