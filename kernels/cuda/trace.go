//go:build cuda

package cuda

import (
	"cmp"
	"slices"

	"github.com/penstock-llm/penstock/kernels"
)

// workload is a problem, with the matrices and buffers that the models use it on.
type workload struct {
	problem
	maxRows  int
	matrices []*matrix
	// out and in hold at least maxRows rows.
	out, in activations
}

// benchRows is the number of rows at which the problem's methods are compared.
func (w *workload) benchRows() int { return min(w.maxRows, w.bucket) }

// traceMatmuls finds the matmuls that steps of up to maxRows issue, in the order in which to tune them.
func (b *backend) traceMatmuls(maxRows int, forwards []func(kernels.Ops)) []*workload {
	s := &tracer{backend: b}
	for _, rows := range append(rowBuckets[:], maxRows) {
		s.rows = min(rows, maxRows)
		for _, forward := range forwards {
			forward(s)
		}
	}
	slices.SortStableFunc(s.workloads, func(x, y *workload) int { return cmp.Compare(priority(y.bucket), priority(x.bucket)) })
	return s.workloads
}

// priority puts a chat service's usual steps first: decoding for one request, decoding for many, and a long
// prefill. The other buckets follow from the smallest, which are the quickest to time.
func priority(bucket int) int {
	if slices.Contains([]int{8, 128, 1536}, bucket) {
		return 0
	}
	return -bucket
}

// tracer is a [kernels.Ops] that notes each matmul and runs nothing. Every row counts as an output.
type tracer struct {
	backend   *backend
	rows      int
	workloads []*workload
}

func (s *tracer) Linear(out, in kernels.Buffer, weights kernels.Matrix) {
	m, y := weights.(*matrix), view(out)
	p := s.backend.problemOf(m, out.Rows, y.precise())
	i := slices.IndexFunc(s.workloads, func(w *workload) bool { return w.problem == p })
	if i < 0 {
		i, s.workloads = len(s.workloads), append(s.workloads, &workload{problem: p})
	}
	w := s.workloads[i]
	if out.Rows > w.maxRows {
		w.maxRows, w.out, w.in = out.Rows, y, view(in)
	}
	if !slices.Contains(w.matrices, m) {
		w.matrices = append(w.matrices, m)
	}
}

func (s *tracer) Rows() int    { return s.rows }
func (s *tracer) Outputs() int { return s.rows }

func (*tracer) Embed(_ kernels.Buffer, _, _, _ kernels.Matrix)  {}
func (*tracer) AddNorm(_, _, _ kernels.Buffer, _ kernels.Norm)  {}
func (*tracer) MoE(_, _, _ kernels.Buffer, _ kernels.Experts)   {}
func (*tracer) RotateStore(kernels.Buffer, kernels.Attention)   {}
func (*tracer) Attend(_, _ kernels.Buffer, _ kernels.Attention) {}
func (*tracer) Select(_, _ kernels.Buffer)                      {}
func (*tracer) Mean(_, _ kernels.Buffer)                        {}
func (*tracer) SampleLogits(kernels.Buffer, int)                {}
func (*tracer) Export(kernels.Buffer)                           {}
