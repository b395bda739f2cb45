package model

import (
	"cmp"
	"fmt"
	"math"
	"slices"

	"github.com/penstock-llm/penstock/internal/base/floats"
	"github.com/penstock-llm/penstock/kernels"
)

const (
	// sampleTokens is the length of the input that an FP8 cache's scales are measured on.
	sampleTokens = 32
	// headroom is how far real keys and values may exceed the sample's before they saturate. It costs
	// little, since E4M3 is as precise over 14 powers of two. A rotation can use √2 of it.
	headroom = 16
)

// MeasureCacheScales readies the model for an FP8 cache, by finding the scales that its checkpoint
// lacks. It makes a small runner of its own, so that the result doesn't depend on the caller's.
func (m *Model) MeasureCacheScales(backend kernels.Backend) error {
	if m.config.Encoder || !slices.ContainsFunc(m.layers, func(l layer) bool { return l.attention.KeyScale == 0 || l.attention.ValueScale == 0 }) {
		return nil
	}
	qkv, err := m.runSample(backend, false)
	if math.IsNaN(largest(qkv)) { // they may be beyond F16, and unscaled E4M3 only saturates
		qkv, err = m.runSample(backend, true)
	}
	if err != nil {
		return fmt.Errorf("measuring the FP8 KV cache's scales: %w", err)
	}
	queries, keys := m.config.Heads*m.config.HeadSize, m.config.KVHeads*m.config.HeadSize
	perLayer := len(qkv) / len(m.layers)
	for i := range m.layers {
		var key, value float64
		for row := range slices.Chunk(qkv[i*perLayer:][:perLayer], queries+2*keys) {
			key, value = max(key, largest(row[queries:][:keys])), max(value, largest(row[queries+keys:]))
		}
		l := &m.layers[i]
		if sum := key + value + l.keyBound; math.IsNaN(sum) || math.IsInf(sum, 0) {
			return fmt.Errorf("layer %d's keys or values are not finite, so an FP8 KV cache has no scale for them: "+
				"the model's weights may be damaged, or overflow in this format", i)
		}
		l.attention.KeyScale = cmp.Or(l.attention.KeyScale, scaleFor(cmp.Or(l.keyBound, headroom*key)))
		l.attention.ValueScale = cmp.Or(l.attention.ValueScale, scaleFor(headroom*value))
	}
	return nil
}

// runSample gives each layer's rows of queries, keys and values, before any norm or rotation.
func (m *Model) runSample(backend kernels.Backend, fp8 bool) ([]float32, error) {
	spec := m.RunnerSpec()
	spec.MaxRows, spec.PageSize, spec.Pages, spec.FP8Cache = sampleTokens, sampleTokens, 1, fp8
	runner, err := backend.NewRunner(spec)
	if err != nil {
		return nil, err
	}
	// There may be no tokenizer. These ids span the vocabulary, and favour its start, where the common tokens are.
	tokens := make([]int32, min(sampleTokens, m.config.Context))
	for i := range tokens {
		tokens[i] = int32((i + i*i*i*m.config.Vocabulary/(sampleTokens*sampleTokens*sampleTokens)) % m.config.Vocabulary)
	}
	branch := kernels.Branch{Rows: len(tokens), Tables: spec.SameTables([]int32{0})}
	batch := &kernels.Batch{Tokens: tokens, Groups: []kernels.Group{{Branches: []kernels.Branch{branch}}}}
	result, err := kernels.RunStep(runner, batch, func(ops kernels.Ops) { m.Forward(exportingQKV{ops}) }, nil, nil)
	if err != nil {
		return nil, err
	}
	return result.Values, nil
}

type exportingQKV struct{ kernels.Ops }

func (e exportingQKV) RotateStore(qkv kernels.Buffer, layer kernels.Attention) {
	e.Export(qkv)
	e.Ops.RotateStore(qkv, layer)
}

// largest is the greatest magnitude, or NaN if any is.
func largest(values []float32) (most float64) {
	for _, x := range values {
		most = max(most, math.Abs(float64(x)))
	}
	return most
}

// scaleFor brings limit within E4M3's range. It is a power of two, so that devices which round
// differently nearly always agree, and far from float32's own limits.
func scaleFor(limit float64) float32 {
	_, exponent := math.Frexp(limit / floats.MaxF8)
	return float32(math.Ldexp(1, min(max(exponent, -64), 64)))
}

// scaleTinyKV guards an F16 cache against underflow. If a layer's weights prove that its keys or values
// are always below 1, they are scaled up before they are stored. The scales come from upper bounds, so
// they can't cause an overflow. norm names the norm that feeds qkv.
func (p *plan) scaleTinyKV(l *layer, norm string, qkv kernels.MatrixSpec) {
	c := p.model.config
	gains, shifts := p.values(norm+".weight", c.Hidden), make([]float32, c.Hidden)
	if c.layerNorms {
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
