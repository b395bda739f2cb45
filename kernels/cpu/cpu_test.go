package cpu

import (
	"fmt"
	"testing"

	"github.com/penstock-llm/penstock/kernels"
	"github.com/penstock-llm/penstock/kernels/internal/conformance"
)

func open(t testing.TB, set instructionSet, threads int) kernels.Backend {
	t.Helper()
	backend, err := newBackend(Options{Threads: threads}, set)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() {
		if err := backend.Close(); err != nil {
			t.Error(err)
		}
	})
	return backend
}

func TestConformance(t *testing.T) {
	for _, set := range instructionSets() {
		for _, threads := range []int{1, 3} {
			t.Run(fmt.Sprintf("%s, %d threads", nameOf(set), threads), func(t *testing.T) {
				for _, check := range conformance.Checks() {
					t.Run(check.Name, func(t *testing.T) {
						if err := check.Run(open(t, set, threads)); err != nil {
							t.Error(err)
						}
					})
				}
			})
		}
	}
}

func TestBadThreadCountsAreRefused(t *testing.T) {
	for _, threads := range []int{-1, maxThreads + 1} {
		if _, err := New(Options{Threads: threads}); err == nil {
			t.Errorf("%d threads were accepted", threads)
		}
	}
}
