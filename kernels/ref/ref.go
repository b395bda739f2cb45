// Package ref is the reference backend: plain loops with float64 sums, obviously right and slow.
// Every other backend is held to it.
package ref

import (
	"fmt"
	"slices"

	"github.com/penstock-llm/penstock/internal/base/floats"
	"github.com/penstock-llm/penstock/kernels"
	"github.com/penstock-llm/penstock/kernels/internal/host"
)

// New returns a reference backend.
func New() kernels.Backend { return backend{} }

type backend struct{}

func (backend) Device() kernels.Device {
	device := host.Device("ref", "reference code")
	device.Arithmetics = map[kernels.Format][]kernels.Arithmetic{
		kernels.Int8: {kernels.InInt8}, kernels.FP8: {kernels.InFP8}, kernels.Int4: {kernels.InInt8},
	}
	return device
}

func (backend) Close() error { return nil }

type matrix struct {
	rows       [][]float32
	bias       []float32
	activation kernels.Activation
	arithmetic kernels.Arithmetic
	format     kernels.Format
}

func (m *matrix) Bytes() int64 { return 4 * int64(len(m.rows)) * int64(len(m.rows[0])) }

func (backend) LoadMatrix(spec kernels.MatrixSpec) (kernels.Matrix, error) {
	if err := spec.Validate(); err != nil {
		return nil, err
	}
	m := &matrix{bias: slices.Clone(spec.Bias), activation: spec.Activation, arithmetic: spec.Arithmetic, format: spec.Format}
	for _, part := range spec.Parts {
		rows, err := readRows(part, 1)
		if err != nil {
			return nil, err
		}
		for _, row := range rows {
			if spec.Format != part.DType.Format() {
				roundToInt8(row)
			}
			m.rows = append(m.rows, row)
		}
	}
	return m, nil
}

// readRows reads a tensor in equal strips.
func readRows(t kernels.Tensor, strips int) ([][]float32, error) {
	values, stored := make([]float32, t.Rows*t.Cols), make([]byte, t.Rows/strips*t.RowBytes())
	for first := 0; first < t.Rows; first += t.Rows / strips {
		if err := t.Read(stored, first); err != nil {
			return nil, fmt.Errorf("reading weights: %w", err)
		}
		floats.DecodeRows(values[first*t.Cols:][:len(values)/strips], stored, t)
	}
	return slices.Collect(slices.Chunk(values, t.Cols)), nil
}

func (backend) LoadVector(values []float32) (kernels.Vector, error) {
	return kernels.Vector{Storage: slices.Clone(values), Len: len(values)}, nil
}

func (backend) NewBuffer(spec kernels.BufferSpec) (kernels.Buffer, error) {
	return kernels.Buffer{Storage: make([]float32, spec.Rows*spec.Width), Rows: spec.Rows, Width: spec.Width}, nil
}

func row(buffer kernels.Buffer, i int) []float32 {
	start := buffer.Slice(i, i+1).First * buffer.Width
	return buffer.Storage.([]float32)[start : start+buffer.Width]
}

type runner struct {
	host.Step
	// pages are made on first use, each laid out as [layer][offset][keys, values][head][dimension].
	pages map[pageID][]float32
}

type pageID struct{ cache, page int32 }

func (backend) NewRunner(spec kernels.RunnerSpec) (kernels.Runner, error) {
	return &runner{Step: host.NewStep(spec), pages: map[pageID][]float32{}}, nil
}

func (r *runner) Forward(batch *kernels.Batch, body func(kernels.Ops)) error {
	if err := r.BeginForward(batch); err != nil {
		return err
	}
	for _, c := range batch.Copies {
		copy(r.page(pageID{c.Cache, c.To}), r.page(pageID{c.Cache, c.From}))
	}
	body(r)
	return nil
}

func (r *runner) Sample(samples []kernels.Sample, head func(kernels.Ops)) error {
	if err := r.BeginSample(samples); err != nil {
		return err
	}
	head(r)
	return nil
}
