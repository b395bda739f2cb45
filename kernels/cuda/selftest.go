//go:build cuda

package cuda

import (
	"fmt"
	"slices"
	"strings"

	"github.com/penstock-llm/penstock/kernels/internal/conformance"
)

// New opens a GPU, after a self-test that compares every kernel with the reference. Its error names any that fails.
func New(o Options) (Backend, error) {
	report := o.OnKernel
	o.OnKernel = nil // keeps the self-test out of profiles, and lets it use graphs
	b, err := open(o)
	if err != nil {
		return nil, err
	}
	if !o.SkipSelfTest {
		if err := b.selfTest(); err != nil {
			_ = b.Close() // the first error is the one that matters
			return nil, err
		}
	}
	b.options.OnKernel = report
	return b, nil
}

// selfTest runs the quick conformance checks. Each uses only a few kernels that have not passed an
// earlier one, so a failure can name the kernel at fault.
func (b *backend) selfTest() error {
	var used []string
	b.onLaunch = func(name string) {
		if !slices.Contains(used, name) {
			used = append(used, name)
		}
	}
	defer func() { b.onLaunch = nil }()

	proven, blamed := map[string]bool{}, map[string]bool{}
	for _, check := range conformance.Quick(b.Device()) {
		used = used[:0]
		if err := b.temporarily(func() error { return check.Run(b) }); err != nil {
			err = b.selfTestError(used, proven, err)
			if b.options.OnSelfTestFailure == nil || b.failure != nil {
				return err
			}
			// A check that ran a kernel already blamed was bound to fail, so it is not reported.
			if !slices.ContainsFunc(used, func(name string) bool { return blamed[name] }) {
				b.options.OnSelfTestFailure(err)
				for _, name := range used {
					blamed[name] = !proven[name]
				}
			}
			continue
		}
		for _, name := range used {
			proven[name], blamed[name] = true, false
		}
	}
	return nil
}

func (b *backend) selfTestError(used []string, proven map[string]bool, cause error) error {
	if len(used) == 0 {
		return fmt.Errorf("%s could not start its self-test: %w", b.name(), cause)
	}
	// A kernel that has passed one check may still be what fails another.
	suspects, others := slices.DeleteFunc(slices.Clone(used), func(name string) bool { return proven[name] }), ""
	if len(suspects) == 0 {
		suspects = used
	} else if len(suspects) < len(used) {
		others = "; that check also ran " + strings.Join(slices.DeleteFunc(used, func(name string) bool { return !proven[name] }), ", ")
	}
	remedy := "check the GPU with nvidia-smi, or try a newer driver"
	if slices.Contains(suspects, "cuBLASLt") {
		remedy = "update libcublasLt, or take it off the library path to do without it"
	}
	return fmt.Errorf("%s (%s) failed the self-test of %s, and will not serve: %w%s; %s",
		b.name(), b.gpu.name, strings.Join(suspects, ", "), cause, others, remedy)
}
