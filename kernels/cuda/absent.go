//go:build !cuda

package cuda

import "fmt"

var errNotBuilt = fmt.Errorf("%w: this build has no CUDA backend; build it with `make build CUDA=1`", ErrNoGPU)

// Count fails with [ErrNoGPU] in this build.
func Count() (int, error) { return 0, errNotBuilt }

// New fails with [ErrNoGPU] in this build.
func New(Options) (Backend, error) { return nil, errNotBuilt }
