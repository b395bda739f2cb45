//go:build cuda

package cuda

import (
	"errors"

	"github.com/penstock-llm/penstock/kernels/cuda/internal/cublaslt"
)

func (b *backend) MeasurePeak() (peak Peak, err error) {
	err = b.temporarily(func() error { return b.within(func() error { return b.measurePeak(&peak) }) })
	return peak, err
}

func (b *backend) measurePeak(peak *Peak) error {
	const bytes = 1 << 30 // far more than any cache
	memory, err := b.allocate(bytes)
	if err != nil {
		return err
	}
	// Only what a task is about to read is filled, since a simulated device would take minutes over it all.
	filled := 0
	fill := func(upTo int) error {
		const width, rowBytes = 8192, 2 * 8192
		rows := ceilDiv(upTo-filled, rowBytes)
		if rows <= 0 {
			return nil
		}
		l := b.kernels.fillRandom.over(rows, 1).with(memory+address(filled), width, width, integer(filled))
		filled += rows * rowBytes
		return b.issue(&l)
	}
	read, multiply := b.kernels.peakRead, b.kernels.peakMultiply
	peak.Bytes, err = b.bestRate(1<<16, bytes, func(size int) (launch, int, error) {
		return read.over(read.slots, 1).with(memory, memory, integer(size/16)), size, fill(size)
	})
	if err != nil {
		return err
	}
	peak.Operations, err = b.bestRate(1, 1<<16, func(rounds int) (launch, int, error) {
		const perRound = 8 * 2 * 16 * 8 * 16 // of a warp
		l := multiply.over(multiply.slots, 1).with(memory, memory, integer(rounds))
		return l, multiply.slots * multiply.threads / 32 * rounds * perRound, fill(64 * multiply.threads)
	})
	if err != nil || b.cublasLt == nil {
		return err
	}
	ofCuBLASLt, err := b.bestRate(128, 8192, func(n int) (launch, int, error) {
		matmul, err := b.cublasLt.Prepare(cublaslt.Shape{Rows: n, Outputs: n, Inputs: n}, cublaslt.Choice{})
		if err != nil {
			return launch{}, 0, err
		}
		matrixBytes := 2 * n * n
		return launch{matmul: matmul}.with(memory+bytes/2, memory, memory+address(matrixBytes)), 2 * n * n * n, fill(2 * matrixBytes)
	})
	if errors.Is(err, cublaslt.ErrNoAlgorithm) {
		return nil
	}
	peak.Operations = max(peak.Operations, ofCuBLASLt)
	return err
}

// bestRate doubles a task's size until it takes long enough to time or reaches largest, and returns
// the best work per second at that size. Smaller sizes don't count, since they may fit a cache.
func (b *backend) bestRate(size, largest int, task func(size int) (l launch, work int, err error)) (float64, error) {
	const enough, repeats = 0.01, 5
	best := 0.0
	for timed := 0; timed < repeats; {
		l, work, err := task(size)
		if err != nil {
			return 0, err
		}
		elapsed, err := b.timeOnDevice(func() error { return b.issue(&l) })
		if err != nil {
			return 0, err
		}
		// Any run that is too short restarts the count, since a first run may be slow only from loading its kernel.
		if seconds := elapsed.Seconds(); seconds < enough && size < largest {
			size, best, timed = 2*size, 0, 0
		} else {
			best, timed = max(best, float64(work)/seconds), timed+1
		}
	}
	return best, nil
}
