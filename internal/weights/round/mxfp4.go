package round

import (
	"math"
	"slices"

	"github.com/penstock-llm/penstock/kernels"
)

// MXFP4 rounds floats, whose width is a multiple of [kernels.MXBlock], to MX4. Each block takes the
// least scale that clips nothing, so weights that were widened from MX4 come back exactly.
func MXFP4(t kernels.Tensor) kernels.Tensor {
	out := kernels.Tensor{DType: kernels.MX4, Rows: t.Rows, Cols: t.Cols}
	out.Read = func(dst []byte, first int) error {
		clear(dst)
		size := out.RowBytes()
		return eachRow(t, first, len(dst)/size, func(i int, weights []float32, _ float32) {
			scales, codes := dst[i*size:], dst[i*size+out.ScaleBytes():]
			for block := range t.Cols / kernels.MXBlock {
				scales[block] = roundBlock(codes[block*kernels.MXBlock/2:], weights[block*kernels.MXBlock:][:kernels.MXBlock])
			}
		})
	}
	return out
}

func roundBlock(codes []byte, weights []float32) (scale byte) {
	// The largest code is 6, which is 0.75 × 2³.
	fraction, exponent := math.Frexp(float64(max(slices.Max(weights), -slices.Min(weights))))
	if exponent -= 3; fraction > 0.75 {
		exponent++
	}
	exponent = min(max(exponent, 2-127), kernels.MaxMXScale-127)
	unit := math.Ldexp(1, -exponent)
	for i, weight := range weights {
		// Codes are a half apart up to 2, then one apart up to 4, and then two.
		x := math.Abs(float64(weight)) * unit
		code := byte(math.RoundToEven(min(2*x, x+2, x/2+4, 7))) | byte(math.Float32bits(weight)>>28)&8
		codes[i/2] |= code << (i % 2 * 4)
	}
	return byte(exponent + 127)
}
