//go:build cuda

// Package driver connects gorgonia.org/cu to the NVIDIA driver at run time, and adds the calls that it lacks.
// Whatever imports gorgonia.org/cu must import this package too, or it does not link.
package driver

/*
// The empty lib/libcuda.a satisfies gorgonia's -lcuda. Where a real one is found first, nothing needs it.
#cgo LDFLAGS: -L${SRCDIR}/lib -Wl,--as-needed
#include <cuda.h>
#include "trampolines.h"

static const trampoline *trampoline_at(int i) { return &trampolines[i]; }
*/
import "C"

import (
	"errors"
	"fmt"
	"sync"
	"unsafe"

	"gorgonia.org/cu"
)

// ErrNoGPU says that this machine has no GPU to use, as opposed to one that doesn't work.
var ErrNoGPU = errors.New("no NVIDIA GPU is available")

const (
	oldestVersion = 12000
	installRemedy = "install NVIDIA driver 525 or later, or start the container with --gpus all"
)

// Symbols finds a function of a shared library by name, and gives nil if there is none.
type Symbols func(name string) unsafe.Pointer

var connect = sync.OnceValue(func() error {
	find, err := Load("libcuda.so.1")
	if err != nil {
		return fmt.Errorf("%w: %w; %s", ErrNoGPU, err, installRemedy)
	}
	for i := range C.trampoline_count {
		trampoline := C.trampoline_at(i)
		if function := find(C.GoString(trampoline.name)); function != nil {
			*trampoline.target = function
		}
	}
	return nil
})

// Open loads the driver, once per process, and checks that it can be used. Call it before anything in gorgonia.org/cu.
func Open() error {
	if err := connect(); err != nil {
		return err
	}
	status := C.CUresult(C.init_driver())
	switch status {
	case C.CUDA_ERROR_STUB_LIBRARY:
		return fmt.Errorf("%w: libcuda.so.1 is the CUDA toolkit's stub, not a driver; take its folder out of LD_LIBRARY_PATH, and %s",
			ErrNoGPU, installRemedy)
	case C.CUDA_ERROR_NO_DEVICE:
		return fmt.Errorf("%w: the driver finds no device; check nvidia-smi and CUDA_VISIBLE_DEVICES", ErrNoGPU)
	}
	if version := Version(); 0 < version && version < oldestVersion {
		return fmt.Errorf("the NVIDIA driver supports CUDA %d.%d, but 12.0 is needed; install driver 525 or later",
			version/1000, version%1000/10)
	}
	if err := check(status); err != nil {
		return fmt.Errorf("the NVIDIA driver did not start: %w; check that nvidia-smi works, and reboot if the driver was just upgraded", err)
	}
	return nil
}

// Version gives the newest CUDA version that the driver supports, 12040 for 12.4, or -1 without a driver.
func Version() int { return cu.Version() }
