// Package floats converts between float32 and the types that checkpoints store.
package floats

import (
	"encoding/binary"
	"math"

	"github.com/x448/float16"

	"github.com/penstock-llm/penstock/kernels"
)

// Decode fills dst from the little-endian floats in src.
func Decode(dst []float32, src []byte, dtype kernels.DType) {
	for i := range dst {
		switch dtype {
		case kernels.F32:
			dst[i] = math.Float32frombits(binary.LittleEndian.Uint32(src[4*i:]))
		case kernels.F16:
			dst[i] = FromF16(binary.LittleEndian.Uint16(src[2*i:]))
		case kernels.BF16:
			dst[i] = math.Float32frombits(uint32(binary.LittleEndian.Uint16(src[2*i:])) << 16)
		}
	}
}

// Encode writes src to dst, rounding to the nearest number and ties to even.
func Encode(dst []byte, src []float32, dtype kernels.DType) {
	for i, x := range src {
		switch dtype {
		case kernels.F32:
			binary.LittleEndian.PutUint32(dst[4*i:], math.Float32bits(x))
		case kernels.F16:
			binary.LittleEndian.PutUint16(dst[2*i:], ToF16(x))
		case kernels.BF16:
			binary.LittleEndian.PutUint16(dst[2*i:], toBF16(x))
		}
	}
}

// MaxF16 is the largest finite half-precision number.
const MaxF16 = 65504

// FromF16 widens a half-precision number. Loading does that to every weight, and package float16 takes a third longer.
func FromF16(half uint16) float32 {
	sign, magnitude := uint32(half&0x8000)<<16, uint32(half&0x7fff)<<13
	if half&0x7c00 == 0x7c00 {
		return math.Float32frombits(sign | 0x7f800000 | magnitude)
	}
	// Multiplying moves the exponent's bias, and normalises a subnormal on the way.
	return math.Float32frombits(sign|magnitude) * 0x1p112
}

// ToF16 rounds to half precision.
func ToF16(x float32) uint16 { return float16.Fromfloat32(x).Bits() }

func toBF16(x float32) uint16 {
	bits := math.Float32bits(x)
	if math.IsNaN(float64(x)) {
		return uint16(bits>>16) | 0x40
	}
	return uint16((bits + 0x7fff + bits>>16&1) >> 16)
}

// Impossible is a magnitude that a weight or a scale has only in a damaged file. Smaller ones don't overflow when they
// are rounded to BF16, quantized, or multiplied by a code.
const Impossible = 0x1p100

// FindImpossible looks through stored floats for one that is NaN, infinite or [Impossible].
func FindImpossible(data []byte, dtype kernels.DType) (x float32, found bool) {
	// The first loop tests 64 bits at a time: adding gain to a magnitude that is too large carries into its sign bit.
	signs, least := uint64(0x8000800080008000), uint64(math.Float32bits(Impossible)>>16)*0x0001000100010001
	switch dtype {
	case kernels.F16:
		least = 0x7c007c007c007c00
	case kernels.F32:
		signs, least = signs&0xffff0000ffff0000, least&0xffff0000ffff0000
	}
	magnitudes, gain := ^signs, signs-least
	for ; len(data) >= 32; data = data[32:] {
		word := func(i int) uint64 { return binary.LittleEndian.Uint64(data[8*i:8*i+8])&magnitudes + gain }
		if (word(0)|word(1)|word(2)|word(3))&signs != 0 {
			break
		}
	}
	for one := [1]float32{}; len(data) > 0; data = data[dtype.Size():] {
		if Decode(one[:], data, dtype); !(math.Abs(float64(one[0])) < Impossible) {
			return one[0], true
		}
	}
	return 0, false
}
