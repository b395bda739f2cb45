//go:build cuda

package cuda

import (
	"cmp"
	"slices"

	"github.com/penstock-llm/penstock/kernels"
)

// demand is how some models use one problem.
type demand struct {
	problem
	maxRows  int
	matrices []*matrix
	// out and in have room for maxRows.
	out, in activations
}

// timedRows is the batch on which the problem's methods are compared.
func (d *demand) timedRows() int { return min(d.maxRows, d.bucket) }

// survey finds the matmuls that steps of up to maxRows issue. The most urgent come first.
func (b *backend) survey(maxRows int, forwards []func(kernels.Ops)) []*demand {
	s := &surveyor{backend: b}
	for _, rows := range append(rowBuckets[:], maxRows) {
		s.rows = min(rows, maxRows)
		for _, forward := range forwards {
			forward(s)
		}
	}
	slices.SortStableFunc(s.demands, func(x, y *demand) int { return cmp.Compare(urgency(y.bucket), urgency(x.bucket)) })
	return s.demands
}

// urgency favours a chat service's steps: one request's replies, many requests', and a long prompt. Then come the quickest to time.
func urgency(bucket int) int {
	if slices.Contains([]int{8, 128, 1536}, bucket) {
		return 0
	}
	return -bucket
}

// surveyor is a step in which every row is an output, and nothing runs.
type surveyor struct {
	backend *backend
	rows    int
	demands []*demand
}

func (s *surveyor) Linear(out, in kernels.Buffer, weights kernels.Matrix) {
	m, y := weights.(*matrix), view(out)
	p := s.backend.problemOf(m, out.Rows, y.precise())
	i := slices.IndexFunc(s.demands, func(d *demand) bool { return d.problem == p })
	if i < 0 {
		i, s.demands = len(s.demands), append(s.demands, &demand{problem: p})
	}
	d := s.demands[i]
	if out.Rows > d.maxRows {
		d.maxRows, d.out, d.in = out.Rows, y, view(in)
	}
	if !slices.Contains(d.matrices, m) {
		d.matrices = append(d.matrices, m)
	}
}

func (s *surveyor) Rows() int    { return s.rows }
func (s *surveyor) Outputs() int { return s.rows }

func (*surveyor) Embed(kernels.Buffer, kernels.Matrix, kernels.Matrix) {}
func (*surveyor) AddNorm(_, _, _ kernels.Buffer, _ kernels.Norm)       {}
func (*surveyor) MoE(_, _, _ kernels.Buffer, _ kernels.Experts)        {}
func (*surveyor) RotateStore(kernels.Buffer, kernels.Attention)        {}
func (*surveyor) Attend(_, _ kernels.Buffer, _ kernels.Attention)      {}
func (*surveyor) Select(_, _ kernels.Buffer)                           {}
func (*surveyor) Sample(kernels.Buffer, int)                           {}
func (*surveyor) Export(kernels.Buffer)                                {}
