package ptxsim

import (
	"fmt"
	"math"
	"math/rand/v2"
	"testing"

	"github.com/penstock-llm/penstock/internal/base/floats"
)

// multiplyAlike runs an mma in which every register of A holds a, every one of B holds b, and every sum starts at c.
func multiplyAlike(t *testing.T, truncating bool, types string, a, b, c uint32) uint32 {
	t.Helper()
	launch := Launch{Grid: [3]int{1, 1, 1}, Block: [3]int{warpSize, 1, 1}, Truncating: truncating}
	o := executeAs(t, launch, fmt.Sprintf(`mov.b32 %%r4, %d; mov.b32 %%r5, %d; mov.b32 %%r6, %d;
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
		if got := int32(multiplyAlike(t, false, c.types, c.a, c.b, uint32(c.start))); got != c.want {
			t.Errorf("%+v: got %d", c, got)
		}
	}
}

func TestFloatSumsRoundOrTruncate(t *testing.T) {
	const bf16, f16, e4m3 = "m16n8k16.row.col.f32.bf16.bf16.f32", "m16n8k16.row.col.f32.f16.f16.f32", "m16n8k32.row.col.f32.e4m3.e4m3.f32"
	const bf16Ones, f16Ones, e4m3Ones, negative = 0x3f803f80, 0x3c003c00, 0x38383838, 0x80808080
	for _, c := range []struct {
		name, types               string
		a, b                      uint32
		start, rounded, truncated float32
	}{
		{"the last bit kept", bf16, bf16Ones, bf16Ones, 0x1p24, 0x1p24 + 16, 0x1p24 + 16},
		{"the first bit dropped", bf16, bf16Ones, bf16Ones, 0x1p25, 0x1p25 + 16, 0x1p25},
		{"the first bit dropped", f16, f16Ones, f16Ones, 0x1p25, 0x1p25 + 16, 0x1p25},
		{"the total", bf16, bf16Ones, bf16Ones, 0x1p24 - 1, 0x1p24 + 16, 0x1p24 + 14},
		{"the last bit kept", e4m3, e4m3Ones, e4m3Ones, 0x1p13, 0x1p13 + 32, 0x1p13 + 32},
		{"the first bit dropped", e4m3, e4m3Ones, e4m3Ones, 0x1p14, 0x1p14 + 32, 0x1p14},
		{"negative products", e4m3, e4m3Ones | negative, e4m3Ones, 0x1p14, 0x1p14 - 32, 0x1p14},
		{"a negative total", e4m3, e4m3Ones | negative, e4m3Ones, 1 - 0x1p14, -0x1p14 - 31, -0x1p14 - 14},
		{"a tiny sum", e4m3, 0, e4m3Ones, 0x1p-125, 0x1p-125, 0x1p-125},
		{"an infinite sum", bf16, bf16Ones, bf16Ones, float32(math.Inf(-1)), float32(math.Inf(-1)), float32(math.Inf(-1))},
	} {
		for truncating, want := range map[bool]float32{false: c.rounded, true: c.truncated} {
			if got := math.Float32frombits(multiplyAlike(t, truncating, c.types, c.a, c.b, math.Float32bits(c.start))); got != want {
				t.Errorf("%s, %s, truncating %t: got %v, want %v", c.types, c.name, truncating, got, want)
			}
		}
	}
	if got := math.Float32frombits(multiplyAlike(t, true, e4m3, math.MaxUint32, 0, 0)); !math.IsNaN(float64(got)) {
		t.Errorf("NaN times zero is %v", got)
	}
}

func TestTruncationGrowsWithDepth(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	draw := func(count int) []float32 {
		values := make([]float32, count)
		for i := range values {
			values[i] = float32(100 * random.NormFloat64())
		}
		return values
	}
	for _, c := range []struct {
		precision Precision
		round     func(float32) float32
		depth     int
		want      float64
	}{
		{FP8Precision, roundToE4M3, 500, 3e-4}, {FP8Precision, roundToE4M3, 14336, 3e-3}, {halfPrecision, roundToBF16, 14336, 1e-5},
	} {
		var errors, sums float64
		for range 100 {
			x, y, exact := draw(c.depth), draw(c.depth), 0.0
			for i := range x {
				x[i], y[i] = c.round(x[i]), c.round(y[i])
				exact += float64(x[i] * y[i])
			}
			difference := float64(c.precision.Dot(0, x, y)) - exact
			errors, sums = errors+difference*difference, sums+exact*exact
		}
		got := math.Sqrt(errors / sums)
		t.Logf("%d bits over %d inputs are wrong by %.2g", c.precision, c.depth, got)
		if !(c.want/1.5 < got && got < 1.5*c.want) {
			t.Errorf("want about %g", c.want)
		}
	}
}

func roundToE4M3(x float32) float32 { return floats.FromF8(floats.ToF8(x)) }

func roundToBF16(x float32) float32 { return fromBF16(uint16(math.Float32bits(x) >> 16)) }
