//go:build cuda

package cuda

import (
	"cmp"
	"errors"
	"fmt"
	"log/slog"
	"runtime"
	"slices"

	"gorgonia.org/cu"

	"github.com/penstock-llm/penstock/kernels/cuda/internal/driver"
)

// backend puts all its work on one stream, so its models can share scratch memory.
type backend struct {
	options  Options
	gpu      deviceProperties
	context  cu.CUContext
	stream   cu.Stream
	kernels  kernelSet
	loader   loader
	splits   splitKScratch
	cublasLt *cublasLt // nil without cuBLASLt
	scratch  matmulScratch
	// expertScratch is as large as any layer's experts need.
	expertScratch growableBuffer

	// captured has the graphs of all the runners. They only save time, so they give way to any other use of memory.
	captured       []*graph
	warnedOfGraphs bool

	tuned     map[problem]method
	samples   map[shape]sampled
	clock     clock
	stopwatch struct{ start, end cu.Event }

	// The total size of the buffers so far, and the widest float32 one. Runners size their scratch memory by them.
	bufferBytes, widestPrecise int

	// owned has a function to release each thing that the backend has made. They run in reverse order.
	owned []func() error
	// failure is the first error of a step. The device can't be trusted after it.
	failure error
	// onLaunch is told the name of each kernel that runs outside a graph.
	onLaunch func(name string)
}

// Count returns the number of GPUs, which is at least one unless there is an error.
func Count() (int, error) {
	if err := driver.Open(); errors.Is(err, driver.ErrNoGPU) {
		return 0, noGPU{err}
	} else if err != nil {
		return 0, err
	}
	count, err := cu.NumDevices()
	return count, driver.Explain(err)
}

type noGPU struct{ error }

func (noGPU) Is(target error) bool { return target == ErrNoGPU }

func open(o Options) (*backend, error) {
	count, err := Count()
	if err != nil {
		return nil, err
	}
	if o.Device < 0 || o.Device >= count {
		return nil, fmt.Errorf("there is no cuda:%d: the driver shows %d GPUs, counted from 0; check CUDA_VISIBLE_DEVICES", o.Device, count)
	}
	o.Logger = cmp.Or(o.Logger, slog.New(slog.DiscardHandler))
	b := &backend{options: o, tuned: map[problem]method{}, samples: map[shape]sampled{}}
	b.clock = streamClock{b}
	if err := b.start(); err != nil {
		_ = b.Close() // the first error is the one that matters
		return nil, fmt.Errorf("%s: %w", b.name(), err)
	}
	return b, nil
}

func (b *backend) start() error {
	device, err := cu.GetDevice(b.options.Device)
	if err == nil {
		b.gpu, err = describe(device)
	}
	if err != nil {
		return driver.Explain(err)
	}
	if c := b.gpu; c.major < 8 {
		return fmt.Errorf("the %s has compute capability %d.%d, and 8.0 or later is needed: use a GPU from the A100 or RTX 30 series on",
			c.name, c.major, c.minor)
	}
	if b.context, err = device.RetainPrimaryCtx(); err != nil {
		return fmt.Errorf("%w; check with nvidia-smi that no other process has filled or reserved the GPU", driver.Explain(err))
	}
	b.own(device.ReleasePrimaryCtx)
	return b.within(func() (err error) {
		if b.stream, err = cu.MakeStream(cu.NonBlocking); err != nil {
			return err
		}
		b.own(b.stream.Destroy)
		for _, step := range []func() error{b.loadKernels, b.makeLoader, b.makeStopwatch, b.makeSplitKScratch, b.openCuBLASLt} {
			if err := step(); err != nil {
				return err
			}
		}
		return nil
	})
}

// within runs work with this device's context current. The driver keeps that per thread, so the goroutine is locked to one.
func (b *backend) within(work func() error) error {
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	if err := cu.SetCurrentContext(b.context); err != nil {
		return driver.Explain(err)
	}
	defer func() { _ = cu.SetCurrentContext(cu.CUContext{}) }() // leaving can't fail
	return driver.Explain(work())
}

// step is like within, but an error is final: every later call returns it without running its work.
func (b *backend) step(work func() error) error {
	if b.failure == nil {
		if err := b.within(work); err != nil {
			b.failure = fmt.Errorf("%s: %w", b.name(), err)
		}
	}
	return b.failure
}

func (b *backend) own(release func() error) { b.owned = append(b.owned, release) }

// temporarily runs work, and then releases all that it made.
func (b *backend) temporarily(work func() error) error {
	kept := len(b.owned)
	err := work()
	return cmp.Or(err, b.release(kept))
}

// release frees everything but the first kept things that the backend owns. It carries on after an error.
func (b *backend) release(kept int) error {
	if len(b.owned) == kept {
		return nil
	}
	return b.within(func() error {
		err := b.stream.Synchronize()
		for _, release := range slices.Backward(b.owned[kept:]) {
			err = cmp.Or(err, release())
		}
		b.owned = b.owned[:kept]
		return err
	})
}

func (b *backend) Close() error {
	// A failed context refuses every call with the error that was already reported.
	if err := b.release(0); b.failure == nil {
		return err
	}
	return nil
}

func (b *backend) name() string { return fmt.Sprintf("cuda:%d", b.options.Device) }
