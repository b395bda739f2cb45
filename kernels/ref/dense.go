package ref

import (
	"math"
	"slices"

	"github.com/penstock-llm/penstock/internal/base/floats"
	"github.com/penstock-llm/penstock/kernels"
)

func (r *runner) Embed(out kernels.Buffer, tokens, positions, types kernels.Matrix) {
	for i := range out.Rows {
		copy(row(out, i), tokens.(*matrix).rows[r.Tokens[i]])
		if positions != nil {
			add(row(out, i), positions.(*matrix).rows[r.Positions[i]])
		}
		if types != nil {
			add(row(out, i), types.(*matrix).rows[r.Types[i]])
		}
	}
}

func (r *runner) AddNorm(out, residual, delta kernels.Buffer, norm kernels.Norm) {
	for i := range out.Rows {
		if delta.Storage != nil {
			add(row(residual, i), row(delta, i))
		}
		normalize(row(out, i), row(residual, i), norm)
		if norm.Post {
			copy(row(residual, i), row(out, i))
		}
	}
}

func normalize(out, in []float32, norm kernels.Norm) {
	var mean, variance float64
	if norm.Centered {
		for _, x := range in {
			mean += float64(x) / float64(len(in))
		}
	}
	for _, x := range in {
		variance += (float64(x) - mean) * (float64(x) - mean) / float64(len(in))
	}
	for i, x := range in {
		out[i] = float32((float64(x)-mean)/math.Sqrt(variance+float64(norm.Epsilon))) * norm.Weight.Storage.([]float32)[i]
	}
	if norm.Bias.Len > 0 {
		add(out, norm.Bias.Storage.([]float32))
	}
}

func (r *runner) Linear(out, in kernels.Buffer, weights kernels.Matrix) {
	m := weights.(*matrix)
	for i := range out.Rows {
		input, output := slices.Clone(row(in, i)), row(out, i)
		RoundInputs(input, m.arithmetic, m.format)
		linear := func(j int) float64 {
			if m.bias == nil {
				return dot(input, m.rows[j])
			}
			return dot(input, m.rows[j]) + float64(m.bias[j])
		}
		for j := range output {
			x := activate(m.activation, linear(j))
			if m.activation.Gated() {
				x *= linear(out.Width + j)
			}
			output[j] = float32(x)
		}
	}
}

func activate(activation kernels.Activation, x float64) float64 {
	switch activation {
	case kernels.GELU:
		return x * 0.5 * (1 + math.Tanh(math.Sqrt(2/math.Pi)*(x+0.044715*x*x*x)))
	case kernels.SwiGLU:
		return x / (1 + math.Exp(-x))
	case kernels.ExactGELU, kernels.GeGLU:
		return x * 0.5 * math.Erfc(-x/math.Sqrt2)
	case kernels.Tanh:
		return math.Tanh(x)
	case kernels.ReLU:
		return max(x, 0)
	}
	return x
}

func (r *runner) Select(out, in kernels.Buffer) {
	for i, from := range r.Batch.Outputs {
		copy(row(out, i), row(in, int(from)))
	}
}

func (r *runner) Mean(out, in kernels.Buffer) {
	for i, output := range r.Batch.Outputs {
		input := r.InputOf(output)
		for j := range out.Width {
			var sum float64
			for from := range input.Rows {
				sum += float64(row(in, int(input.First+from))[j])
			}
			row(out, i)[j] = float32(sum / float64(input.Rows))
		}
	}
}

func (r *runner) Export(rows kernels.Buffer) {
	for i := range rows.Rows {
		r.Result.Values = append(r.Result.Values, row(rows, i)...)
	}
}

func add(sum, x []float32) {
	for i := range sum {
		sum[i] += x[i]
	}
}

func dot(a, b []float32) float64 {
	var sum float64
	for i := range a {
		sum += float64(a[i]) * float64(b[i])
	}
	return sum
}

// RoundInputs rounds one row of a matmul's inputs, as the arithmetic defines for weights of a format.
func RoundInputs(row []float32, arithmetic kernels.Arithmetic, format kernels.Format) {
	switch arithmetic {
	case kernels.InInt8:
		for group := range slices.Chunk(row, format.InputGroup()) {
			roundToInt8(group)
		}
	case kernels.InFP8:
		roundScaled(row, floats.MaxF8, func(x float32) float32 { return floats.FromF8(floats.ToF8(x)) })
	}
}

func roundToInt8(values []float32) {
	roundScaled(values, 127, func(x float32) float32 { return float32(math.RoundToEven(float64(x))) })
}

// roundScaled rounds the values while the largest of them is scaled to limit.
func roundScaled(values []float32, limit float32, round func(float32) float32) {
	largest := max(slices.Max(values), -slices.Min(values))
	if largest == 0 {
		return
	}
	for i, x := range values {
		values[i] = round(x*(limit/largest)) * (largest / limit)
	}
}
