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

func (r *runner) MoE(out, in, scores kernels.Buffer, weights kernels.Experts) {
	e := weights.(*experts)
	for i := range out.Rows {
		sum := make([]float64, out.Width)
		chosen, routerWeights := route(row(scores, i), e.TopK)
		for k, expert := range chosen {
			for j, y := range e.apply(expert, row(in, i)) {
				sum[j] += routerWeights[k] * y
			}
		}
		for j := range sum {
			row(out, i)[j] = float32(sum[j])
		}
	}
}

// route gives the experts with the best scores, and a softmax over those scores.
func route(scores []float32, count int) (chosen []int, routerWeights []float64) {
	for expert := range scores {
		chosen = append(chosen, expert)
	}
	slices.SortStableFunc(chosen, func(a, b int) int { return cmp.Compare(scores[b], scores[a]) })
	for _, expert := range chosen[:count] {
		routerWeights = append(routerWeights, float64(scores[expert]))
	}
	total := logSumExp(routerWeights)
	for k := range routerWeights {
		routerWeights[k] = math.Exp(routerWeights[k] - total)
	}
	return chosen[:count], routerWeights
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
