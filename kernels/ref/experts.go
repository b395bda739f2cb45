package ref

import (
	"cmp"
	"math"
	"slices"

	"github.com/penstock-llm/penstock/kernels"
)

type experts struct {
	kernels.ExpertsSpec
	gate, up, down [][]float32
}

func (e *experts) Bytes() int64 { return 3 * 4 * int64(e.Gate.Rows) * int64(e.Gate.Cols) }

func (backend) LoadExperts(spec kernels.ExpertsSpec) (kernels.Experts, error) {
	if err := spec.Validate(); err != nil {
		return nil, err
	}
	gate, gateErr := readRows(spec.Gate, spec.Count)
	up, upErr := readRows(spec.Up, spec.Count)
	down, downErr := readRows(spec.Down, spec.Count)
	return &experts{spec, gate, up, down}, cmp.Or(gateErr, upErr, downErr)
}

func (r *runner) Mix(out, in, scores kernels.Buffer, weights kernels.Experts) {
	e := weights.(*experts)
	for i := range out.Rows {
		sum := make([]float64, out.Width)
		chosen, shares := route(row(scores, i), e.Chosen)
		for k, expert := range chosen {
			for j, y := range e.apply(expert, row(in, i)) {
				sum[j] += shares[k] * y
			}
		}
		for j := range sum {
			row(out, i)[j] = float32(sum[j])
		}
	}
}

// route gives the experts with the best scores, and a softmax over those scores.
func route(scores []float32, count int) (chosen []int, shares []float64) {
	for expert := range scores {
		chosen = append(chosen, expert)
	}
	slices.SortStableFunc(chosen, func(a, b int) int { return cmp.Compare(scores[b], scores[a]) })
	for _, expert := range chosen[:count] {
		shares = append(shares, float64(scores[expert]))
	}
	total := logSumExp(shares)
	for k := range shares {
		shares[k] = math.Exp(shares[k] - total)
	}
	return chosen[:count], shares
}

func (e *experts) apply(expert int, x []float32) []float64 {
	inner, y, limit := make([]float32, e.Down.Cols), make([]float64, len(x)), float64(e.Limit)
	for j := range inner {
		at := expert*len(inner) + j
		g := min(dot(e.gate[at], x)+float64(e.GateBias[at]), limit)
		u := min(max(dot(e.up[at], x)+float64(e.UpBias[at]), -limit), limit)
		inner[j] = float32(g / (1 + math.Exp(-1.702*g)) * (u + 1))
	}
	for j := range y {
		at := expert*len(y) + j
		y[j] = dot(e.down[at], inner) + float64(e.DownBias[at])
	}
	return y
}
