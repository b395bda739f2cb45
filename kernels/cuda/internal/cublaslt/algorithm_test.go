//go:build cuda && sim

package cublaslt

import (
	"errors"
	"fmt"
	"testing"

	"github.com/penstock-llm/penstock/kernels/cuda/internal/ptxsim/libcuda"
)

// The simulator's fourth algorithm takes only multiples of eight rows.
func withRows(rows int) Shape {
	s := ragged
	s.Rows = rows
	return s
}

func TestAlgorithmsAreCounted(t *testing.T) {
	r := newRig(t, ragged)
	for rows, want := range map[int]int{5: 3, 8: 4} {
		if got := must(r.CountAlgorithms(withRows(rows))); got != want {
			t.Errorf("%d rows have %d algorithms, want %d", rows, got, want)
		}
	}
}

func TestAChoiceRunsItsAlgorithmOrTheShapesFirst(t *testing.T) {
	for _, c := range []struct {
		rows   int
		choice Choice
		want   int // from 1
	}{
		{5, Choice{}, 1},
		{5, Choice{Rows: 5, Index: 1}, 2},
		{5, Choice{Rows: 16, Index: 2}, 3},
		{8, Choice{Rows: 16, Index: 3}, 4},
		{5, Choice{Rows: 16, Index: 3}, 1},
		{8, Choice{Rows: 15, Index: 3}, 1},
		{5, Choice{Rows: 16, Index: -1}, 1},
	} {
		t.Run(fmt.Sprint(c), func(t *testing.T) {
			r := newRig(t, withRows(c.rows))
			r.choice = c.choice
			for wrong := 1; wrong <= maxAlgorithms; wrong++ {
				t.Cleanup(libcuda.Inject(libcuda.Faults{WrongAlgorithm: wrong}))
				r.ok(r.run())
				if correct := r.correct(); correct == (wrong == c.want) {
					t.Errorf("with algorithm %d wrong, correct is %t", wrong, correct)
				}
			}
			if first := must(r.Prepare(r.shape, c.choice)); first != must(r.Prepare(r.shape, c.choice)) {
				t.Error("the same arguments gave another matmul")
			}
		})
	}
}

func TestNoAlgorithmIsRemembered(t *testing.T) {
	for name, plant := range map[string]func(*rig){
		"none found":    func(r *rig) { r.Cleanup(libcuda.Inject(libcuda.Faults{NoAlgorithms: true})) },
		"not supported": func(r *rig) { r.ok(set(r.Library, r.setOperation, r.bf16, fastAccumulation, int8(1))) },
	} {
		t.Run(name, func(t *testing.T) {
			r := newRig(t, ragged)
			plant(r)
			for _, choice := range []Choice{{}, {}, {Rows: 8, Index: 1}} {
				if _, err := r.Prepare(ragged, choice); !errors.Is(err, ErrNoAlgorithm) {
					t.Errorf("%+v: got %v, want ErrNoAlgorithm", choice, err)
				}
				t.Cleanup(libcuda.Inject(libcuda.Faults{FailHeuristic: true})) // in case it is asked again
			}
			if count := must(r.CountAlgorithms(ragged)); count != 0 {
				t.Errorf("%d algorithms were counted", count)
			}
		})
	}
}

func TestOtherFailuresAreNotRemembered(t *testing.T) {
	for words, faults := range map[string]libcuda.Faults{
		"CUBLAS_STATUS_INTERNAL_ERROR": {FailHeuristic: true},
		"an injected refusal":          {RefuseKernel: libcuda.MatmulKernel},
	} {
		r := newRig(t, ragged)
		restore := libcuda.Inject(faults)
		err := r.run()
		if r.expect(err, words); errors.Is(err, ErrNoAlgorithm) {
			t.Errorf("%v is an ErrNoAlgorithm", err)
		}
		restore()
		if r.ok(r.run()); !r.correct() {
			t.Errorf("the matmul is wrong after %q", words)
		}
	}
}
