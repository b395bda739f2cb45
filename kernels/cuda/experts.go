//go:build cuda

package cuda

import (
	"errors"

	"github.com/penstock-llm/penstock/kernels"
)

func (b *backend) LoadExperts(kernels.ExpertsSpec) (kernels.Experts, error) {
	return nil, errors.New("this backend has no experts")
}

func (r *runner) Mix(_, _, _ kernels.Buffer, _ kernels.Experts) { panic("this backend has no experts") }
