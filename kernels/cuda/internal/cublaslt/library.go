//go:build cuda

// Package cublaslt runs BF16 and FP8 matmuls in NVIDIA's cuBLASLt, which it opens at run time where it is installed.
package cublaslt

// #include "calls.h"
import "C"

import (
	"errors"
	"fmt"
	"slices"
	"unsafe"

	"github.com/penstock-llm/penstock/kernels/cuda/internal/driver"
)

// WorkspaceBytes is the size of the workspace that Run needs, as NVIDIA advises for Hopper.
const WorkspaceBytes = 32 << 20

// operandAlignment is all that is asked of the matrices' addresses. The heuristic assumes 256 unless it is told.
const operandAlignment = 16

// ErrAbsent says that no cuBLASLt that suits the driver is installed.
var ErrAbsent = errors.New("cuBLASLt is not installed")

// functions holds the library's entry points.
type functions struct {
	getVersion, getStatusName, create, destroy, heuristic, matmul unsafe.Pointer
	createOperation, setOperation, destroyOperation               unsafe.Pointer
	createPreference, setPreference, destroyPreference            unsafe.Pointer
	createLayout, destroyLayout, checkAlgorithm                   unsafe.Pointer
}

// Library is cuBLASLt on one device. Use it from one goroutine at a time, with that device's context current.
type Library struct {
	functions
	handle, preference C.object
	bf16, fp8          C.object // operations
	listings           map[Shape]listing
	matmuls            map[request]*Matmul
	owned              []func() C.int // each destroys an object that was made
}

// Open loads cuBLASLt for the current context.
func Open() (*Library, error) {
	find, err := load()
	if err != nil {
		return nil, err
	}
	l := &Library{listings: map[Shape]listing{}, matmuls: map[request]*Matmul{}}
	if err := l.resolve(find); err != nil {
		return nil, err
	}
	if err := l.start(); err != nil {
		return nil, errors.Join(err, l.Close())
	}
	return l, nil
}

// load opens the newest library that the driver can run: CUDA 13's loads under an older driver, but then fails.
func load() (driver.Symbols, error) {
	if driver.Version() >= 13000 {
		if find, err := driver.Load("libcublasLt.so.13"); err == nil {
			return find, nil
		}
	}
	find, err := driver.Load("libcublasLt.so.12")
	if err != nil {
		return nil, fmt.Errorf("%w: %w", ErrAbsent, err)
	}
	return find, nil
}

func (f *functions) resolve(find driver.Symbols) error {
	for name, function := range map[string]*unsafe.Pointer{
		"cublasLtGetVersion":                   &f.getVersion,
		"cublasLtGetStatusName":                &f.getStatusName,
		"cublasLtCreate":                       &f.create,
		"cublasLtDestroy":                      &f.destroy,
		"cublasLtMatmulAlgoGetHeuristic":       &f.heuristic,
		"cublasLtMatmulAlgoCheck":              &f.checkAlgorithm,
		"cublasLtMatmul":                       &f.matmul,
		"cublasLtMatmulDescCreate":             &f.createOperation,
		"cublasLtMatmulDescSetAttribute":       &f.setOperation,
		"cublasLtMatmulDescDestroy":            &f.destroyOperation,
		"cublasLtMatmulPreferenceCreate":       &f.createPreference,
		"cublasLtMatmulPreferenceSetAttribute": &f.setPreference,
		"cublasLtMatmulPreferenceDestroy":      &f.destroyPreference,
		"cublasLtMatrixLayoutCreate":           &f.createLayout,
		"cublasLtMatrixLayoutDestroy":          &f.destroyLayout,
	} {
		if *function = find(name); *function == nil {
			return fmt.Errorf("the installed cuBLASLt has no %s; reinstall it, or take it off the library path", name)
		}
	}
	return nil
}

// start makes the handle and the descriptors that matmuls share.
func (l *Library) start() error {
	err := errors.Join(
		l.own("start", C.create(l.create, &l.handle), &l.handle, l.destroy),
		l.makeOperation(&l.bf16),
		l.makeOperation(&l.fp8),
		l.own("make a preference", C.create(l.createPreference, &l.preference), &l.preference, l.destroyPreference),
	)
	if err != nil {
		return err
	}
	prefer := func(attribute C.int, value uint32) error {
		return set(l, l.setPreference, l.preference, attribute, value)
	}
	return errors.Join(
		// Sums stay in the tensor cores, which keep about 13 bits of them, instead of being moved to float32 as they go.
		set(l, l.setOperation, l.fp8, C.CUBLASLT_MATMUL_DESC_FAST_ACCUM, int8(1)),
		set(l, l.setPreference, l.preference, C.CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES, uint64(WorkspaceBytes)),
		// The other schemes round each part of a split sum to BF16.
		prefer(C.CUBLASLT_MATMUL_PREF_REDUCTION_SCHEME_MASK, C.CUBLASLT_REDUCTION_SCHEME_COMPUTE_TYPE),
		prefer(C.CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_A_BYTES, operandAlignment),
		prefer(C.CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_B_BYTES, operandAlignment),
		prefer(C.CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_C_BYTES, operandAlignment),
		prefer(C.CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_D_BYTES, operandAlignment),
	)
}

func (l *Library) makeOperation(made *C.object) error {
	status := C.create_operation(l.createOperation, made, C.CUBLAS_COMPUTE_32F, C.CUDA_R_32F)
	if err := l.own("make an operation", status, made, l.destroyOperation); err != nil {
		return err
	}
	return set(l, l.setOperation, *made, C.CUBLASLT_MATMUL_DESC_TRANSA, uint32(C.CUBLAS_OP_T))
}

// set sets a descriptor's attribute, which must have exactly the value's size.
func set[Value int8 | uint32 | uint64](l *Library, setter unsafe.Pointer, descriptor C.object, attribute C.int, value Value) error {
	status := C.set_attribute(setter, descriptor, attribute, unsafe.Pointer(&value), C.size_t(unsafe.Sizeof(value)))
	return l.check(fmt.Sprintf("set attribute %d", attribute), status)
}

func (l *Library) check(action string, status C.int) error {
	if status == C.CUBLAS_STATUS_SUCCESS {
		return nil
	}
	return fmt.Errorf("cuBLASLt could not %s: %s", action, C.GoString(C.describe_status(l.getStatusName, status)))
}

// Version gives the library's version, 120901 for 12.9.1.
func (l *Library) Version() int { return int(C.get_version(l.getVersion)) }

// own checks the status of a call that makes an object, and has Close destroy that object.
func (l *Library) own(action string, status C.int, made *C.object, destroyer unsafe.Pointer) error {
	if object := *made; status == C.CUBLAS_STATUS_SUCCESS {
		l.owned = append(l.owned, func() C.int { return C.destroy(destroyer, object) })
	}
	return l.check(action, status)
}

// Close destroys the library's handle and its matmuls. It waits for the device.
func (l *Library) Close() (err error) {
	for _, destroy := range slices.Backward(l.owned) {
		err = errors.Join(err, l.check("close", destroy()))
	}
	l.owned = nil
	return err
}
