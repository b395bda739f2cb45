//go:build cuda

package cuda

import (
	"fmt"
	"runtime"
	"slices"

	"golang.org/x/sync/errgroup"
	"gorgonia.org/cu"

	"github.com/penstock-llm/penstock/kernels"
)

// addressOf returns zero for the zero Vector.
func addressOf(v kernels.Vector, length int) address {
	if v.Len == 0 {
		return 0
	}
	expect(v.Len == length, "a vector must be as wide as its rows")
	return v.Storage.(address)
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
	if err := b.copyIn(to, strip.pinned[:bytes]); err != nil {
		return err
	}
	return strip.copied.Record(b.stream)
}

// sendFloats copies values to new device memory. It returns zero if there are none.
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
	v := kernels.Vector{Len: len(values)}
	err := b.within(func() (err error) {
		v.Storage, err = b.sendFloats(values)
		return err
	})
	return v, err
}

func (b *backend) LoadMatrix(spec kernels.MatrixSpec) (kernels.Matrix, error) {
	if err := spec.Validate(); err != nil {
		return nil, err
	}
	if spec.Arithmetic != kernels.Auto && !slices.Contains(b.gpu.arithmetics()[spec.Format], spec.Arithmetic) {
		return nil, fmt.Errorf("the %s can't multiply %v weights in %v", b.gpu.name, spec.Format, spec.Arithmetic)
	}
	m, err := b.loadMatrix(spec)
	if err != nil {
		return nil, err
	}
	return m, b.saveSample(m, spec)
}

func (b *backend) loadMatrix(spec kernels.MatrixSpec) (*matrix, error) {
	if cols, most := spec.Parts[0].Cols, stripBytes/kernels.F32.Size()/8; cols > most {
		return nil, fmt.Errorf("a matrix has %d columns, and CUDA takes up to %d", cols, most)
	}
	var m *matrix
	err := b.within(func() (err error) {
		if m, err = b.newMatrix(spec); err != nil {
			return err
		}
		first := 0
		for i, part := range spec.Parts {
			step := 1
			if m.activation.Gated() { // gate and up rows alternate, so that one thread's epilogue has both
				first, step = i, 2
			}
			if err := b.packPart(m, part, first, step); err != nil {
				return err
			}
			first += part.Rows
		}
		return nil
	})
	return m, err
}

// packPart streams a tensor into every step'th row of a matrix, from first on.
func (b *backend) packPart(m *matrix, part kernels.Tensor, first, step int) error {
	stripRows := stripBytes / part.RowBytes()
	for from := 0; from < part.Rows; from += stripRows {
		rows := min(stripRows, part.Rows-from)
		if err := b.send(b.loader.arrived, rows*part.RowBytes(), func(strip []byte) error { return readRows(strip, part, from) }); err != nil {
			return err
		}
		if err := b.issue(new(b.pack(m, part.DType, rows, first+from*step, step))); err != nil {
			return err
		}
	}
	return nil
}

// readRows uses several threads, since one can't fault pages in as fast as the bus takes them.
func readRows(strip []byte, part kernels.Tensor, first int) error {
	const shareBytes = 512 << 10
	rowBytes := part.RowBytes()
	share := ceilDiv(shareBytes, rowBytes) * rowBytes
	var readers errgroup.Group
	readers.SetLimit(runtime.GOMAXPROCS(0))
	for start := 0; start < len(strip); start += share {
		readers.Go(func() error { return part.Read(strip[start:min(start+share, len(strip))], first+start/rowBytes) })
	}
	return readers.Wait()
}
