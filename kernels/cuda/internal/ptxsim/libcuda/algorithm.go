//go:build sim

package libcuda

import "C"

import (
	"errors"
	"unsafe"
)

// ltAlgorithms are what the heuristic lists. Each splits its sums into a different number of parts, and so rounds
// differently. The last takes only some numbers of columns, which are the caller's rows.
var ltAlgorithms = [...]struct{ parts, columnMultiple int }{{2, 1}, {1, 1}, {4, 1}, {3, 8}}

// ltAlgorithm fits in the 64 opaque bytes of the real one.
type ltAlgorithm struct {
	needs  ltPreference
	number int // in ltAlgorithms, from 1
}

type ltHeuristicResult struct {
	algorithm [8]uint64
	workspace uint64
	state     int32
	_         [5]int32
}

// check says whether the algorithm can do a matmul.
func (a *ltAlgorithm) check(p matmul) error {
	if a == nil || a.number < 1 || a.number > len(ltAlgorithms) {
		return ltNotSupported.errorf("the simulator needs an algorithm from the heuristic")
	}
	if multiple := ltAlgorithms[a.number-1].columnMultiple; p.d.columns%multiple != 0 {
		return ltNotSupported.errorf("algorithm %d needs a multiple of %d columns, not %d", a.number, multiple, p.d.columns)
	}
	return nil
}

//export sim_cublasLtMatmulAlgoGetHeuristic
func sim_cublasLtMatmulAlgoGetHeuristic(handle, operation, layoutA, layoutB, layoutC, layoutD, preferenceHandle uintptr,
	wanted int32, resultsPointer unsafe.Pointer, found *int32,
) int32 {
	return ltCall(func(c *context) error {
		p, matmulErr := c.describeMatmul(handle, operation, [4]uintptr{layoutA, layoutB, layoutC, layoutD})
		preference, preferenceErr := find[*ltPreference](c, preferenceHandle)
		if err := errors.Join(forbidDuringCapture("asking cuBLASLt's heuristic"), matmulErr, preferenceErr); err != nil {
			return err
		}
		if wanted < 1 {
			return ltInvalidValue.errorf("%d algorithms were asked for", wanted)
		}
		if host.faults.FailHeuristic {
			return ltInternalError.errorf("an injected failure of the heuristic")
		}
		results := unsafe.Slice((*ltHeuristicResult)(resultsPointer), wanted)
		*found = 0
		for i := range ltAlgorithms {
			algorithm := ltAlgorithm{needs: *preference, number: i + 1}
			if *found < wanted && algorithm.check(p) == nil && !host.faults.NoAlgorithms {
				results[*found] = ltHeuristicResult{workspace: preference.workspace}
				*(*ltAlgorithm)(unsafe.Pointer(&results[*found].algorithm)) = algorithm
				*found++
			}
		}
		return nil
	})
}

//export sim_cublasLtMatmulAlgoCheck
func sim_cublasLtMatmulAlgoCheck(handle, operation, layoutA, layoutB, layoutC, layoutD uintptr, algorithmPointer, result unsafe.Pointer) int32 {
	return ltCall(func(c *context) error {
		p, err := c.describeMatmul(handle, operation, [4]uintptr{layoutA, layoutB, layoutC, layoutD})
		if err != nil {
			return err
		}
		algorithm := (*ltAlgorithm)(algorithmPointer)
		if err := algorithm.check(p); err != nil {
			return err
		}
		(*ltHeuristicResult)(result).workspace = algorithm.needs.workspace
		return nil
	})
}
