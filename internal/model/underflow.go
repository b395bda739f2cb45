package model

import (
	"cmp"
	"math"

	"github.com/penstock-llm/penstock/internal/base/floats"
	"github.com/penstock-llm/penstock/kernels"
)

// scaleTinyKV guards an F16 cache against underflow. If a layer's weights prove that its keys or values
// are always below 1, they are scaled up before they are stored. The scales come from upper bounds, so
// they can't cause an overflow. norm names the norm that feeds qkv.
func (p *plan) scaleTinyKV(l *layer, norm string, qkv kernels.MatrixSpec) {
	c := p.model.config
	gains, shifts := p.values(norm+".weight", c.Hidden), make([]float32, c.Hidden)
	if l.attentionNorm.Centered {
		shifts = p.values(norm+".bias", c.Hidden)
	}
	p.then(func() error {
		inputs := make([]float64, c.Hidden)
		for i := range inputs {
			inputs[i] = math.Sqrt(float64(c.Hidden))*math.Abs(float64(gains[i])) + math.Abs(float64(shifts[i]))
		}
		queries, keys := c.Heads*c.HeadSize, c.KVHeads*c.HeadSize
		key, err := outputBound(qkv, inputs, queries, keys)
		if err != nil {
			return err
		}
		key = cmp.Or(l.keyBound, key)
		value, err := outputBound(qkv, inputs, queries+keys, keys)
		if key < 1 {
			l.attention.F16KeyScale = scaleFor(key)
		}
		if value < 1 {
			l.attention.F16ValueScale = scaleFor(value)
		}
		return err
	})
}

// outputBound is the most that some rows of a matrix can give for inputs within these bounds. It stops
// once that reaches 1, which an ordinary layer's first row does.
func outputBound(m kernels.MatrixSpec, inputs []float64, first, count int) (bound float64, err error) {
	part, start := 0, 0
	for ; start+m.Parts[part].Rows <= first; part++ {
		start += m.Parts[part].Rows
	}
	t := m.Parts[part]
	stored, weights := make([]byte, t.RowBytes()), make([]float32, t.Cols)
	for row := first; row < first+count && bound < 1; row++ {
		if err := t.Read(stored, row-start); err != nil {
			return 0, err
		}
		floats.DecodeRows(weights, stored, t)
		var sum float64
		if m.Bias != nil {
			sum = math.Abs(float64(m.Bias[row]))
		}
		for i, weight := range weights {
			sum += math.Abs(float64(weight)) * inputs[i]
		}
		bound = max(bound, sum)
	}
	return bound, nil
}
