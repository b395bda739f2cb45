//go:build !cuda

package main

import (
	"testing"

	"github.com/penstock-llm/penstock/internal/testing/fixture"
	"github.com/penstock-llm/penstock/internal/testing/testutil"
)

func TestBuildWithoutCUDA(t *testing.T) {
	t.Parallel()
	const why = "this build has no CUDA backend"
	generate := []string{"generate", fixture.Tiny(t, "gpt2"), "hi", "--max-tokens=1"}
	testutil.Contains(t, mustRun(t, penstock(t, append(generate, "--device=auto")...)).stderr, "Using the CPU", why)
	wantFailure(t, penstock(t, append(generate, "--device=cuda:0")...), why, "CUDA=1", "--device cpu")

	wantFailure(t, penstock(t, append(generate, "--device=cuda:all")...), why, "--device cpu")

	testutil.Contains(t, mustRun(t, penstock(t, "doctor", "--device=auto")).stdout, "cpu: ", "(chosen): ", "portable", why)
	testutil.Contains(t, wantFailure(t, penstock(t, "doctor", "--device=cuda"), why), "cpu: ")
}
