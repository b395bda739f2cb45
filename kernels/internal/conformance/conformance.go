// Package conformance holds a backend to the reference, on ragged shapes, with guard rows around
// every buffer and poison in every unused page.
package conformance

import (
	"fmt"
	"math"
	"slices"

	"github.com/penstock-llm/penstock/kernels"
	"github.com/penstock-llm/penstock/kernels/ref"
)

// Check runs the same operations on a backend and on the reference, and compares their results.
type Check struct {
	Name string
	// tolerance bounds each row's error, relative to the row's size, both as root mean squares.
	tolerance float64
	run       func(*rig) [][]float32
}

const (
	exact = 0
	// rounding allows for float32 sums in another order.
	rounding = 2e-5
	// halfRounding also allows for a stored key or value that rounds the other way.
	halfRounding = 1e-3
	// int8Rounding allows for activations rounded to 8 bits.
	int8Rounding = 2e-2
)

// Checks lists the whole suite.
func Checks() []Check {
	return slices.Concat(embedChecks(), normChecks(), linearChecks(), attentionChecks(), stepChecks(), samplingChecks())
}

// Run reports how the backend differs from the reference, if it does.
func (c Check) Run(backend kernels.Backend) error {
	want, err := c.results(ref.New())
	if err != nil {
		return fmt.Errorf("%s, on the reference: %w", c.Name, err)
	}
	got, err := c.results(backend)
	if err != nil {
		return fmt.Errorf("%s: %w", c.Name, err)
	}
	if len(got) != len(want) || len(want) == 0 {
		return fmt.Errorf("%s: %d rows of results, want %d", c.Name, len(got), len(want))
	}
	for i := range want {
		if off := relativeError(got[i], want[i]); !(off <= c.tolerance) {
			return fmt.Errorf("%s: row %d is off by %.2g, above %.2g: it starts %v, want %v", c.Name, i, off, c.tolerance,
				got[i][:min(len(got[i]), 6)], want[i][:min(len(want[i]), 6)])
		}
	}
	return nil
}

func relativeError(got, want []float32) float64 {
	if len(got) != len(want) {
		return math.Inf(1)
	}
	difference, size := 0.0, math.SmallestNonzeroFloat64
	for i := range want {
		difference += math.Pow(float64(got[i])-float64(want[i]), 2)
		size += math.Pow(float64(want[i]), 2)
	}
	return math.Sqrt(difference / size)
}
