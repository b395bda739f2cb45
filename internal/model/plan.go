package model

import (
	"cmp"
	"fmt"

	"github.com/penstock-llm/penstock/kernels"
)

// source gives tensors by name, if they have the shape asked for.
type source interface {
	Matrix(name string, rows, cols int) (kernels.Tensor, error)
	Transposed(name string, rows, cols int) (kernels.Tensor, error)
	Vector(name string, length int) ([]float32, error)
}

// plan finds a model's tensors now and loads them later, so that a bad checkpoint is refused
// before the slow part. Each method names the field of the model that run will fill.
type plan struct {
	backend kernels.Backend
	device  kernels.Device // before the model loads
	source  source
	format  kernels.Format
	model   *Model
	steps   []func() error
	bytes   int64 // that the matrices will take, but for padding
	err     error // the first tensor that was not as expected
}

func (p *plan) then(step func() error) { p.steps = append(p.steps, step) }

func (p *plan) run() (*Model, error) {
	if p.err != nil {
		return nil, p.err
	}
	if device := p.device; p.bytes > device.FreeMemory {
		remedy := "free some memory, or choose a smaller model"
		if p.format == kernels.AsStored {
			remedy = "try --quantize int8, " + remedy
		}
		return nil, fmt.Errorf("the model's weights need %d MB, and %s has %d MB free: %s", p.bytes/1e6, device.Name, device.FreeMemory/1e6, remedy)
	}
	for _, step := range p.steps {
		if err := step(); err != nil {
			return nil, err
		}
	}
	return p.model, nil
}

// table plans a matrix with a row for each token, position or label.
func (p *plan) table(dst *kernels.Matrix, name string, rows int, spec kernels.MatrixSpec) {
	tensor, err := p.source.Matrix(name, rows, p.model.config.Hidden)
	p.err = cmp.Or(p.err, err)
	spec.Parts = []kernels.Tensor{tensor}
	p.matrix(dst, name, spec)
}

// linear describes layers that read the same input.
type linear struct {
	inputs     int
	bias       bool
	transposed bool
	activation kernels.Activation
}

// part is one of those layers.
type part struct {
	name    string
	outputs int
}

// linear plans one matrix that fuses the parts.
func (p *plan) linear(dst *kernels.Matrix, l linear, parts ...part) {
	find := p.source.Matrix
	if l.transposed {
		find = p.source.Transposed
	}
	spec := kernels.MatrixSpec{Activation: l.activation, Format: p.format}
	for _, part := range parts {
		tensor, err := find(part.name+".weight", part.outputs, l.inputs)
		p.err = cmp.Or(p.err, err)
		spec.Parts = append(spec.Parts, tensor)
		if l.bias {
			spec.Bias = append(spec.Bias, p.values(part.name+".bias", part.outputs)...)
		}
	}
	if err := spec.Validate(); err != nil && p.err == nil {
		p.err = fmt.Errorf("%s can't be fused with its neighbours: %w; save the model with one type for all weights", parts[0].name, err)
	}
	p.matrix(dst, parts[0].name, spec)
}

func (p *plan) matrix(dst *kernels.Matrix, name string, spec kernels.MatrixSpec) {
	size := spec.Parts[0].DType.Size()
	if spec.Format == kernels.Int8 {
		size = 1
	} else if p.device.BF16 {
		if size = kernels.BF16.Size(); spec.Precise && spec.Parts[0].DType != kernels.BF16 {
			size *= 2
		}
	}
	p.bytes += int64(spec.Rows()) * int64(spec.Parts[0].Cols) * int64(size)
	p.then(func() (err error) {
		if *dst, err = p.backend.LoadMatrix(spec); err != nil {
			return fmt.Errorf("loading %s: %w", name, err)
		}
		p.model.weightBytes += (*dst).Bytes()
		return nil
	})
}

func (p *plan) rmsNorm(dst *kernels.Norm, name string, width int) {
	dst.Epsilon = p.model.config.Epsilon
	p.vector(&dst.Weight, name+".weight", width)
}

func (p *plan) layerNorm(dst *kernels.Norm, name string) {
	dst.Epsilon, dst.Centered = p.model.config.Epsilon, true
	p.vector(&dst.Weight, name+".weight", p.model.config.Hidden)
	p.vector(&dst.Bias, name+".bias", p.model.config.Hidden)
}

func (p *plan) vector(dst *kernels.Vector, name string, length int) {
	values := p.values(name, length)
	p.then(func() (err error) {
		if *dst, err = p.backend.LoadVector(values); err != nil {
			return fmt.Errorf("loading %s: %w", name, err)
		}
		p.model.weightBytes += int64(length * kernels.F32.Size())
		return nil
	})
}

func (p *plan) values(name string, length int) []float32 {
	values, err := p.source.Vector(name, length)
	p.err = cmp.Or(p.err, err)
	return values
}

func (p *plan) buffer(dst *kernels.Buffer, spec kernels.BufferSpec) {
	p.then(func() (err error) {
		if *dst, err = p.backend.NewBuffer(spec); err != nil {
			return fmt.Errorf("making room for steps of %d tokens: %w", p.model.maxRows, err)
		}
		return nil
	})
}
