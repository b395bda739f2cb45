//go:build (cuda && sim) || slow

package quantize

import (
	"fmt"
	"math"
	"slices"

	"github.com/penstock-llm/penstock/internal/base/floats"
	"github.com/penstock-llm/penstock/kernels"
	"github.com/penstock-llm/penstock/kernels/cpu"
	"github.com/penstock-llm/penstock/kernels/ref"
)

// emulation is the CPU backend with a GPU's rounding, for models too large to simulate. The CPU gets
// float weights, so it rounds nothing itself. Every BF16 buffer is a product's input or output, so only
// products change, and only those of quantized matrices: an unquantized reference can share the backend.
type emulation struct {
	kernels.Backend
	products map[kernels.Matrix]*product
	precise  map[any]bool // by a buffer's storage
}

// product is how a quantized matrix is multiplied.
type product struct {
	format     kernels.Format
	arithmetic kernels.Arithmetic
	// In FP8 the CPU multiplies bare codes, as cuBLASLt does, and these finish its sums.
	sums         kernels.Buffer
	scales, bias []float32
	gated        bool
}

// emulatedRows is the most rows in a step.
const emulatedRows = 192

func emulateGPU(backend kernels.Backend) kernels.Backend {
	return emulation{backend, map[kernels.Matrix]*product{}, map[any]bool{}}
}

func (e emulation) Device() kernels.Device {
	device := e.Backend.Device()
	device.Arithmetics = map[kernels.Format][]kernels.Arithmetic{
		kernels.Int8: {kernels.InBF16, kernels.InInt8},
		kernels.FP8:  {kernels.InBF16, kernels.InFP8},
		kernels.Int4: {kernels.InBF16, kernels.InInt8},
	}
	return device
}

func (e emulation) NewBuffer(spec kernels.BufferSpec) (kernels.Buffer, error) {
	buffer, err := e.Backend.NewBuffer(spec)
	e.precise[buffer.Storage] = spec.Precise
	return buffer, err
}

func (e emulation) LoadMatrix(spec kernels.MatrixSpec) (kernels.Matrix, error) {
	if spec.Format == kernels.AsStored {
		return e.Backend.LoadMatrix(spec)
	}
	p, dtype := &product{format: spec.Format, arithmetic: spec.Arithmetic}, kernels.F32
	if spec.Format == kernels.Int4 && spec.Arithmetic != kernels.InInt8 {
		dtype = kernels.BF16
	}
	widened := kernels.MatrixSpec{Bias: spec.Bias, Activation: spec.Activation}
	for _, part := range spec.Parts {
		weights, scales, err := widen(part)
		if err != nil {
			return nil, err
		}
		if spec.Arithmetic == kernels.InFP8 {
			p.scales = append(p.scales, scales...)
			for i, scale := range scales {
				toCodes(weights[i*part.Cols:][:part.Cols], scale)
			}
		}
		widened.Parts = append(widened.Parts, kernels.Tensor{DType: dtype, Rows: part.Rows, Cols: part.Cols, Read: func(dst []byte, first int) error {
			floats.Encode(dst, weights[first*part.Cols:][:len(dst)/dtype.Size()], dtype)
			return nil
		}})
	}
	var err error
	if spec.Arithmetic == kernels.InFP8 {
		if spec.Activation == kernels.GELU {
			return nil, fmt.Errorf("GELU is not emulated in %v", spec.Arithmetic)
		}
		p.bias, p.gated = spec.Bias, spec.Activation == kernels.SwiGLU
		widened.Bias, widened.Activation = nil, kernels.Identity
		if p.sums, err = e.NewBuffer(kernels.BufferSpec{Rows: emulatedRows, Width: spec.Rows()}); err != nil {
			return nil, err
		}
	}
	matrix, err := e.Backend.LoadMatrix(widened)
	e.products[matrix] = p
	return matrix, err
}

