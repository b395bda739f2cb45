//go:build cuda

package cuda

import (
	"cmp"
	"fmt"
	"runtime"

	"golang.org/x/sync/errgroup"
	"gorgonia.org/cu"

	"github.com/penstock-llm/penstock/kernels"
)

// formatNames are as in the kernels' names.
var formatNames = [...]string{kernels.AsStored: "bf16", kernels.Int8: "int8"}

// matrix is row-major and padded both ways: see weights.cuh.
type matrix struct {
	weights address
	// Each of these may be zero, for none. The remainder is what BF16 left of precise weights.
	scales, bias, remainder address
	rows, cols              int
	format                  kernels.Format
	activation              kernels.Activation
}

func (m *matrix) rowBytes() int {
	if m.format == kernels.Int8 {
		return padded(m.cols)
	}
	return 2 * padded(m.cols)
}

func (m *matrix) Bytes() int64 {
	bytes := m.rowBytes()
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

// outputs is the width of a product.
func (m *matrix) outputs() int {
	if m.activation == kernels.SwiGLU {
		return m.rows / 2
	}
	return m.rows
}

type vector struct {
	address address
	length  int
}

func (v vector) Len() int { return v.length }

// addressOf takes nil for no vector.
func addressOf(v kernels.Vector, length int) address {
	if v == nil {
		return 0
	}
	expect(v.Len() == length, "a vector must be as wide as its rows")
	return v.(vector).address
}

// stripBytes is how much of a tensor crosses to the device at once.
const stripBytes = 32 << 20

// loader fills one pinned strip while the other is being copied.
type loader struct {
	strips [2]struct {
		pinned []byte
		copied cu.Event
	}
	next    int
	arrived address // a strip on the device, before it is packed
}

func (b *backend) makeLoader() (err error) {
	for i := range b.loader.strips {
		strip := &b.loader.strips[i]
		if strip.pinned, err = b.allocatePinned(stripBytes); err != nil {
			return err
		}
		if strip.copied, err = b.newEvent(sleepingEvent); err != nil {
			return err
		}
	}
	b.loader.arrived, err = b.allocate(stripBytes)
	return err
}

// send queues a copy of at most stripBytes, which fill provides.
func (b *backend) send(to address, bytes int, fill func([]byte) error) error {
	strip := &b.loader.strips[b.loader.next]
	b.loader.next = (b.loader.next + 1) % len(b.loader.strips)
	if err := strip.copied.Synchronize(); err != nil {
		return err
	}
	if err := fill(strip.pinned[:bytes]); err != nil {
		return fmt.Errorf("reading weights: %w", err)
	}
	return cmp.Or(b.copyIn(to, strip.pinned[:bytes]), strip.copied.Record(b.stream))
}

// sendFloats takes nil for none.
func (b *backend) sendFloats(values []float32) (address, error) {
	if len(values) == 0 {
		return 0, nil
	}
	memory, err := b.allocateZeros(4 * padded(len(values)))
	for data, to := bytesOf(values), memory; err == nil && len(data) > 0; to += stripBytes {
		err = b.send(to, min(len(data), stripBytes), func(strip []byte) error {
			data = data[copy(strip, data):]
			return nil
		})
	}
	return memory, err
}

func (b *backend) LoadVector(values []float32) (kernels.Vector, error) {
	v := vector{length: len(values)}
	err := b.within(func() (err error) {
		v.address, err = b.sendFloats(values)
		return err
	})
	return v, err
}

func (b *backend) LoadMatrix(spec kernels.MatrixSpec) (kernels.Matrix, error) {
	if err := spec.Validate(); err != nil {
		return nil, err
	}
	m := &matrix{rows: spec.Rows(), cols: spec.Parts[0].Cols, format: spec.Format, activation: spec.Activation}
	if most := stripBytes / kernels.F32.Size() / 8; m.cols > most {
		return nil, fmt.Errorf("a matrix has %d columns, and CUDA takes up to %d", m.cols, most)
	}
	return m, b.within(func() (err error) {
		if err := b.allocateMatrix(m, spec.Bias); err != nil {
			return err
		}
		if spec.Precise && spec.Format == kernels.AsStored && spec.Activation == kernels.Identity && spec.Parts[0].DType != kernels.BF16 {
			if m.remainder, err = b.allocateZeros(padded(m.rows) * m.rowBytes()); err != nil {
				return err
			}
		}
		first := 0
		for i, part := range spec.Parts {
			step := 1
			if m.activation == kernels.SwiGLU { // a gate and its partner finish in one thread
				first, step = i, 2
			}
			if err := b.packPart(m, part, first, step); err != nil {
				return err
			}
			first += part.Rows
		}
		return nil
	})
}

func (b *backend) allocateMatrix(m *matrix, bias []float32) (err error) {
	if m.weights, err = b.allocate(padded(m.rows) * m.rowBytes()); err != nil {
		return err
	}
	if m.format == kernels.Int8 {
		if m.scales, err = b.allocateZeros(4 * padded(m.rows)); err != nil {
			return err
		}
	}
	if m.activation == kernels.SwiGLU {
		bias = interleave(bias)
	}
	m.bias, err = b.sendFloats(bias)
	return cmp.Or(err, b.clear(m.weights+address(m.rows*m.rowBytes()), (padded(m.rows)-m.rows)*m.rowBytes()))
}

// interleave takes from each half in turn.
func interleave(values []float32) (mixed []float32) {
	half := len(values) / 2
	for i := range half {
		mixed = append(mixed, values[i], values[half+i])
	}
	return mixed
}

// packPart streams a tensor into every step'th row of a matrix, from first on.
func (b *backend) packPart(m *matrix, part kernels.Tensor, first, step int) error {
	storedBytes := part.Cols * part.DType.Size()
	stripRows := stripBytes / storedBytes
	for from := 0; from < part.Rows; from += stripRows {
		rows, row := min(stripRows, part.Rows-from), first+from*step
		err := b.send(b.loader.arrived, rows*storedBytes, func(strip []byte) error { return readRows(strip, part, from) })
		if err != nil {
			return err
		}
		pack, offset, beside := b.kernels.packBF16, address(row*m.rowBytes()), address(0)
		if m.format == kernels.Int8 {
			pack, beside = b.kernels.packInt8, m.scales+address(4*row)
		} else if m.remainder != 0 {
			beside = m.remainder + offset
		}
		if err := b.issue(new(pack.over(rows, 1).fewerThreads(padded(m.cols)/8).with(
			m.weights+offset, integer(padded(m.cols)), integer(step), b.loader.arrived, uint64(part.DType), integer(m.cols), beside,
		))); err != nil {
			return err
		}
	}
	return nil
}

// readRows uses several threads, since one can't fault pages in as fast as the bus takes them.
func readRows(strip []byte, part kernels.Tensor, first int) error {
	const shareBytes = 2 << 20
	rowBytes := part.Cols * part.DType.Size()
	share := ceilDiv(shareBytes, rowBytes) * rowBytes
	var readers errgroup.Group
	readers.SetLimit(runtime.GOMAXPROCS(0))
	for start := 0; start < len(strip); start += share {
		readers.Go(func() error { return part.Read(strip[start:min(start+share, len(strip))], first+start/rowBytes) })
	}
	return readers.Wait()
}
