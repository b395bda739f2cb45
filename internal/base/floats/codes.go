package floats

import (
	"encoding/binary"
	"math"

	"github.com/penstock-llm/penstock/kernels"
)

// MaxF8 is the largest E4M3 number. That type has no infinity.
const MaxF8 = 448

const nanF8 = 0x7f

// FromF8 widens an E4M3 number.
func FromF8(code uint8) float32 {
	if code&nanF8 == nanF8 {
		return float32(math.NaN())
	}
	// Multiplying moves the exponent's bias, and normalises a subnormal on the way.
	return math.Float32frombits(uint32(code&0x80)<<24|uint32(code&0x7f)<<20) * 0x1p120
}

// ToF8 rounds to the nearest E4M3 number, ties to even, and saturates.
func ToF8(x float32) uint8 {
	const largest, leastNormal, infinity = 0x43e00000, 0x3c800000, 0x7f800000
	sign, bits := uint8(math.Float32bits(x)>>24)&0x80, math.Float32bits(x)&0x7fffffff
	switch {
	case bits > infinity:
		return nanF8
	case bits < leastNormal: // adding 2^14 rounds to a multiple of the subnormals' step, and leaves the code in the low bits
		return sign | uint8(math.Float32bits(math.Float32frombits(bits)+0x1p14))
	}
	bits = min(bits, largest) - 120<<23
	return sign | uint8((bits+0x7ffff+bits>>20&1)>>20)
}

// FromF4 widens an E2M1 number.
func FromF4(code uint8) float32 {
	return [...]float32{0, 0.5, 1, 1.5, 2, 3, 4, 6}[code&7] * float32(1-int(code>>2&2))
}

// DecodeRows fills dst with whole rows of a tensor of any type, from what its Read gave.
func DecodeRows(dst []float32, src []byte, t kernels.Tensor) {
	if t.DType.Format() == kernels.AsStored {
		Decode(dst, src, t.DType)
		return
	}
	for ; len(dst) > 0; dst, src = dst[t.Cols:], src[t.RowBytes():] {
		leading := func(i int) float32 { return math.Float32frombits(binary.LittleEndian.Uint32(src[4*i:])) }
		codes := src[t.ScaleBytes():]
		for i := range t.Cols {
			switch t.DType {
			case kernels.I8:
				dst[i] = leading(0) * float32(int8(codes[i]))
			case kernels.F8:
				dst[i] = leading(0) * FromF8(codes[i])
			case kernels.MX4:
				dst[i] = float32(math.Ldexp(float64(FromF4(codes[i/2]>>(i%2*4)&15)), int(src[i/kernels.MXBlock])-127))
			default:
				group := 2 * (i / t.Group)
				dst[i] = leading(group) * (float32(codes[i/2]>>(i%2*4)&15) - leading(group+1))
			}
		}
	}
}
