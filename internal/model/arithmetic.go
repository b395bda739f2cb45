package model

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/penstock-llm/penstock/kernels"
)

// ErrArithmetic is wrapped by the error for an arithmetic that the device or the weights can't use.
var ErrArithmetic = errors.New("--activations")

// arithmeticFor gives the arithmetic of a layer's matrix. A checkpoint may mix formats, and the
// matrices that can't use the chosen one are left to the backend.
func (p *plan) arithmeticFor(format kernels.Format) kernels.Arithmetic {
	p.layerFormats = append(p.layerFormats, format)
	if slices.Contains(p.device.Arithmetics[format], p.arithmetic) {
		return p.arithmetic
	}
	return kernels.Auto
}

// checkArithmetic refuses an arithmetic that none of the planned matrices can use.
func (p *plan) checkArithmetic() error {
	usable, weights := []kernels.Arithmetic{kernels.Auto}, []string{}
	for _, format := range slices.Compact(slices.Sorted(slices.Values(p.layerFormats))) {
		name := format.String()
		if format == kernels.AsStored {
			name = "unquantized"
		}
		usable, weights = append(usable, p.device.Arithmetics[format]...), append(weights, name)
	}
	if p.model.format == kernels.MXFP4 { // experts have no choice
		weights = append(weights, p.model.format.String())
	}
	usable = slices.Compact(slices.Sorted(slices.Values(usable)))
	if slices.Contains(usable, p.arithmetic) {
		return nil
	}
	var names []string
	for _, arithmetic := range usable {
		names = append(names, arithmetic.String())
	}
	return fmt.Errorf("%w %v can't be used with %s weights on %s (%s); use %s",
		ErrArithmetic, p.arithmetic, strings.Join(weights, " and "), p.device.Name, p.device.Description, strings.Join(names, " or "))
}
