//go:build cuda && !sim

package driver

/*
#cgo LDFLAGS: -ldl
#include <dlfcn.h>
#include <stdlib.h>
*/
import "C"

import (
	"errors"
	"runtime"
	"unsafe"
)

// Load opens one of NVIDIA's shared libraries for the rest of the process.
func Load(file string) (Symbols, error) {
	runtime.LockOSThread() // dlerror is per thread
	defer runtime.UnlockOSThread()
	path := C.CString(file)
	defer C.free(unsafe.Pointer(path))
	library := C.dlopen(path, C.RTLD_NOW|C.RTLD_LOCAL)
	if library == nil {
		return nil, errors.New(C.GoString(C.dlerror()))
	}
	return func(name string) unsafe.Pointer {
		symbol := C.CString(name)
		defer C.free(unsafe.Pointer(symbol))
		return C.dlsym(library, symbol)
	}, nil
}
