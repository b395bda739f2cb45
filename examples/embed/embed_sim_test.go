//go:build cuda && sim

package main

import "testing"

// The steps are those of the manual: the checkout has compiled kernels, and CGO_CFLAGS names their toolchain.
func TestAnotherModuleServesAModelOnAGPU(t *testing.T) {
	wantServed(t, buildElsewhere(t, "-tags=cuda,sim"), "cuda:0")
}
