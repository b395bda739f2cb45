//go:build cuda

package cuda

import (
	"fmt"
	"math"
	"unsafe"

	"gorgonia.org/cu"

	"github.com/penstock-llm/penstock/kernels/cuda/internal/cublaslt"
	"github.com/penstock-llm/penstock/kernels/cuda/internal/driver"
)

// launch is one kernel launch or cuBLASLt call. It is comparable, so a step can tell whether a
// captured graph has the same launches.
type launch struct {
	kernel  *kernel
	grid    [2]int
	threads int
	// matmul, if set, runs in place of a kernel.
	matmul *cublaslt.Matmul
	// Each argument has eight bytes, since gorgonia.org/cu reads that many whatever its size.
	arguments [20]uint64
	count     int
}

// work is the minimum memory traffic and arithmetic of a launch, for profiles.
type work struct{ bytes, operations int }

// over describes a launch of x × y blocks.
func (k *kernel) over(x, y int) launch {
	return launch{kernel: k, grid: [2]int{x, y}, threads: k.threads}
}

// byColumns describes a launch with a thread for every eight numbers of each row, in small blocks.
func (k *kernel) byColumns(rows, width int) launch {
	const threads = 128
	return k.over(rows, ceilDiv(width/8, threads)).fewerThreads(min(width/8, threads))
}

// fewerThreads makes the blocks no larger than their work needs.
func (l launch) fewerThreads(needed int) launch {
	l.threads = min(l.threads, roundUp(needed, 32))
	return l
}

// with sets the kernel's arguments, in order.
func (l launch) with(arguments ...uint64) launch {
	l.count = copy(l.arguments[:], arguments)
	return l
}

func integer(n int) uint64 { return uint64(n) }

func float(x float32) uint64 { return uint64(math.Float32bits(x)) }

func boolean(b bool) uint64 {
	if b {
		return 1
	}
	return 0
}

func (l *launch) name() string {
	if l.matmul != nil {
		return "cuBLASLt"
	}
	return l.kernel.name
}

func (b *backend) issue(l *launch) (err error) {
	if b.onLaunch != nil {
		b.onLaunch(l.name())
	}
	if a := &l.arguments; l.matmul != nil {
		err = l.matmul.Run(b.stream, cu.DevicePtr(a[0]), cu.DevicePtr(a[1]), cu.DevicePtr(a[2]), cu.DevicePtr(b.cublasLt.workspace))
	} else {
		var pointers [len(a)]unsafe.Pointer
		for i := range l.count {
			pointers[i] = unsafe.Pointer(&a[i])
		}
		err = l.kernel.function.Launch(l.grid[0], l.grid[1], 1, l.threads, 1, 1, l.kernel.sharedBytes, b.stream, pointers[:l.count])
	}
	if err != nil {
		return fmt.Errorf("launching %s: %w", l.name(), driver.Explain(err))
	}
	return nil
}
