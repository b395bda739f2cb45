package conformance

import (
	"fmt"
	"slices"

	"github.com/penstock-llm/penstock/kernels"
	"github.com/penstock-llm/penstock/kernels/ref"
)

// Sample is a few rows of a matrix, by which a matmul of any size can be held to the reference in little time.
type Sample struct {
	spec kernels.MatrixSpec
	// columns are where their results stand in the whole matmul.
	columns []int
}

// sampleTolerance is for all the sampled results together. It allows for real weights rounded to BF16,
// and for a gated pair of long FP8 sums. One wrong result among them is still well above it.
const sampleTolerance = 3e-2

// Spread picks up to most of the numbers below count, evenly, from the first to the last.
func Spread(most, count int) []int {
	picks := make([]int, min(most, count))
	for i := 1; i < len(picks); i++ {
		picks[i] = i * (count - 1) / (len(picks) - 1)
	}
	return picks
}

// SampleOf reads some rows from each of a matrix's parts.
func SampleOf(spec kernels.MatrixSpec) (*Sample, error) {
	s, first := &Sample{spec: spec}, 0
	s.spec.Parts, s.spec.Bias = nil, nil
	for i, part := range spec.Parts {
		rows, rowBytes := Spread(24, part.Rows), part.RowBytes()
		data := make([]byte, len(rows)*rowBytes)
		for j, row := range rows {
			if err := part.Read(data[j*rowBytes:][:rowBytes], row); err != nil {
				return nil, fmt.Errorf("reading weights: %w", err)
			}
			if spec.Bias != nil {
				s.spec.Bias = append(s.spec.Bias, spec.Bias[first+row])
			}
			if i == 0 || !spec.Activation.Gated() {
				s.columns = append(s.columns, first+row)
			}
		}
		first += part.Rows
		s.spec.Parts = append(s.spec.Parts, cycling(part, len(rows), data))
	}
	return s, nil
}

// Check reports how some tokens' results of the whole matmul differ from the reference's, if they do.
func (s *Sample) Check(arithmetic kernels.Arithmetic, inputs, results [][]float32) error {
	var got []float32
	for _, row := range results {
		for _, column := range s.columns {
			got = append(got, row[column])
		}
	}
	spec, reference := s.spec, &rig{backend: ref.New(), reference: true}
	spec.Arithmetic = arithmetic
	want, err := reference.run(func(r *rig) [][]float32 {
		c := linearCase{inputs: spec.Parts[0].Cols, parts: []int{len(s.columns)}, precise: true}
		return r.multiply(slices.Concat(inputs...), must(r.backend.LoadMatrix(spec)), c)
	})
	if err != nil {
		return fmt.Errorf("on the reference: %w", err)
	}
	if off := relativeError(got, slices.Concat(want...)); !(off <= sampleTolerance) {
		return fmt.Errorf("its results are off by %.2g, above %.2g", off, sampleTolerance)
	}
	return nil
}
