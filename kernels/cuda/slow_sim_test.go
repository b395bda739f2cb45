//go:build cuda && sim && slow

package cuda

import (
	"testing"

	"github.com/penstock-llm/penstock/internal/model"
	"github.com/penstock-llm/penstock/internal/ptxsim/libcuda"
	"github.com/penstock-llm/penstock/kernels"
)

func TestSlowSelfTestNamesEveryKernel(t *testing.T) {
	for _, name := range shippedKernels() {
		t.Run(name, func(t *testing.T) { wantSelfTestFailure(t, libcuda.Faults{BreakKernel: name}, name) })
	}
}

// unread makes room for weights, and leaves it empty.
type unread struct{ *backend }

func (u unread) makeRoom(spec kernels.MatrixSpec) (m *matrix, err error) {
	err = u.within(func() error {
		m, err = u.newMatrix(spec)
		return err
	})
	return m, err
}

func (u unread) LoadMatrix(spec kernels.MatrixSpec) (kernels.Matrix, error) { return u.makeRoom(spec) }

func (u unread) LoadExperts(spec kernels.ExpertsSpec) (kernels.Experts, error) {
	return u.newExperts(spec, u.makeRoom)
}

// This gives the figures in docs/gpu.md.
func TestSlowGPTOSSFitsAnH100(t *testing.T) {
	const memory, streamTokens, pageSize = 78 << 30, 1128, 32
	h100 := likeH100
	h100.Memory = memory
	t.Cleanup(libcuda.Configure(h100))
	b := openUntested(t)
	opened := b.Device().FreeMemory
	m := must(model.Load(unread{b}, "../../bench/shapes/gpt-oss-120b", model.Options{RandomWeights: true, MaxRows: 8192}))
	loaded, spec := b.Device(), m.RunnerSpec()
	spec.PageSize = pageSize
	spec.Pages = int(loaded.KVBudget / spec.PageBytes())
	must(b.NewRunner(spec))
	pages, left, streams := int64(spec.Pages)*spec.PageBytes(), b.Device().FreeMemory, spec.Pages/ceilDiv(streamTokens, pageSize)
	t.Logf("MB: backend %d, weights %d, experts' scratch %d, activations %d, %d pages %d, runner %d, left %d; %d streams",
		(memory-opened)/1e6, m.WeightBytes()/1e6, b.expertScratch.bytes/1e6, b.bufferBytes/1e6, spec.Pages, pages/1e6,
		(loaded.FreeMemory-pages-left)/1e6, left/1e6, streams)
	if streams < 185 || left < 2*servingReserve {
		t.Error("too few streams, or too little room for graphs")
	}
}
