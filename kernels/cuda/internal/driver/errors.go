//go:build cuda

package driver

// #include <cuda.h>
// #include "trampolines.h"
import "C"

import (
	"errors"
	"fmt"
	"strings"

	"gorgonia.org/cu"
)

// explained is one of gorgonia's errors in the driver's own words.
type explained struct {
	cause error
	text  string
}

func (e *explained) Error() string { return e.text }
func (e *explained) Unwrap() error { return e.cause }

// Explain gives an error of gorgonia.org/cu the driver's name and description for it, and returns any other as it is.
// The result still matches cu.OutOfMemory and the like. Call it at once, while the details are those of this error.
func Explain(err error) error {
	code := cu.Success
	if _, done := errors.AsType[*explained](err); done || !errors.As(err, &code) {
		return err
	}
	text := describe(C.CUresult(code))
	if wrapping, wrapped := strings.CutSuffix(err.Error(), code.Error()); wrapped {
		text = wrapping + text
	} else {
		text = err.Error() + ": " + text
	}
	return &explained{err, text}
}

func describe(status C.CUresult) string {
	if name := C.last_missing_call(); status == C.MISSING_CALL && name != nil {
		return "the CUDA driver has no " + C.GoString(name)
	}
	var name, description *C.char
	if C.cuGetErrorName(status, &name) != C.CUDA_SUCCESS || C.cuGetErrorString(status, &description) != C.CUDA_SUCCESS {
		return fmt.Sprintf("CUDA error %d", status)
	}
	return fmt.Sprintf("%s (%d): %s", C.GoString(name), status, C.GoString(description))
}

// check turns a status into the error that gorgonia would have returned, explained.
func check(status C.CUresult) error {
	if status == C.CUDA_SUCCESS {
		return nil
	}
	return Explain(convertLike(cu.Success, status))
}

// convertLike converts to the type of gorgonia's errors, whose name is not exported.
func convertLike[Result ~int](_ Result, status C.CUresult) Result { return Result(status) }
