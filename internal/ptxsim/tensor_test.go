package ptxsim

import (
	"fmt"
	"math"
	"testing"
)

// multiplyAlike runs an mma in which every register of A holds a, every one of B holds b, and every sum starts at c.
func multiplyAlike(t *testing.T, types string, a, b, c uint32) uint32 {
	t.Helper()
	o := execute(t, 1, warpSize, fmt.Sprintf(`mov.b32 %%r4, %d; mov.b32 %%r5, %d; mov.b32 %%r6, %d;
		mma.sync.aligned.%s {%%r0,%%r1,%%r2,%%r3}, {%%r4,%%r4,%%r4,%%r4}, {%%r5,%%r5}, {%%r6,%%r6,%%r6,%%r6};
		st.global.v4.b32 [%%line], {%%r0,%%r1,%%r2,%%r3}; ret;`, a, b, c, types))
	wantFault(t, o.err, "")
	if o.counters.TensorInstructions != 1 {
		t.Errorf("%d tensor instructions were counted", o.counters.TensorInstructions)
	}
	for i, word := range o.words[:4*warpSize] {
		if word != o.words[0] {
			t.Fatalf("sum %d is %#x, but the first is %#x", i, word, o.words[0])
		}
	}
	return o.words[0]
}

func TestIntegerSumsWrapOrSaturate(t *testing.T) {
	const wrapping, saturating = "m16n8k32.row.col.s32.s8.s8.s32", "m16n8k32.row.col.satfinite.s32.s8.s8.s32"
	const least, most = 0x80808080, 0x7f7f7f7f
	for _, c := range []struct {
		types       string
		a, b        uint32
		start, want int32
	}{
		{wrapping, least, most, 5, 5 - 32*128*127},
		{wrapping, least, least, math.MaxInt32, math.MinInt32 + 32*128*128 - 1},
		{saturating, least, least, math.MaxInt32 - 1, math.MaxInt32},
		{saturating, least, most, math.MinInt32 + 1, math.MinInt32},
	} {
		if got := int32(multiplyAlike(t, c.types, c.a, c.b, uint32(c.start))); got != c.want {
			t.Errorf("%+v: got %d", c, got)
		}
	}
}
