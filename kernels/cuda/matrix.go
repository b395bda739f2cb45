//go:build cuda

package cuda

import (
	"math/bits"

	"github.com/penstock-llm/penstock/kernels"
)

// formats counts the values of [kernels.Format].
const formats = 5

// matrix is weights on the device, with rows and columns padded: see weights.cuh.
type matrix struct {
	weights address
	// Each of these is zero if absent. remainder holds the error of rounding precise weights to BF16.
	// groups is the table of scales and zero points of 4-bit weights.
	scales, bias, remainder, groups address

	shape
	arithmetic kernels.Arithmetic
}

// shape is everything about a matrix that affects the speed of its matmuls.
type shape struct {
	rows, cols     int
	group          int // columns that share a scale, in 4-bit weights
	format         kernels.Format
	activation     kernels.Activation
	batchInvariant bool
}

func (m *matrix) rowBytes() int {
	bytesFor32 := [formats]int{kernels.AsStored: 64, kernels.Int8: 32, kernels.FP8: 32, kernels.Int4: 16, kernels.MXFP4: 17}
	return padded(m.cols) * bytesFor32[m.format] / 32
}

// groupBytes is the size of one row's entries in groups.
func (m *matrix) groupBytes() int {
	if m.group == 0 {
		return 0
	}
	return 4 * m.cols / m.group
}

func (m *matrix) groupShift() uint64 { return uint64(bits.TrailingZeros(uint(m.group))) }

func (m *matrix) Bytes() int64 {
	bytes := m.rowBytes() + m.groupBytes()
	if m.remainder != 0 {
		bytes *= 2
	}
	for _, perRow := range []address{m.scales, m.bias} {
		if perRow != 0 {
			bytes += 4
		}
	}
	return int64(padded(m.rows) * bytes)
}

// outputs is the width of a matmul's result.
func (m *matrix) outputs() int {
	if m.activation.Gated() {
		return m.rows / 2
	}
	return m.rows
}

// newMatrix allocates memory for a spec's weights, and zeroes its padding.
func (b *backend) newMatrix(spec kernels.MatrixSpec) (m *matrix, err error) {
	stored := spec.Parts[0]
	m = &matrix{arithmetic: spec.Arithmetic, shape: shape{
		rows: spec.Rows(), cols: stored.Cols, format: spec.Format, activation: spec.Activation, batchInvariant: spec.BatchInvariant,
	}}
	if m.weights, err = b.allocate(padded(m.rows) * m.rowBytes()); err != nil {
		return nil, err
	}
	switch m.format {
	case kernels.Int8, kernels.FP8, kernels.MXFP4:
		m.scales, err = b.allocateZeros(padded(m.rows) * 4)
	case kernels.Int4:
		m.group = stored.Group
		m.groups, err = b.allocateZeros(padded(m.rows) * m.groupBytes())
	default:
		if spec.Precise && spec.Activation == kernels.Identity && stored.DType != kernels.BF16 {
			m.remainder, err = b.allocateZeros(padded(m.rows) * m.rowBytes())
		}
	}
	if err != nil {
		return nil, err
	}
	if m.activation.Gated() {
		spec.Bias = interleave(spec.Bias)
	}
	if m.bias, err = b.sendFloats(spec.Bias); err != nil {
		return nil, err
	}
	return m, b.clear(m.weights+address(m.rows*m.rowBytes()), (padded(m.rows)-m.rows)*m.rowBytes())
}

// interleave takes from each half in turn.
func interleave(values []float32) []float32 {
	mixed, half := make([]float32, 0, len(values)), len(values)/2
	for i := range half {
		mixed = append(mixed, values[i], values[half+i])
	}
	return mixed
}

// pack moves the strip that has arrived into every step'th row of a matrix, from first on.
func (b *backend) pack(m *matrix, stored kernels.DType, rows, first, step int) launch {
	k, offset, scales := &b.kernels, address(first*m.rowBytes()), m.scales+address(4*first)
	if stored == kernels.MX4 { // its rows are stored in panels of 16, so the kernel computes the offset
		offset = 0
	}
	with := func(k *kernel, arguments ...uint64) launch {
		place := []uint64{m.weights + offset, integer(padded(m.cols)), integer(step), b.loader.arrived}
		return k.over(rows, 1).fewerThreads(padded(m.cols) / 8).with(append(place, arguments...)...)
	}
	switch {
	case stored == kernels.U4:
		return with(k.packInt4, integer(m.cols/m.group), m.groups, integer(first), integer(padded(m.rows)))
	case stored == kernels.MX4:
		return with(k.packMXFP4, m.scales, integer(first))
	case stored == kernels.I8 || stored == kernels.F8:
		return with(k.packBytes, integer(m.cols), scales)
	case m.format == kernels.Int8:
		return with(k.packInt8, uint64(stored), integer(m.cols), scales)
	case m.remainder != 0:
		return with(k.packBF16, uint64(stored), integer(m.cols), m.remainder+offset)
	}
	return with(k.packBF16, uint64(stored), integer(m.cols), 0)
}
