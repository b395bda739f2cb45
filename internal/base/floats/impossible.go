package floats

import (
	"encoding/binary"
	"math"

	"github.com/penstock-llm/penstock/kernels"
)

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
