package ptxsim

import "math"

const (
	signBit = 1 << 31
	// canonicalNaN is the NaN that a GPU's arithmetic gives.
	canonicalNaN = 0x7fffffff
)

func floatRules() []rule {
	rules := []rule{
		{`add(.rn)?.f32`, binaryLoop(add[float32])},
		{`add.rz.f32`, binary(addTowardZero)},
		{`sub(.rn)?.f32`, binaryLoop(subtract[float32])},
		{`mul(.rn)?.f32`, binaryLoop(multiply[float32, float32])},
		{`fma.rn.f32`, ternaryLoop(fusedMultiplyAdd)},
		{`div.(rn|full).f32`, binary(func(a, b float32) float32 { return a / b })},
		{`div.approx.f32`, binary(divideQuickly)},
		{`neg.f32`, unary(func(a uint32) uint32 { return a ^ signBit })},
		{`abs.f32`, unary(func(a uint32) uint32 { return a &^ signBit })},
		{`copysign.f32`, binary(func(sign, magnitude uint32) uint32 { return sign&signBit | magnitude&^signBit })},
		{`min.f32`, binary(ignoringNaN(func(a, b float32) float32 { return min(a, b) }))},
		{`max.f32`, binary(ignoringNaN(func(a, b float32) float32 { return max(a, b) }))},
		{`fma.rn.bf16x2`, ternaryLoop(fusedMultiplyAddBF16)},
	}
	for opcodes, f := range map[string]func(float64) float64{
		`rsqrt.approx`: func(x float64) float64 { return 1 / math.Sqrt(x) },
		`ex2.approx`:   math.Exp2,
		`sin.approx`:   math.Sin,
		`cos.approx`:   math.Cos,
	} {
		rules = append(rules,
			rule{opcodes + `.f32`, unary(func(a float32) float32 { return canonical(float32(f(float64(a)))) })},
			rule{opcodes + `.ftz.f32`, unary(func(a float32) float32 { return canonical(flush(float32(f(float64(flush(a)))))) })})
	}
	return rules
}

func isNaN[T number](x T) bool { return x != x } //nolint:staticcheck // only a NaN differs from itself

func canonical(x float32) float32 {
	if isNaN(x) {
		return math.Float32frombits(canonicalNaN)
	}
	return x
}

// flush turns a subnormal number into a zero of the same sign.
func flush(x float32) float32 {
	if bits := math.Float32bits(x); bits&0x7f800000 == 0 {
		return math.Float32frombits(bits & signBit)
	}
	return x
}

func addTowardZero(a, b float32) float32 {
	sum := sumToOdd(float64(a), float64(b))
	if nearest := float32(sum); math.Abs(float64(nearest)) > math.Abs(sum) {
		return math.Nextafter32(nearest, 0)
	}
	return float32(sum)
}

// divideQuickly multiplies by a reciprocal, which is zero for a divisor above 2^126.
func divideQuickly(a, b float32) float32 {
	if math.Abs(float64(b)) > 0x1p126 {
		return a * flush(1/b)
	}
	return a / b
}

func ignoringNaN(f func(a, b float32) float32) func(a, b float32) float32 {
	return func(a, b float32) float32 {
		switch {
		case isNaN(a):
			return canonical(b)
		case isNaN(b):
			return a
		}
		return f(a, b)
	}
}

func fusedMultiplyAdd(d, a, b, c *[warpSize]float32) {
	for i := range d {
		product, addend := float64(a[i])*float64(b[i]), float64(c[i])
		sum := product + addend
		if math.Float64bits(sum)<<36 == 0 { // only then can it lie halfway between two results
			sum = sumToOdd(product, addend)
		}
		d[i] = float32(sum)
	}
}

func fusedMultiplyAddBF16(d, a, b, c *[warpSize]uint32) {
	for i := range d {
		var both uint32
		for shift := 0; shift < 32; shift += 16 {
			x, y, z := fromBF16(uint16(a[i]>>shift)), fromBF16(uint16(b[i]>>shift)), fromBF16(uint16(c[i]>>shift))
			product := float64(x) * float64(y)
			// A sum that rounds to a BF16 in float32 is far from halfway, as when integer weights are unpacked.
			sum := float32(product + float64(z))
			half := uint16(math.Float32bits(sum) >> 16)
			if fromBF16(half) != sum {
				half = toBF16(sumToOdd(product, float64(z)))
			}
			both |= uint32(half) << shift
		}
		d[i] = both
	}
}

// sumToOdd adds, and makes the last bit odd if the sum is inexact. Rounding that to a narrower type gives the same
// as rounding the exact sum once.
func sumToOdd(a, b float64) float64 {
	sum := a + b
	fromB := sum - a
	lost := (a - (sum - fromB)) + (b - fromB)
	if math.Abs(lost) > 0 && math.Float64bits(sum)&1 == 0 {
		return math.Nextafter(sum, math.Copysign(math.Inf(1), lost))
	}
	return sum
}
