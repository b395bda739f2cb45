package cpu

// #include "jobs.h"
import "C"

import (
	"fmt"
	"runtime"
	"sync"
	"unsafe"

	"golang.org/x/sync/errgroup"

	"github.com/penstock-llm/penstock/kernels"
)

type matrix struct {
	c    C.matrix
	rows int
	// outputs is the width of a product, which is half the rows under SwiGLU.
	outputs int
	bytes   int64
}

func (m *matrix) Bytes() int64 { return m.bytes }

func (b *backend) LoadMatrix(spec kernels.MatrixSpec) (kernels.Matrix, error) {
	if err := spec.Validate(); err != nil {
		return nil, err
	}
	m, err := b.allocateMatrix(spec)
	if err != nil {
		return nil, err
	}
	// A strip is small enough to stay in the cache between reading and packing.
	const stripBytes = 256 << 10
	rowBytes := spec.Parts[0].RowBytes()
	stripRows := roundUp(ceilDiv(stripBytes, rowBytes), 2*int(b.set.lanes))

	var strips errgroup.Group
	strips.SetLimit(b.threads)
	rowsBefore := 0
	for _, part := range spec.Parts {
		for first := 0; first < part.Rows; first += stripRows {
			row, rows := rowsBefore+first, min(stripRows, part.Rows-first)
			strips.Go(func() error {
				strip := b.strips.get(rows * rowBytes)
				defer b.strips.pool.Put(strip)
				if err := part.Read(*strip, first); err != nil {
					return fmt.Errorf("reading weights: %w", err)
				}
				b.packStrip(m, spec, *strip, row, rows)
				return nil
			})
		}
		rowsBefore += part.Rows
	}
	return m, strips.Wait()
}

func (b *backend) allocateMatrix(spec kernels.MatrixSpec) (*matrix, error) {
	panelWidth, stored := 2*int(b.set.lanes), spec.Parts[0]
	m := &matrix{rows: spec.Rows(), outputs: spec.Rows()}
	if spec.Activation == kernels.SwiGLU {
		m.outputs /= 2
	}
	encoding, chunk := stored.DType, C.CHUNK
	if spec.Format == kernels.Int8 {
		encoding = kernels.I8
	}
	headerBytes := 0
	if encoding == kernels.U4 {
		chunk, headerBytes = min(chunk, stored.Group), stored.Cols/stored.Group*C.GROUP_HEADER
	}
	panels, depth := roundUp(ceilDiv(m.rows, panelWidth), 2), roundUp(stored.Cols, chunk)
	panelBytes, vectorBytes := panelWidth*(headerBytes+depth*encoding.Bits()/8), roundUp(4*panels*panelWidth, cacheLine)
	memory, err := b.weights.allocate(2*vectorBytes + panels*panelBytes)
	if err != nil {
		return nil, err
	}
	m.bytes = int64(len(memory))
	m.c = C.matrix{
		scales:      start[C.float](memory),
		bias:        start[C.float](memory[vectorBytes:]),
		panels:      start[C.char](memory[2*vectorBytes:]),
		panel_bytes: C.size_t(panelBytes),
		panel_count: C.int(panels),
		inputs:      C.int(stored.Cols),
		depth:       C.int(depth),
		chunk:       C.int(chunk),
		group:       C.int(stored.Group),
		encoding:    C.int(encoding),
		activation:  C.int(spec.Activation),
	}
	return m, nil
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

// stripPool recycles the buffers that weights pass through while loading.
type stripPool struct{ pool sync.Pool }

func (p *stripPool) get(size int) *[]byte {
	strip, _ := p.pool.Get().(*[]byte)
	if strip == nil || cap(*strip) < size {
		return new(make([]byte, size))
	}
	*strip = (*strip)[:size]
	return strip
}

type vector []float32

func (v vector) Len() int { return len(v) }

func (b *backend) LoadVector(values []float32) (kernels.Vector, error) {
	memory, err := b.working.allocate(4 * len(values))
	if err != nil {
		return nil, err
	}
	copy(view[float32](memory), values)
	return vector(view[float32](memory)), nil
}

// address is nil for no vector.
func address(v kernels.Vector, length int) *C.float {
	if v == nil {
		return nil
	}
	expect(v.Len() == length, "a norm's width differs from its rows'")
	return (*C.float)(unsafe.Pointer(&v.(vector)[0]))
}
