//go:build cuda

package cuda

import (
	"cmp"
	"math"
	"slices"
	"testing"

	"github.com/penstock-llm/penstock/internal/base/floats"
	"github.com/penstock-llm/penstock/internal/testing/testutil"
	"github.com/penstock-llm/penstock/kernels"
)

func TestRandomRowsAreNearlyNormal(t *testing.T) {
	const rows, width, stride = 8, 2101, 2112
	b := openUntested(t)
	fill := func(seed int) []float32 {
		values := make([]float32, rows*stride)
		testutil.Must(0, b.within(func() error {
			memory, pinned := testutil.Must(b.allocate(2*len(values))), testutil.Must(b.allocatePinned(2*len(values)))
			l := b.kernels.fillRandom.over(rows, 1).with(memory, width, stride, integer(seed))
			testutil.Must(0, cmp.Or(b.issue(&l), b.copyOut(pinned, memory), b.stream.Synchronize()))
			floats.Decode(values, pinned, kernels.BF16)
			return nil
		}))
		return values
	}
	values, reseeded := fill(0), fill(1)
	if !slices.Equal(values, fill(0)) {
		t.Error("the same seed gave other numbers")
	}
	means := map[string]float64{}
	for i, x := range values {
		if i%stride >= width {
			if x != 0 {
				t.Fatalf("the padding has %v", x)
			}
			continue
		}
		for name, term := range map[string]float32{
			"x": x, "x squared, less 1": x*x - 1, "x times the next column": x * values[i+1],
			"x times the next row": x * values[(i+stride)%len(values)], "x times the next seed's": x * reseeded[i],
		} {
			means[name] += float64(term) / (rows * width)
		}
	}
	for name, mean := range means {
		if !(math.Abs(mean) < 0.04) { // about four standard errors
			t.Errorf("the mean of %s is %v", name, mean)
		}
	}
}
