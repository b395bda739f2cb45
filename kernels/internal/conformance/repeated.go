package conformance

import (
	"slices"

	"github.com/penstock-llm/penstock/kernels"
)

// A repeated matmul has this many distinct tokens, and rows of each part. Both are prime, so no two
// places within a tile, nor the same place in nearby tiles, have the same result.
const distinctTokens, distinctRows = 13, 257

// repeatedCheck is for matmuls that the reference would take minutes over. It computes the
// distinct results, and all of the backend's are compared with those. There is no bias.
func (c linearCase) repeatedCheck(e encoding) Check {
	return Check{c.name(e), c.tolerance(e), func(r *rig) (results [][]float32) {
		spec, sample := kernels.MatrixSpec{Activation: c.activation, Format: e.format, Arithmetic: e.arithmetic}, c
		sample.parts = slices.Repeat([]int{distinctRows}, len(c.parts))
		for _, rows := range c.parts {
			part := r.weights(distinctRows, c.inputs, e)
			if !r.reference {
				stored := make([]byte, distinctRows*part.RowBytes())
				must(0, part.Read(stored, 0))
				part = cycling(part, rows, stored)
			}
			spec.Parts = append(spec.Parts, part)
		}
		weights, inputs := must(r.backend.LoadMatrix(spec)), r.normal(distinctTokens*c.inputs, 1)
		if !r.reference {
			for _, height := range c.heights {
				results = append(results, r.multiply(repeatTo(inputs, height*c.inputs), weights, c)...)
			}
			return results
		}
		distinct := r.multiply(inputs, weights, sample)
		for token, row := range distinct {
			distinct[token] = nil
			for i := range len(row) / distinctRows {
				distinct[token] = append(distinct[token], repeatTo(row[i*distinctRows:][:distinctRows], c.parts[i])...)
			}
		}
		for _, height := range c.heights {
			results = append(results, repeatTo(distinct, height)...)
		}
		return results
	}}
}

func repeatTo[T any](items []T, length int) []T {
	return slices.Repeat(items, length/len(items)+1)[:length]
}

// cycling gives a tensor like t of so many rows. It reads them from data, and starts again at its end.
func cycling(t kernels.Tensor, rows int, data []byte) kernels.Tensor {
	t.Rows, t.Read = rows, func(dst []byte, first int) error {
		for from := first * t.RowBytes() % len(data); len(dst) > 0; from = 0 {
			dst = dst[copy(dst, data[from:]):]
		}
		return nil
	}
	return t
}
