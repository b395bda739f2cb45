//go:build cuda

package cuda

import "github.com/penstock-llm/penstock/kernels"

func (c deviceProperties) hasFP8() bool { return c.major > 8 || c.minor >= 9 }

// arithmetics lists, for each weight format, the input types that this GPU has kernels for.
func (c deviceProperties) arithmetics() map[kernels.Format][]kernels.Arithmetic {
	all := map[kernels.Format][]kernels.Arithmetic{
		kernels.AsStored: {kernels.InBF16},
		kernels.Int8:     {kernels.InBF16, kernels.InInt8},
		kernels.FP8:      {kernels.InBF16},
		kernels.Int4:     {kernels.InBF16, kernels.InInt8},
	}
	if c.hasFP8() {
		all[kernels.FP8] = append(all[kernels.FP8], kernels.InFP8)
	}
	return all
}

// autoArithmetic implements --activations auto. It depends on no timing and no installed library, so
// identical GPUs compute alike. A matmul of few rows is memory-bound, and quantizing its inputs would
// lose accuracy without gaining speed.
func (c deviceProperties) autoArithmetic(format kernels.Format, rows int) kernels.Arithmetic {
	// On sm_100, such as a B200, cuBLASLt in BF16 should be faster than our int8 kernels.
	integers := c.major != 10
	switch {
	case format == kernels.Int4 && integers && rows > 32, format == kernels.Int8 && integers && rows > 64:
		return kernels.InInt8
	case format == kernels.FP8 && c.hasFP8() && rows > 64:
		return kernels.InFP8
	}
	return kernels.InBF16
}

// arithmeticOf keeps precise matmuls (the head, an MoE router) and batch-invariant ones in BF16,
// unless the matrix asks for another type.
func (c deviceProperties) arithmeticOf(m *matrix, rows int, precise bool) kernels.Arithmetic {
	switch {
	case m.arithmetic != kernels.Auto:
		return m.arithmetic
	case precise, m.batchInvariant:
		return kernels.InBF16
	}
	return c.autoArithmetic(m.format, rows)
}
