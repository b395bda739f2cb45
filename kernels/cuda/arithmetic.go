//go:build cuda

package cuda

import "github.com/penstock-llm/penstock/kernels"

func (c deviceProperties) hasFP8() bool { return c.major > 8 || c.minor >= 9 }

// arithmetics are those that the GPU has kernels for.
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

// autoArithmetic is the table of --activations auto. Nothing in it is timed or depends on what is
// installed, so that all the GPUs of one model do the same arithmetic. Below its rows a matmul
// waits for its weights, and rounding the inputs would cost accuracy for no speed.
func (c deviceProperties) autoArithmetic(format kernels.Format, rows int) kernels.Arithmetic {
	// On a B200 and its kin, cuBLASLt's BF16 should outrun the integer instruction of our kernels.
	integers := c.major != 10
	switch {
	case format == kernels.Int4 && integers && rows > 32, format == kernels.Int8 && integers && rows > 64:
		return kernels.InInt8
	case format == kernels.FP8 && c.hasFP8() && rows > 64:
		return kernels.InFP8
	}
	return kernels.InBF16
}

// arithmeticOf leaves the inputs of logits and of a router's scores alone, unless the matrix says otherwise.
func (c deviceProperties) arithmeticOf(m *matrix, rows int, precise bool) kernels.Arithmetic {
	switch {
	case m.arithmetic != kernels.Auto:
		return m.arithmetic
	case precise:
		return kernels.InBF16
	}
	return c.autoArithmetic(m.format, rows)
}
