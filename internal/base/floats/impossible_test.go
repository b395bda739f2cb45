package floats

import (
	"math"
	"slices"
	"testing"

	"github.com/penstock-llm/penstock/kernels"
)

func TestFindImpossible(t *testing.T) {
	infinity := float32(math.Inf(1))
	for dtype, largest := range map[kernels.DType]float32{kernels.F16: MaxF16, kernels.BF16: 0x1.fep99, kernels.F32: 0x1.fffffep99} {
		find := func(values []float32) (float32, bool) {
			data := make([]byte, len(values)*dtype.Size())
			Encode(data, values, dtype)
			return FindImpossible(data, dtype)
		}
		sound := slices.Repeat([]float32{largest, -largest, 0}, 13)
		if x, found := find(sound); found {
			t.Errorf("%v: found %v among sound numbers", dtype, x)
		}
		for _, bad := range []float32{infinity, -infinity, float32(math.NaN()), Impossible, -math.MaxFloat32} {
			for i := range sound {
				values := slices.Clone(sound)
				values[i] = bad
				if x, found := find(values); !found || max(x, -x) < Impossible {
					t.Errorf("%v: for %v at %d, got %v, %t", dtype, bad, i, x, found)
				}
			}
		}
	}
}
