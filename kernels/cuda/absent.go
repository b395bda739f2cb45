//go:build !cuda

package cuda

import "fmt"

var errNotBuilt = fmt.Errorf("%w: this build has no CUDA backend; build it with `make build CUDA=1`", ErrNoGPU)

func count() (int, error) { return 0, errNotBuilt }

func openTested(Options) (Backend, error) { return nil, errNotBuilt }
