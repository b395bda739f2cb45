//go:build cuda

package cuda

import (
	"errors"
	"fmt"
	"unsafe"

	"gorgonia.org/cu"

	"github.com/penstock-llm/penstock/kernels"
	"github.com/penstock-llm/penstock/kernels/cuda/internal/driver"
)

// address is on the device, and is passed to kernels as it is.
type address = uint64

func ceilDiv(a, b int) int { return (a + b - 1) / b }

func roundUp(a, b int) int { return ceilDiv(a, b) * b }

// padded rounds up the length of a row. That aligns every row for 16-byte loads, and makes it whole
// tensor-core tiles. The padding holds zeros.
func padded(count int) int { return roundUp(count, 16) }

// expect panics if a caller has broken the contract of [kernels.Ops].
func expect(ok bool, rule string) {
	if !ok {
		panic("cuda: " + rule)
	}
}

func bytesOf[T any](list []T) []byte {
	return unsafe.Slice((*byte)(unsafe.Pointer(unsafe.SliceData(list))), len(list)*int(unsafe.Sizeof(*new(T))))
}

// allocate gives memory that lasts until Close.
func (b *backend) allocate(bytes int) (address, error) {
	var memory cu.DevicePtr
	err := b.evictingGraphs(func() (err error) {
		memory, err = cu.MemAlloc(int64(max(bytes, 1)))
		return err
	})
	if errors.Is(err, cu.OutOfMemory) {
		return 0, b.outOfMemory(bytes)
	} else if err != nil {
		return 0, err
	}
	b.own(func() error { return cu.MemFree(memory) })
	return address(memory), nil
}

func (b *backend) outOfMemory(needed int) error {
	free, total, _ := cu.MemInfo()
	return fmt.Errorf("%s is out of memory: %d MB more are needed, and %d of its %d MB are free; "+
		"stop other processes on it, lower --kv-pages or --max-batch-tokens, or quantize the model",
		b.name(), ceilDiv(needed, 1e6), free/1e6, total/1e6)
}

func (b *backend) allocateZeros(bytes int) (address, error) {
	memory, err := b.allocate(bytes)
	if err != nil {
		return 0, err
	}
	return memory, b.clear(memory, bytes)
}

func (b *backend) clear(memory address, bytes int) error {
	if bytes == 0 {
		return nil
	}
	return cu.MemsetD8Async(cu.DevicePtr(memory), 0, int64(bytes), b.stream)
}

// allocatePinned gives host memory that copies can use while the host does other work.
func (b *backend) allocatePinned(bytes int) ([]byte, error) {
	var memory []byte
	err := b.evictingGraphs(func() (err error) {
		memory, err = driver.AllocPinned(bytes)
		return err
	})
	if err != nil {
		return nil, fmt.Errorf("pinning %d MB of the host's memory: %w; free some, or raise the container's limit", ceilDiv(bytes, 1e6), err)
	}
	b.own(func() error { return driver.FreePinned(memory) })
	return memory, nil
}

func (b *backend) copyIn(to address, pinned []byte) error {
	return cu.MemcpyHtoDAsync(cu.DevicePtr(to), unsafe.Pointer(&pinned[0]), int64(len(pinned)), b.stream)
}

func (b *backend) copyOut(pinned []byte, from address) error {
	if len(pinned) == 0 {
		return nil
	}
	return cu.MemcpyDtoHAsync(unsafe.Pointer(&pinned[0]), cu.DevicePtr(from), int64(len(pinned)), b.stream)
}

func (b *backend) newEvent(flags cu.EventFlags) (cu.Event, error) {
	event, err := cu.MakeEvent(flags)
	if err == nil {
		b.own(func() error { return cu.DestroyEvent(&event) })
	}
	return event, err
}

// sleepingEvent makes a waiting thread sleep rather than spin.
const sleepingEvent = cu.BlockingSyncEvent | cu.DisableTiming

// growableBuffer is device memory that grows without keeping its contents. An outgrown allocation is not
// freed, since steps in flight and graphs may still use it; doubling bounds the waste.
type growableBuffer struct {
	address address
	bytes   int
}

const minGrowableBytes = 64 << 10

func (b *backend) grow(r *growableBuffer, bytes int) error {
	if bytes <= r.bytes && r.address != 0 {
		return nil
	}
	bytes = max(bytes, 2*r.bytes, minGrowableBytes)
	memory, err := b.allocate(bytes)
	if err == nil {
		*r = growableBuffer{memory, bytes}
	}
	return err
}

// growPinned is grow for pinned memory, and sets its length.
func (b *backend) growPinned(memory *[]byte, bytes int) (err error) {
	if bytes > cap(*memory) {
		if *memory, err = b.allocatePinned(max(bytes, 2*cap(*memory), minGrowableBytes)); err != nil {
			return err
		}
	}
	*memory = (*memory)[:bytes]
	return nil
}

// activations is the storage of a [kernels.Buffer], or a view of it.
type activations struct {
	address address
	stride  int // in numbers
	dtype   kernels.DType
	scales  address // of F8 or I8: see codes.cuh
}

func (a activations) precise() bool { return a.dtype == kernels.F32 }

func (a activations) rowBytes() int { return a.stride * a.dtype.Size() }

func view(buffer kernels.Buffer) activations {
	a := buffer.Storage.(activations)
	a.address += address(buffer.First * a.rowBytes())
	return a
}

func viewOf(buffer kernels.Buffer, dtype kernels.DType) activations {
	a := view(buffer)
	expect(a.dtype == dtype, "only residuals and logits are precise")
	return a
}

func (b *backend) NewBuffer(spec kernels.BufferSpec) (kernels.Buffer, error) {
	a := activations{stride: padded(spec.Width), dtype: kernels.BF16}
	if spec.Precise {
		a.dtype, b.widestPrecise = kernels.F32, max(b.widestPrecise, a.stride)
	}
	b.bufferBytes += spec.Rows * a.rowBytes()
	err := b.within(func() (err error) {
		a.address, err = b.allocateZeros(spec.Rows * a.rowBytes())
		return err
	})
	return kernels.Buffer{Storage: a, Rows: spec.Rows, Width: spec.Width}, err
}
