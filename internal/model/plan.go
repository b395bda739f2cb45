package model

import (
	"cmp"
	"errors"
	"fmt"

	"github.com/penstock-llm/penstock/internal/weights/checkpoint"
	"github.com/penstock-llm/penstock/kernels"
)

// ErrNoRoom is wrapped by the error for weights that the device is too small for.
var ErrNoRoom = errors.New("the model's weights do not fit")

// tensorSource gives tensors by name, if they have the shape asked for. It is a checkpoint, or random weights.
type tensorSource interface {
	Matrix(name string, rows, cols int) (kernels.Tensor, error)
	Transposed(name string, rows, cols int) (kernels.Tensor, error)
	Values(name string, shape ...int) ([]float32, error)
	Codes(q checkpoint.Quantization, layer string, rows, cols int) (t kernels.Tensor, found bool, err error)
	Experts(q checkpoint.Quantization, name string, count, rows, cols, parts int) ([]kernels.Tensor, error)
	CacheScales(attention string) (key, value float32, err error)
}

// plan loads a model in two passes, so that a bad checkpoint is refused before the slow part. Its methods
// find and check a tensor at once, and queue a step that loads it into dst. Then run takes the steps.
type plan struct {
	backend kernels.Backend
	device  kernels.Device // before the model loads
	source  tensorSource
	names   names
	format  kernels.Format // that layers of floats are converted to
	model   *Model
	steps   []func() error
	bytes   int64 // that the matrices will take on the device, not counting padding
	err     error // the first tensor that was not as expected

	layerFormats []kernels.Format // of the matrices so far, with repeats

	matmuls    [][]Matmul // of each layer, as stored
	foundCodes bool       // some tensor is stored quantized
}

func (p *plan) then(step func() error) { p.steps = append(p.steps, step) }

func (p *plan) run() (*Model, error) {
	if err := cmp.Or(p.err, p.checkArithmetic()); err != nil {
		return nil, err
	}
	if device := p.device; p.bytes > device.FreeMemory {
		remedy := "free some memory, or choose a smaller model"
		if p.model.format == kernels.AsStored && p.model.config.Experts == 0 {
			remedy = "try --quantize int8, " + remedy
		} else if p.model.config.Quantization.Format == kernels.AsStored && p.format != kernels.Int4 {
			remedy = "try --quantize int4, " + remedy
		}
		return nil, fmt.Errorf("%w: they need %d MB, and %s has %d MB free: %s", ErrNoRoom, p.bytes/1e6, device.Name, device.FreeMemory/1e6, remedy)
	}
	for _, step := range p.steps {
		if err := step(); err != nil {
			return nil, err
		}
	}
	return p.model, nil
}

// table plans a matrix with a row for each token, position, label or expert.
func (p *plan) table(dst *kernels.Matrix, name string, rows int, spec kernels.MatrixSpec) {
	spec.Parts = []kernels.Tensor{p.findTable(name, rows)}
	p.matrix(dst, name, spec)
}

func (p *plan) findTable(name string, rows int) kernels.Tensor {
	tensor, err := p.source.Matrix(name, rows, p.model.config.Hidden)
	p.err = cmp.Or(p.err, err)
	return tensor
}

func (p *plan) matrix(dst *kernels.Matrix, name string, spec kernels.MatrixSpec) {
	spec.BatchInvariant = p.model.config.Encoder // or other traffic could move a score across a veto's limit
	p.bytes += int64(spec.Rows()) * int64(p.rowBytes(spec))
	p.then(func() (err error) {
		if *dst, err = p.backend.LoadMatrix(spec); err != nil {
			return fmt.Errorf("loading %s: %w", name, err)
		}
		p.model.weightBytes += (*dst).Bytes()
		return nil
	})
}

// rowBytes is what the device needs for a row of a matrix.
func (p *plan) rowBytes(spec kernels.MatrixSpec) int {
	t := spec.Parts[0]
	switch {
	case spec.Format == kernels.Int4:
		return t.Cols/2 + t.Cols/max(t.Group, 1)*4
	case spec.Format == kernels.MXFP4:
		return t.Cols/2 + t.Cols/kernels.MXBlock
	case spec.Format != kernels.AsStored:
		return t.Cols + 4
	case p.device.BF16 && spec.Precise && t.DType != kernels.BF16:
		return t.Cols * 2 * kernels.BF16.Size()
	case p.device.BF16:
		return t.Cols * kernels.BF16.Size()
	}
	return t.RowBytes()
}

// cacheScales reads the FP8 KV cache scales that a quantized checkpoint may have.
func (p *plan) cacheScales(dst *kernels.Attention, name string) {
	if p.model.config.Quantization.Method != "" {
		var err error
		dst.KeyScale, dst.ValueScale, err = p.source.CacheScales(name)
		p.err = cmp.Or(p.err, err)
	}
}

func (p *plan) norm(dst *kernels.Norm, name string, width int) {
	dst.Epsilon, dst.Centered = p.model.config.Epsilon, p.model.config.layerNorms
	p.vector(&dst.Weight, name+".weight", width)
	if dst.Centered && !p.model.config.noNormBias {
		p.vector(&dst.Bias, name+".bias", width)
	}
}

// postNorm plans a norm whose result replaces the residual.
func (p *plan) postNorm(dst *kernels.Norm, name string) {
	p.norm(dst, name, p.model.config.Hidden)
	dst.Post = true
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
	values, err := p.source.Values(name, length)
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
