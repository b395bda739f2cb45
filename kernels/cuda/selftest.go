//go:build cuda

package cuda

import (
	"fmt"
	"slices"
	"strings"

	"github.com/penstock-llm/penstock/kernels/internal/conformance"
)

func openTested(o Options) (Backend, error) {
	report := o.OnKernel
	o.OnKernel = nil // the self-test is no part of a profile, and covers graphs too
	b, err := open(o)
	if err != nil {
		return nil, err
	}
	if err := b.selfTest(); err != nil {
		_ = b.Close() // the first error is the one that matters
		return nil, err
	}
	b.options.OnKernel = report
	return b, nil
}

// selfTest runs checks that each add few kernels to those already seen to work, so that a failure
// points at its kernel.
func (b *backend) selfTest() error {
	var used []string
	b.onLaunch = func(name string) {
		if !slices.Contains(used, name) {
			used = append(used, name)
		}
	}
	defer func() { b.onLaunch = nil }()

	proven := map[string]bool{}
	for _, check := range conformance.Quick() {
		used = used[:0]
		if err := b.temporarily(func() error { return check.Run(b) }); err != nil {
			if fresh := slices.DeleteFunc(slices.Clone(used), func(name string) bool { return proven[name] }); len(fresh) > 0 {
				used = fresh
			}
			return b.selfTestError(used, err)
		}
		for _, name := range used {
			proven[name] = true
		}
	}
	return nil
}

func (b *backend) selfTestError(suspects []string, cause error) error {
	if len(suspects) == 0 {
		return fmt.Errorf("%s could not start its self-test: %w", b.name(), cause)
	}
	remedy := "check the GPU with nvidia-smi, try a newer driver, or use --device cpu"
	if slices.Contains(suspects, "cuBLASLt") {
		remedy = "update libcublasLt, or take it off the library path to do without it"
	}
	return fmt.Errorf("%s (%s) failed the self-test of %s, and will not serve: %w; %s",
		b.name(), b.card.name, strings.Join(suspects, ", "), cause, remedy)
}
