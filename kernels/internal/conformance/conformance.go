// Package conformance holds a backend to the reference, on ragged shapes, with guard rows around
// every buffer and poison in every unused page.
package conformance

import (
	"fmt"
	"math"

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
	// fp8Rounding allows for activations rounded to 4 significant bits.
	fp8Rounding = 6e-2
	// fp8Sums allows for tensor cores that add FP8 products in about 14 bits, up to fp8Depth of them.
	// They truncate, so beyond that the error grows in proportion.
	fp8Sums, fp8Depth = 3e-3, 5120
	// fp8Flips allows for a key or value, stored in 4 significant bits, that rounds the other way.
	fp8Flips = 2e-2
	// bf16Attention allows for queries, keys, weights and values rounded to 8 significant bits, where a spec lets them be.
	bf16Attention = 2e-2

	// The least tolerances on a device that computes in BF16, unless a check is exact.
	// tensorRounding allows for tensor cores, which truncate as they add.
	tensorRounding = 1e-4
	// bf16Rounding allows for results kept in 8 significant bits, some of them rounded twice.
	bf16Rounding = 1e-2
)

// Run reports how the backend differs from the reference, if it does.
func (c Check) Run(backend kernels.Backend) error {
	device := backend.Device()
	tested := &rig{backend: backend, bf16: device.BF16, shortSums: device.ShortSums}
	reference := &rig{backend: ref.New(), bf16: tested.bf16, shortSums: tested.shortSums, reference: true}
	want, err := reference.run(c.run)
	if err != nil {
		return fmt.Errorf("%s, on the reference: %w", c.Name, err)
	}
	got, err := tested.run(c.run)
	if err != nil {
		return fmt.Errorf("%s: %w", c.Name, err)
	}
	if len(got) != len(want) || len(want) == 0 {
		return fmt.Errorf("%s: %d rows of results, want %d", c.Name, len(got), len(want))
	}
	tolerance := c.toleranceOn(tested)
	for i := range want {
		if off := relativeError(got[i], want[i]); !(off <= tolerance) {
			return fmt.Errorf("%s: row %d is off by %.2g, above %.2g: it starts %v, want %v", c.Name, i, off, tolerance,
				got[i][:min(len(got[i]), 6)], want[i][:min(len(want[i]), 6)])
		}
	}
	return nil
}

func (c Check) toleranceOn(r *rig) float64 {
	tolerance := c.tolerance
	if !r.bf16 || tolerance == exact {
		return tolerance
	}
	// Such a device rounds the inputs of integer weights only when asked, or for results in BF16.
	if r.integers && !r.rounded {
		tolerance = rounding
	}
	if r.rounded {
		return max(tolerance, bf16Rounding)
	}
	return max(tolerance, tensorRounding)
}

func relativeError(got, want []float32) float64 {
	if len(got) != len(want) {
		return math.Inf(1)
	}
	difference, size := 0.0, math.SmallestNonzeroFloat64
	for i := range want {
		off := float64(got[i]) - float64(want[i])
		difference, size = difference+off*off, size+float64(want[i])*float64(want[i])
	}
	return math.Sqrt(difference / size)
}
