//go:build cuda

package cuda

import "github.com/penstock-llm/penstock/kernels"

func (c card) arithmetics() map[kernels.Format][]kernels.Arithmetic {
	if !c.hasFP8() {
		return map[kernels.Format][]kernels.Arithmetic{kernels.AsStored: {kernels.InBF16}, kernels.FP8: {kernels.InBF16}}
	}
	return map[kernels.Format][]kernels.Arithmetic{kernels.AsStored: {kernels.InBF16}, kernels.FP8: {kernels.InFP8}}
}
