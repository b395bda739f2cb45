//go:build cuda

package cublaslt

// #include "calls.h"
import "C"

import (
	"cmp"
	"errors"
	"fmt"
)

// maxAlgorithms is how far down the heuristic's list a Choice can reach.
const maxAlgorithms = 4

// ErrNoAlgorithm says that the library works, but can't multiply matrices of some shape.
var ErrNoAlgorithm = errors.New("cuBLASLt has no algorithm for it")

// Choice names an algorithm by its Index in the heuristic's list for the same shape at Rows rows, so that one
// timing can serve a range of rows. The zero Choice is the first for the shape itself.
type Choice struct{ Rows, Index int }

// listing is the heuristic's answer for a shape: its algorithms, best first, or an ErrNoAlgorithm.
type listing struct {
	algorithms []C.algorithm
	none       error
}

// CountAlgorithms gives how many algorithms a Choice of the shape's rows can name. It may be zero.
func (l *Library) CountAlgorithms(shape Shape) (int, error) {
	listed, err := l.list(shape)
	if err != nil {
		return 0, fmt.Errorf("product %+v: %w", shape, err)
	}
	return len(listed.algorithms), nil
}

// choose gives the algorithm that a choice names, or the shape's own first if there is none or it doesn't suit.
func (l *Library) choose(shape Shape, d description, choice Choice) (C.algorithm, error) {
	if choice != (Choice{}) {
		timed := shape
		timed.Rows = cmp.Or(choice.Rows, shape.Rows)
		listed, err := l.list(timed)
		if err != nil {
			return C.algorithm{}, err
		}
		if 0 <= choice.Index && choice.Index < len(listed.algorithms) {
			named := listed.algorithms[choice.Index]
			if suits, err := l.suits(named, d); suits || err != nil {
				return named, err
			}
		}
	}
	own, err := l.list(shape)
	if err != nil {
		return C.algorithm{}, err
	}
	if own.none != nil {
		return C.algorithm{}, own.none
	}
	return own.algorithms[0], nil
}

func (l *Library) suits(algorithm C.algorithm, d description) (bool, error) {
	var result C.heuristic_result
	switch status := C.check_algorithm(l.checkAlgorithm, l.handle, d.operation, d.weights, d.in, d.out, algorithm, &result); status {
	case C.CUBLAS_STATUS_SUCCESS:
		return result.workspace_size <= WorkspaceBytes, nil
	case C.CUBLAS_STATUS_INVALID_VALUE, C.CUBLAS_STATUS_ARCH_MISMATCH, C.CUBLAS_STATUS_NOT_SUPPORTED:
		return false, nil
	default:
		return false, l.check("check an algorithm", status)
	}
}

// list asks the heuristic, unless that has answered for the shape before.
func (l *Library) list(shape Shape) (listing, error) {
	if listed, known := l.listings[shape]; known {
		return listed, nil
	}
	d, err := l.describe(shape)
	if err != nil {
		return listing{}, err
	}
	var results [maxAlgorithms]C.heuristic_result
	var found C.int
	status := C.get_heuristic(l.heuristic, l.handle, d.operation, d.weights, d.in, d.out, l.preference, maxAlgorithms, &results[0], &found)
	if err := l.check("choose an algorithm", status); status == C.CUBLAS_STATUS_NOT_SUPPORTED {
		l.listings[shape] = listing{none: fmt.Errorf("%w: %w", ErrNoAlgorithm, err)}
		return l.listings[shape], nil
	} else if err != nil {
		return listing{}, err
	}
	listed := listing{none: ErrNoAlgorithm}
	for _, result := range results[:found] {
		if result.state == C.CUBLAS_STATUS_SUCCESS {
			listed = listing{algorithms: append(listed.algorithms, result.algo)}
		}
	}
	l.listings[shape] = listed
	return listed, nil
}
