package cpu

// #include "jobs.h"
import "C"

import (
	"context"
	"fmt"
	"runtime"
	"slices"
	"sync"

	"golang.org/x/sync/errgroup"

	"github.com/penstock-llm/penstock/kernels"
)

type matrix struct {
	c    C.matrix
	rows int
	// outputs is the width of a matmul's result, which is half the rows under a gated activation.
	outputs int
	bytes   int64
	// next is the matrix that was multiplied after this one last time.
	next *matrix
}

func (m *matrix) Bytes() int64 { return m.bytes }

func (b *backend) LoadMatrix(spec kernels.MatrixSpec) (kernels.Matrix, error) {
	if err := spec.Validate(); err != nil {
		return nil, err
	}
	matrices, err := b.loadMatrices(spec)
	if err != nil {
		return nil, err
	}
	return &matrices[0], nil
}

// loadMatrices takes specs of one shape, and lays them one after another.
func (b *backend) loadMatrices(specs ...kernels.MatrixSpec) ([]matrix, error) {
	layout := b.layOut(specs[0])
	memory, err := b.weights.allocate(len(specs) * int(layout.bytes))
	if err != nil {
		return nil, err
	}
	matrices := slices.Repeat([]matrix{layout}, len(specs))
	strips, failed := errgroup.WithContext(context.Background())
	strips.SetLimit(b.threads)
	for i := 0; i < len(specs) && failed.Err() == nil; i++ {
		matrices[i].place(memory[i*int(layout.bytes):][:layout.bytes])
		b.readStrips(strips, &matrices[i], specs[i])
	}
	return matrices, strips.Wait()
}

// stripPool recycles the buffers that weights pass through while loading.
var stripPool = sync.Pool{New: func() any { return new([]byte) }}

func (b *backend) readStrips(strips *errgroup.Group, m *matrix, spec kernels.MatrixSpec) {
	// A strip is small enough to stay in the cache between reading and packing.
	const stripBytes = 256 << 10
	rowBytes := spec.Parts[0].RowBytes()
	stripRows := roundUp(ceilDiv(stripBytes, rowBytes), 2*int(b.set.lanes))

	rowsBefore := 0
	for _, part := range spec.Parts {
		for first := 0; first < part.Rows; first += stripRows {
			row, rows := rowsBefore+first, min(stripRows, part.Rows-first)
			strips.Go(func() error {
				strip := stripPool.Get().(*[]byte)
				defer stripPool.Put(strip)
				*strip = slices.Grow((*strip)[:0], rows*rowBytes)[:rows*rowBytes]
				if err := part.Read(*strip, first); err != nil {
					return fmt.Errorf("reading weights: %w", err)
				}
				b.packStrip(m, spec, *strip, row, rows)
				return nil
			})
		}
		rowsBefore += part.Rows
	}
}

// layOut computes a matrix's layout and size. place then gives it its memory.
func (b *backend) layOut(spec kernels.MatrixSpec) matrix {
	panelWidth, stored := 2*int(b.set.lanes), spec.Parts[0]
	m := matrix{rows: spec.Rows(), outputs: spec.Rows()}
	if spec.Activation.Gated() {
		m.outputs /= 2
	}
	encoding, chunk := stored.DType, C.CHUNK
	if spec.Format == kernels.Int8 {
		encoding = kernels.I8
	}
	headerBytes, parts := 0, 0
	switch encoding {
	case kernels.BF16:
		if parts = b.bf16Parts(spec.Arithmetic); parts > 0 {
			chunk = C.SHORT_CHUNK
		}
	case kernels.I8:
		chunk = int(b.set.i8_chunk)
	case kernels.U4:
		chunk, headerBytes = min(chunk, stored.Group), stored.Cols/stored.Group*C.GROUP_HEADER
	case kernels.MX4:
		chunk, headerBytes = kernels.MXBlock, stored.Cols/kernels.MXBlock
	}
	panels, depth := roundUp(ceilDiv(m.rows, panelWidth), 2), roundUp(stored.Cols, max(chunk, C.SHORT_CHUNK))
	panelBytes, vectorBytes := panelWidth*(headerBytes+depth*encoding.Bits()/8), roundUp(4*panels*panelWidth, cacheLine)
	m.bytes = int64(2*vectorBytes + panels*panelBytes)
	m.c = C.matrix{
		panel_bytes: C.size_t(panelBytes),
		panel_count: C.int(panels),
		inputs:      C.int(stored.Cols),
		depth:       C.int(depth),
		chunk:       C.int(chunk),
		group:       C.int(stored.Group),
		parts:       C.int(parts),
		encoding:    C.int(encoding),
		activation:  C.int(spec.Activation),
	}
	return m
}

// bf16Parts is how many BF16 numbers stand for each input of BF16 weights, or zero if the weights are widened
// instead. Two nearly keep float32's precision, but only AMX multiplies them faster than float32.
func (b *backend) bf16Parts(arithmetic kernels.Arithmetic) int {
	switch {
	case b.set.linear_bf16 != nil && arithmetic == kernels.InBF16:
		return 1
	case b.hasAMX():
		return 2
	}
	return 0
}

func (m *matrix) place(memory []byte) {
	vectorBytes := (len(memory) - int(m.c.panel_count)*int(m.c.panel_bytes)) / 2
	m.c.scales, m.c.bias = start[C.float](memory), start[C.float](memory[vectorBytes:])
	m.c.panels = start[C.char](memory[2*vectorBytes:])
}

func (b *backend) packStrip(m *matrix, spec kernels.MatrixSpec, strip []byte, firstRow, rows int) {
	var pinner runtime.Pinner
	defer pinner.Unpin()
	job := C.pack_job{
		m:           m.c,
		source:      pin[C.char](&pinner, strip),
		row_bytes:   C.size_t(spec.Parts[0].RowBytes()),
		scale_bytes: C.size_t(spec.Parts[0].ScaleBytes()),
		source_type: C.int(spec.Parts[0].DType),
		first_row:   C.int(firstRow),
		rows:        C.int(rows),
		gate_rows:   C.int(m.outputs),
	}
	if spec.Bias != nil {
		job.bias = pin[C.float](&pinner, spec.Bias[firstRow:])
	}
	run(b, b.set.pack, &job, 1)
}

func (b *backend) LoadVector(values []float32) (kernels.Vector, error) {
	memory, err := b.working.allocate(4 * len(values))
	copy(view[float32](memory), values)
	return kernels.Vector{Storage: start[C.float](memory), Len: len(values)}, err
}

// address returns nil for the zero Vector.
func address(v kernels.Vector, length int) *C.float {
	if v.Len == 0 {
		return nil
	}
	expect(v.Len == length, "a vector has the wrong length")
	return v.Storage.(*C.float)
}
