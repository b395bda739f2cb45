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
	offered := p.device.Arithmetics[format]
	p.usable = append(p.usable, offered...)
	if slices.Contains(offered, p.arithmetic) {
		return p.arithmetic
	}
	return kernels.Auto
}

// checkArithmetic refuses an arithmetic that none of the planned matrices can use.
func (p *plan) checkArithmetic() error {
	usable := slices.Compact(slices.Sorted(slices.Values(append(p.usable, kernels.Auto))))
	if slices.Contains(usable, p.arithmetic) {
		return nil
	}
	var names []string
	for _, arithmetic := range usable {
		names = append(names, arithmetic.String())
	}
	weights := p.model.format.String()
	if p.model.format == kernels.AsStored {
		weights = "unquantized"
	}
	return fmt.Errorf("%w %v can't be used with %s weights on %s (%s); use %s",
		ErrArithmetic, p.arithmetic, weights, p.device.Name, p.device.Description, strings.Join(names, " or "))
}