// widen gives a tensor's weights, and the first scale of each row. Floats are rounded as [kernels.Int8] says.
func widen(t kernels.Tensor) (weights, scales []float32, err error) {
	stored := make([]byte, t.Rows*t.RowBytes())
	if err := t.Read(stored, 0); err != nil {
		return nil, nil, err
	}
	weights, scales = make([]float32, t.Rows*t.Cols), make([]float32, t.Rows)
	floats.DecodeRows(weights, stored, t)
	for i := range scales {
		if t.ScaleBytes() > 0 {
			floats.Decode(scales[i:i+1], stored[i*t.RowBytes():], kernels.F32)
			continue
		}
		row := weights[i*t.Cols:][:t.Cols]
		scales[i] = scaleOf(row, 127)
		for j, w := range row {
			row[j] = scales[i] * float32(math.RoundToEven(float64(w/scales[i])))
		}
	}
	return weights, scales, nil
}

// scaleOf is positive, and brings the largest of the values to limit.
func scaleOf(values []float32, limit float32) float32 {
	return max(slices.Max(values), -slices.Min(values), 1e-20) / limit
}

func (e emulation) NewRunner(spec kernels.RunnerSpec) (kernels.Runner, error) {
	runner, err := e.Backend.NewRunner(spec)
	return emulatedRunner{runner, e}, err
}

type emulatedRunner struct {
	kernels.Runner
	emulation emulation
}

func (r emulatedRunner) Forward(batch *kernels.Batch, body func(kernels.Ops)) error {
	return r.Runner.Forward(batch, func(ops kernels.Ops) { body(emulatedOps{ops, r.emulation}) })
}

func (r emulatedRunner) Sample(samples []kernels.Sample, head func(kernels.Ops)) error {
	return r.Runner.Sample(samples, func(ops kernels.Ops) { head(emulatedOps{ops, r.emulation}) })
}

type emulatedOps struct {
	kernels.Ops
	emulation emulation
}

// Linear rounds its inputs in place, since a model without experts reads them only once.
func (o emulatedOps) Linear(out, in kernels.Buffer, weights kernels.Matrix) {
	p := o.emulation.products[weights]
	if p == nil {
		o.Ops.Linear(out, in, weights)
		return
	}
	for i := range in.Rows {
		roundToBF16(cpu.Row(in, i))
		ref.RoundInputs(cpu.Row(in, i), p.arithmetic, p.format)
	}
	if p.arithmetic == kernels.InFP8 {
		o.multiplyCodes(out, in, weights, p)
		return
	}
	o.Ops.Linear(out, in, weights)
	if !o.emulation.precise[out.Storage] {
		for i := range out.Rows {
			roundToBF16(cpu.Row(out, i))
		}
	}
}

// multiplyCodes rounds the bare sums and not the results, since a GPU's next kernel applies the scales.
func (o emulatedOps) multiplyCodes(out, in kernels.Buffer, weights kernels.Matrix, p *product) {
	inputScales := make([]float32, in.Rows)
	for i := range inputScales {
		inputScales[i] = scaleOf(cpu.Row(in, i), floats.MaxF8)
		toCodes(cpu.Row(in, i), inputScales[i])
	}
	o.Ops.Linear(p.sums.Slice(0, in.Rows), in, weights)
	for i, scale := range inputScales {
		p.finish(cpu.Row(out, i), cpu.Row(p.sums, i), scale)
	}
}

// toCodes divides out the scale of E4M3 numbers. They fit BF16, so rounding to it removes the division's error.
func toCodes(values []float32, scale float32) {
	for i, x := range values {
		values[i] = nearestBF16(x / scale)
	}
}

func (p *product) finish(out, sums []float32, inputScale float32) {
	for j, scale := range p.scales {
		sums[j] = nearestBF16(sums[j]) * scale * inputScale
	}
	for j, bias := range p.bias {
		sums[j] += bias
	}
	copy(out, sums)
	if p.gated {
		for j, gate := range out {
			out[j] = gate / (1 + float32(math.Exp(float64(-gate)))) * sums[len(out)+j]
		}
	}
}

func roundToBF16(values []float32) {
	for i, x := range values {
		values[i] = nearestBF16(x)
	}
}

func nearestBF16(x float32) float32 {
	bits := math.Float32bits(x)
	return math.Float32frombits((bits + 0x7fff + bits>>16&1) &^ 0xffff)
}
