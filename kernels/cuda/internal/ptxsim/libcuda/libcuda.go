//go:build sim

// Package libcuda stands in for NVIDIA's driver and cuBLASLt in tests, and runs kernels in ptxsim.
//
// Where a real driver may go either way, it takes the way that shows a mistake: queued work runs only when
// something waits for it, and freeing waits for nothing. An error's description says what the mistake was.
// It refuses what the backend never does, such as using the null stream or capturing anything but kernels.
// Each function of the two libraries is exported to C under its own name with sim_ in front.
package libcuda

/*
#cgo LDFLAGS: -ldl
#define _GNU_SOURCE
#include <dlfcn.h>
#include <stdlib.h>

static void *find_export(const char *name) { return dlsym(RTLD_DEFAULT, name); }

// Unlike the kernel's thread ids, these are never reused.
static long thread_number(void) {
	static _Atomic long count;
	static __thread long number;
	return number ? number : (number = ++count);
}
*/
import "C"

import (
	"fmt"
	"sync"
	"unsafe"
)

// mu is held for the whole of every call, so calls take turns even while one runs kernels.
var (
	mu         sync.Mutex
	host       = machineFromEnvironment()
	lastHandle uintptr // handles are never reused, so that a stale one fails
)

// machine is a computer with its GPUs and their driver.
type machine struct {
	config   Config
	faults   Faults
	devices  []*device
	current  map[thread]*context
	captures map[thread]*capture // in progress
}

type thread int64

func thisThread() thread { return thread(C.thread_number()) }

// Load stands in for dlopen, and the function that it returns for dlsym.
func Load(file string) (func(name string) unsafe.Pointer, error) {
	mu.Lock()
	defer mu.Unlock()
	if file != "libcuda.so.1" && (file != "libcublasLt.so.12" || host.config.NoCuBLASLt) {
		return nil, fmt.Errorf("the simulated machine has no %s", file)
	}
	return func(name string) unsafe.Pointer {
		symbol := C.CString("sim_" + name)
		defer C.free(unsafe.Pointer(symbol))
		return C.find_export(symbol)
	}, nil
}

// call runs the body of a driver call, and gives its status.
func call(body func() error) int32 {
	mu.Lock()
	defer mu.Unlock()
	return driverStatuses.report(body())
}

// inContext and ltCall run the body of a driver or a cuBLASLt call that needs a working context.
func inContext(body func(*context) error) int32 { return callIn(driverStatuses, body) }
func ltCall(body func(*context) error) int32    { return callIn(ltStatuses, body) }

func callIn(library *statuses, body func(*context) error) int32 {
	mu.Lock()
	defer mu.Unlock()
	c, err := currentContext()
	if err == nil {
		err = body(c)
	}
	return library.report(err)
}

func newHandle() uintptr {
	lastHandle += 16
	return 1<<20 + lastHandle // Go takes a pointer into the first page for corruption
}
