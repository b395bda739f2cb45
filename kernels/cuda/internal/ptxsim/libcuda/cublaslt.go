//go:build sim

package libcuda

import "C"

import "unsafe"

// From cublasLt.h and the headers that it includes.
const (
	ltVersion = 120900

	typeF32, typeBF16, typeE4M3 = 0, 14, 28
	computeF32                  = 68

	attributeTransposeA, attributeFastAccumulation = 3, 25

	preferWorkspace, preferReductions  = 1, 3
	preferAlignmentA, preferAlignmentD = 5, 8 // with B and C between them
	reduceInPlace, reduceInOutputType  = 1, 4
	everyReduction                     = 7

	defaultAlignment, workspaceAlignment = 256, 256
)

type ltHandle struct{}

// ltOperation has attributes that are 0 for off, or 1 for on.
type ltOperation struct {
	transposeA       uint32
	fastAccumulation int8
}

// ltLayout is a column-major matrix of BF16 or E4M3, with no gaps between its columns.
type ltLayout struct {
	rows, columns int
	fp8           bool
}

// ltPreference is what the caller allows. The algorithm that it gets in return takes every one of those liberties.
type ltPreference struct {
	workspace  uint64
	alignment  [4]uint32 // of A, B, C and D
	reductions uint32
}

// readAttribute reads a value whose size must be exactly that of its attribute.
func readAttribute[T int8 | uint32 | uint64](into *T, value unsafe.Pointer, size uintptr) error {
	if size != unsafe.Sizeof(*into) {
		return ltInvalidValue.errorf("the attribute has %d bytes, but was given %d", unsafe.Sizeof(*into), size)
	}
	*into = *(*T)(value)
	return nil
}

//export sim_cublasLtGetVersion
func sim_cublasLtGetVersion() uintptr { return ltVersion }

//export sim_cublasLtCreate
func sim_cublasLtCreate(handle *uintptr) int32 {
	return ltCall(func(c *context) error {
		if err := forbidDuringCapture("starting cuBLASLt"); err != nil {
			return err
		}
		*handle = c.add(&ltHandle{})
		return nil
	})
}

//export sim_cublasLtDestroy
func sim_cublasLtDestroy(handle uintptr) int32 {
	if status := ltCall((*context).synchronize); status != 0 {
		return status
	}
	return destroy[*ltHandle](ltStatuses, handle)
}

//export sim_cublasLtMatmulDescCreate
func sim_cublasLtMatmulDescCreate(handle *uintptr, computeType, scaleType int32) int32 {
	return ltCall(func(c *context) error {
		if computeType != computeF32 || scaleType != typeF32 {
			return ltNotSupported.errorf("BF16 products compute and scale in float32, not in types %d and %d", computeType, scaleType)
		}
		*handle = c.add(&ltOperation{})
		return nil
	})
}

//export sim_cublasLtMatmulDescSetAttribute
func sim_cublasLtMatmulDescSetAttribute(handle uintptr, attribute int32, value unsafe.Pointer, size uintptr) int32 {
	return with(ltStatuses, handle, func(_ *context, operation *ltOperation) error {
		switch attribute {
		case attributeTransposeA:
			return readAttribute(&operation.transposeA, value, size)
		case attributeFastAccumulation:
			return readAttribute(&operation.fastAccumulation, value, size)
		default:
			return ltNotSupported.errorf("the simulator has no operation attribute %d", attribute)
		}
	})
}

//export sim_cublasLtMatmulDescDestroy
func sim_cublasLtMatmulDescDestroy(handle uintptr) int32 {
	return destroy[*ltOperation](ltStatuses, handle)
}

//export sim_cublasLtMatrixLayoutCreate
func sim_cublasLtMatrixLayoutCreate(handle *uintptr, dataType int32, rows, columns, leading int) int32 {
	return ltCall(func(c *context) error {
		if dataType != typeBF16 && dataType != typeE4M3 {
			return ltNotSupported.errorf("the simulator has no matrices of type %d", dataType)
		}
		if rows <= 0 || columns <= 0 || leading != rows {
			return ltInvalidValue.errorf("the simulator has no matrix of %d x %d with leading dimension %d", rows, columns, leading)
		}
		*handle = c.add(&ltLayout{rows, columns, dataType == typeE4M3})
		return nil
	})
}

//export sim_cublasLtMatrixLayoutDestroy
func sim_cublasLtMatrixLayoutDestroy(handle uintptr) int32 {
	return destroy[*ltLayout](ltStatuses, handle)
}

//export sim_cublasLtMatmulPreferenceCreate
func sim_cublasLtMatmulPreferenceCreate(handle *uintptr) int32 {
	return ltCall(func(c *context) error {
		*handle = c.add(&ltPreference{
			alignment:  [4]uint32{defaultAlignment, defaultAlignment, defaultAlignment, defaultAlignment},
			reductions: everyReduction,
		})
		return nil
	})
}

//export sim_cublasLtMatmulPreferenceSetAttribute
func sim_cublasLtMatmulPreferenceSetAttribute(handle uintptr, attribute int32, value unsafe.Pointer, size uintptr) int32 {
	return with(ltStatuses, handle, func(_ *context, preference *ltPreference) error {
		switch {
		case attribute == preferWorkspace:
			return readAttribute(&preference.workspace, value, size)
		case attribute == preferReductions:
			return readAttribute(&preference.reductions, value, size)
		case preferAlignmentA <= attribute && attribute <= preferAlignmentD:
			return readAttribute(&preference.alignment[attribute-preferAlignmentA], value, size)
		default:
			return ltNotSupported.errorf("the simulator has no preference attribute %d", attribute)
		}
	})
}

//export sim_cublasLtMatmulPreferenceDestroy
func sim_cublasLtMatmulPreferenceDestroy(handle uintptr) int32 {
	return destroy[*ltPreference](ltStatuses, handle)
}
