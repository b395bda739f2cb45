package ptxsim

import (
	"math"
	"slices"

	"github.com/penstock-llm/penstock/internal/base/floats"
)

func convertRules() []rule {
	return slices.Concat([]rule{
		{`mov.[sub]16`, unaryLoop(move[uint16])},
		{`mov.[subf]32`, unaryLoop(move[uint32])},
		{`mov.[sub]64`, unaryLoop(move[uint64])},
		{`mov.b32`, binary(pack)},
		{`mov.b64`, binary(join)},
		{`mov.b32`, split(32, 2)},
		{`mov.b64`, split(64, 2)},
		{`mov.b64`, split(64, 4)},

		{`cvt.[su]32.[su]64`, unaryLoop(convert[uint32, uint64])},
		{`cvt.[su]64.u32`, unaryLoop(convert[uint64, uint32])},
		{`cvt.[su]64.s32`, unaryLoop(convert[int64, int32])},

		{`cvt.f32.bf16`, unary(fromBF16)},
		{`cvt.f32.f16`, unary(floats.FromF16)},
	},
		narrowingRules(`bf16`, func(a float32) uint16 { return toBF16(float64(a)) }), narrowingRules(`f16`, toF16),
		fromIntegerRules[int8](`s8`), fromIntegerRules[uint8](`u8`),
		fromIntegerRules[int16](`s16`), fromIntegerRules[uint16](`u16`),
		fromIntegerRules[int32](`s32`), fromIntegerRules[uint32](`u32`),
		fromIntegerRules[int64](`s64`), fromIntegerRules[uint64](`u64`),
		roundingRules(`rni`, math.RoundToEven), roundingRules(`rpi`, math.Ceil))
}

func narrowingRules(name string, narrow func(float32) uint16) []rule {
	return []rule{
		{`cvt.rn.` + name + `.f32`, unary(narrow)},
		{`cvt.rn.` + name + `x2.f32`, binary(func(high, low float32) uint32 { return pack(narrow(low), narrow(high)) })},
	}
}

// fromIntegerRules take their source from the low bits of a register that may be wider.
func fromIntegerRules[T integer](name string) []rule {
	from := func(bits int, f func(T) uint64) form {
		return form{[]int{bits, anyBits}, func(w *warp, in *instruction) {
			for lane := range w.active.each {
				w.set(in.operands[0], lane, f(T(w.get(in.operands[1], lane))))
			}
		}}
	}
	extend := func(a T) uint64 { return uint64(a) }
	return []rule{
		{`cvt.[su]16.` + name, from(16, extend)},
		{`cvt.[su]32.` + name, from(32, extend)},
		{`cvt.[su]64.` + name, from(64, extend)},
		{`cvt.rn.f32.` + name, from(32, func(a T) uint64 { return uint64(math.Float32bits(float32(a))) })},
	}
}

func roundingRules(mode string, round func(float64) float64) []rule {
	return []rule{
		{`cvt.` + mode + `.f32.f32`, unary(func(a float32) float32 { return float32(round(float64(a))) })},
		{`cvt.` + mode + `.s32.f32`, toInteger[int32](round, math.MinInt32, math.MaxInt32)},
		{`cvt.` + mode + `.u32.f32`, toInteger[uint32](round, 0, math.MaxUint32)},
		{`cvt.` + mode + `.u64.f32`, toInteger[uint64](round, 0, math.MaxUint64)},
	}
}

// toInteger saturates. A NaN gives zero, or the top bit alone in 64 bits.
func toInteger[T integer](round func(float64) float64, low, high T) form {
	return unary(func(a float32) T {
		switch whole := round(float64(a)); {
		case math.IsNaN(whole):
			top := uint64(1) << 63
			return T(top)
		case whole <= float64(low):
			return low
		case whole >= float64(high):
			return high
		default:
			return T(whole)
		}
	})
}

func move[T integer](d, a *[warpSize]T) { *d = *a }

func convert[D, A integer](d *[warpSize]D, a *[warpSize]A) {
	for i := range d {
		d[i] = D(a[i])
	}
}

func pack(low, high uint16) uint32 { return uint32(high)<<16 | uint32(low) }

// split unpacks a register into equal parts, the lowest first.
func split(bits, parts int) form {
	return form{append(slices.Repeat([]int{bits / parts}, parts), bits), func(w *warp, in *instruction) {
		for i, part := range in.operands[:parts] {
			for lane := range w.active.each {
				w.set(part, lane, w.get(in.operands[parts], lane)>>(i*bits/parts))
			}
		}
	}}
}

func fromBF16(bits uint16) float32 { return math.Float32frombits(uint32(bits) << 16) }

// toBF16 rounds from float64, so that a fused multiply-add is rounded only once.
func toBF16(x float64) uint16 {
	const dropped = 52 - 7
	switch {
	case math.IsNaN(x):
		return canonicalNaN >> 16
	case math.Abs(x) < 0x1p-126:
		x = math.RoundToEven(x*0x1p133) * 0x1p-133
	default:
		bits := math.Float64bits(x)
		x = math.Float64frombits((bits + 1<<(dropped-1) - 1 + bits>>dropped&1) >> dropped << dropped)
	}
	return uint16(math.Float32bits(float32(x)) >> 16)
}

func toF16(x float32) uint16 {
	if isNaN(x) {
		return canonicalNaN >> 16
	}
	return floats.ToF16(x)
}
