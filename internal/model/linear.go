package model

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/penstock-llm/penstock/internal/base/floats"
	"github.com/penstock-llm/penstock/internal/weights/checkpoint"
	"github.com/penstock-llm/penstock/internal/weights/round"
	"github.com/penstock-llm/penstock/kernels"
)

// linear describes linear layers that read the same input, such as the query, key and value projections.
type linear struct {
	inputs     int
	bias       bool
	activation kernels.Activation
}

// part is one of those layers.
type part struct {
	name    string
	outputs int
}

// linear plans one matrix that fuses the parts.
func (p *plan) linear(dst *kernels.Matrix, l linear, parts ...part) kernels.MatrixSpec {
	spec, matmul := p.findLinear(l, parts...)
	return p.fuse(dst, spec, matmul)
}

// findLinear gives the parts' weights and biases as they are stored.
func (p *plan) findLinear(l linear, parts ...part) (spec kernels.MatrixSpec, matmul Matmul) {
	spec.Activation = l.activation
	for _, part := range parts {
		tensor := p.weights(l, part)
		matmul, spec.Parts = append(matmul, checkpoint.Named{Name: part.name, Tensor: tensor}), append(spec.Parts, tensor)
		if l.bias {
			spec.Bias = append(spec.Bias, p.values(part.name+".bias", part.outputs)...)
		}
	}
	return spec, matmul
}

// fuse plans the loading of a layer's matrix, in its format. It gives the spec that the backend will get.
func (p *plan) fuse(dst *kernels.Matrix, spec kernels.MatrixSpec, matmul Matmul) kernels.MatrixSpec {
	if p.err != nil {
		return spec
	}
	layer := &p.matmuls[len(p.matmuls)-1]
	*layer = append(*layer, matmul)

	spec.Format = p.convert(spec.Parts, matmul)
	p.layerFormats = append(p.layerFormats, spec.Format)
	// A checkpoint may mix formats, and the matrices that can't use the chosen arithmetic are left to the backend.
	if slices.Contains(p.device.Arithmetics[spec.Format], p.model.arithmetic) {
		spec.Arithmetic = p.model.arithmetic
	}
	if err := spec.Validate(); err != nil {
		p.err = fmt.Errorf("%s can't be fused with its neighbours: %w; save the model with one type for all weights", matmul[0].Name, err)
	}
	p.matrix(dst, matmul[0].Name, spec)
	return spec
}

// dequantized converts a tensor to floats of a type. Reading it fails if a weight overflows that type.
func dequantized(name string, t kernels.Tensor, dtype kernels.DType) kernels.Tensor {
	out := kernels.Tensor{DType: dtype, Rows: t.Rows, Cols: t.Cols}
	out.Read = func(dst []byte, first int) error {
		rows := len(dst) / out.RowBytes()
		return round.WithStrip(t, first, rows, func(strip []byte) error {
			values := make([]float32, rows*t.Cols)
			floats.DecodeRows(values, strip, t)
			floats.Encode(dst, values, dtype)
			if _, found := floats.FindImpossible(dst, dtype); found {
				return fmt.Errorf("%s has a weight too large for %v, in which it is held because its neighbours are quantized differently; "+
					"use a release that quantizes them alike", name, dtype)
			}
			return nil
		})
	}
	return out
}

func (p *plan) weights(l linear, part part) kernels.Tensor {
	if codes, found := p.codes(part.name, part.outputs, l.inputs); found {
		return codes
	}
	find := p.source.Matrix
	if p.model.config.Conv1D {
		find = p.source.Transposed
	}
	tensor, err := find(part.name+".weight", part.outputs, l.inputs)
	p.err = cmp.Or(p.err, err)
	return tensor
}

func (p *plan) codes(layer string, rows, cols int) (kernels.Tensor, bool) {
	tensor, found, err := p.source.Codes(p.model.config.Quantization, layer, rows, cols)
	p.err, p.foundCodes = cmp.Or(p.err, err), p.foundCodes || found
	return tensor, found
}

// convert readies the parts of one matrix for a backend, and gives the format to hold them in.
func (p *plan) convert(parts []kernels.Tensor, matmul Matmul) kernels.Format {
	first := parts[0]
	isCodes := func(t kernels.Tensor) bool { return t.DType.Format() != kernels.AsStored }
	differs := func(t kernels.Tensor) bool { return t.DType != first.DType || t.Group != first.Group }
	switch quantized := slices.ContainsFunc(parts, isCodes); {
	case quantized && slices.ContainsFunc(parts, differs):
		// A matrix has one format, so parts that the checkpoint stores in different ways all become floats.
		dtype := kernels.F16
		if slices.ContainsFunc(parts, func(t kernels.Tensor) bool { return t.DType == kernels.F32 }) {
			dtype = kernels.F32
		}
		for i := range parts {
			parts[i] = dequantized(matmul[i].Name, parts[i], dtype)
		}
	case !quantized && p.format == kernels.Int8:
		return kernels.Int8 // which backends round to as they pack
	case !quantized && p.format != kernels.AsStored:
		for i := range parts {
			parts[i] = round.Nearest(parts[i], p.format)
		}
	}
	return parts[0].DType.Format()
}

// ErrArithmetic is wrapped by the error for an arithmetic that the device or the weights can't use.
var ErrArithmetic = errors.New("--activations")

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
	if slices.Contains(usable, p.model.arithmetic) {
		return nil
	}
	var names []string
	for _, arithmetic := range usable {
		names = append(names, arithmetic.String())
	}
	return fmt.Errorf("%w %v can't be used with %s weights on %s (%s); use %s",
		ErrArithmetic, p.model.arithmetic, strings.Join(weights, " and "), p.device.Name, p.device.Description, strings.Join(names, " or "))
}
