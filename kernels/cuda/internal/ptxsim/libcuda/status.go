//go:build sim

package libcuda

// #include <cuda.h>
import "C"

import (
	"errors"
	"fmt"

	"github.com/penstock-llm/penstock/kernels/cuda/internal/ptxsim"
)

// status is a result code of the driver or of cuBLASLt.
type status struct {
	library *statuses
	code    int32
}

// statuses holds one library's names for its codes, and the cause of the latest failure with each.
type statuses struct {
	names, causes map[int32]string
	foreign       int32 // the code for the other library's failure
}

func newStatuses(foreign int32) *statuses {
	return &statuses{names: map[int32]string{}, causes: map[int32]string{}, foreign: foreign}
}

func (s *statuses) define(code int32, name string) status {
	s.names[code] = name
	return status{s, code}
}

var (
	driverStatuses = newStatuses(C.CUDA_ERROR_UNKNOWN)

	invalidValue       = driverStatuses.define(C.CUDA_ERROR_INVALID_VALUE, "CUDA_ERROR_INVALID_VALUE")
	outOfMemory        = driverStatuses.define(C.CUDA_ERROR_OUT_OF_MEMORY, "CUDA_ERROR_OUT_OF_MEMORY")
	noDevice           = driverStatuses.define(C.CUDA_ERROR_NO_DEVICE, "CUDA_ERROR_NO_DEVICE")
	invalidDevice      = driverStatuses.define(C.CUDA_ERROR_INVALID_DEVICE, "CUDA_ERROR_INVALID_DEVICE")
	invalidImage       = driverStatuses.define(C.CUDA_ERROR_INVALID_IMAGE, "CUDA_ERROR_INVALID_IMAGE")
	invalidContext     = driverStatuses.define(C.CUDA_ERROR_INVALID_CONTEXT, "CUDA_ERROR_INVALID_CONTEXT")
	noBinaryForGPU     = driverStatuses.define(C.CUDA_ERROR_NO_BINARY_FOR_GPU, "CUDA_ERROR_NO_BINARY_FOR_GPU")
	invalidPTX         = driverStatuses.define(C.CUDA_ERROR_INVALID_PTX, "CUDA_ERROR_INVALID_PTX")
	unsupportedPTX     = driverStatuses.define(C.CUDA_ERROR_UNSUPPORTED_PTX_VERSION, "CUDA_ERROR_UNSUPPORTED_PTX_VERSION")
	invalidHandle      = driverStatuses.define(C.CUDA_ERROR_INVALID_HANDLE, "CUDA_ERROR_INVALID_HANDLE")
	illegalState       = driverStatuses.define(C.CUDA_ERROR_ILLEGAL_STATE, "CUDA_ERROR_ILLEGAL_STATE")
	notFound           = driverStatuses.define(C.CUDA_ERROR_NOT_FOUND, "CUDA_ERROR_NOT_FOUND")
	notReady           = driverStatuses.define(C.CUDA_ERROR_NOT_READY, "CUDA_ERROR_NOT_READY")
	illegalAddress     = driverStatuses.define(C.CUDA_ERROR_ILLEGAL_ADDRESS, "CUDA_ERROR_ILLEGAL_ADDRESS")
	outOfResources     = driverStatuses.define(C.CUDA_ERROR_LAUNCH_OUT_OF_RESOURCES, "CUDA_ERROR_LAUNCH_OUT_OF_RESOURCES")
	contextIsDestroyed = driverStatuses.define(C.CUDA_ERROR_CONTEXT_IS_DESTROYED, "CUDA_ERROR_CONTEXT_IS_DESTROYED")
	misalignedAddress  = driverStatuses.define(C.CUDA_ERROR_MISALIGNED_ADDRESS, "CUDA_ERROR_MISALIGNED_ADDRESS")
	launchFailed       = driverStatuses.define(C.CUDA_ERROR_LAUNCH_FAILED, "CUDA_ERROR_LAUNCH_FAILED")
	notSupported       = driverStatuses.define(C.CUDA_ERROR_NOT_SUPPORTED, "CUDA_ERROR_NOT_SUPPORTED")
	captureUnsupported = driverStatuses.define(C.CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED, "CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED")
	captureInvalidated = driverStatuses.define(C.CUDA_ERROR_STREAM_CAPTURE_INVALIDATED, "CUDA_ERROR_STREAM_CAPTURE_INVALIDATED")

	ltStatuses = newStatuses(ltExecutionFailed)

	ltInvalidValue  = ltStatuses.define(7, "CUBLAS_STATUS_INVALID_VALUE")
	ltInternalError = ltStatuses.define(14, "CUBLAS_STATUS_INTERNAL_ERROR")
	ltNotSupported  = ltStatuses.define(15, "CUBLAS_STATUS_NOT_SUPPORTED")
	_               = ltStatuses.define(ltExecutionFailed, "CUBLAS_STATUS_EXECUTION_FAILED")
)

const ltExecutionFailed = 13

// failure is a status with its cause.
type failure struct {
	status
	error
}

func (s status) errorf(format string, args ...any) error {
	return failure{s, fmt.Errorf(format, args...)}
}

// report gives the code for an error, and keeps its text for the call that describes that code.
func (s *statuses) report(err error) int32 {
	if err == nil {
		return 0
	}
	code := s.foreign
	if f, ok := errors.AsType[failure](err); ok && f.library == s {
		code = f.code
	}
	s.causes[code] = err.Error()
	return code
}

// kernelFailure gives a kernel's fault the status that hardware would. What hardware lets pass is a failed launch.
func kernelFailure(err error) error {
	fault, ok := errors.AsType[*ptxsim.Fault](err)
	if !ok {
		return err
	}
	switch fault.Kind {
	case ptxsim.BadArguments, ptxsim.BadLaunch:
		return failure{invalidValue, err}
	case ptxsim.OutOfBounds:
		return failure{illegalAddress, err}
	case ptxsim.Misaligned:
		return failure{misalignedAddress, err}
	default:
		return failure{launchFailed, err}
	}
}

// describe never frees its text, since the caller may keep it.
func describe(texts map[int32]string, code int32, out **C.char) int32 {
	return call(func() error {
		text, known := texts[code]
		if !known {
			return invalidValue.errorf("the simulator has no text for status %d", code)
		}
		*out = C.CString(text)
		return nil
	})
}

//export sim_cuGetErrorName
func sim_cuGetErrorName(code int32, name **C.char) int32 {
	return describe(driverStatuses.names, code, name)
}

//export sim_cuGetErrorString
func sim_cuGetErrorString(code int32, description **C.char) int32 {
	return describe(driverStatuses.causes, code, description)
}

//export sim_cublasLtGetStatusName
func sim_cublasLtGetStatusName(code int32) *C.char {
	mu.Lock()
	defer mu.Unlock()
	return C.CString(ltStatuses.names[code] + ": " + ltStatuses.causes[code])
}
