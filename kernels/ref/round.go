package ref

import (
	"math"
	"slices"

	"github.com/penstock-llm/penstock/internal/base/floats"
	"github.com/penstock-llm/penstock/kernels"
)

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
