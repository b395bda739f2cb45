package ptxsim

import (
	"math"
	"strings"
	"testing"
)

// The expected values are worked out from the PTX manual.

func TestIntegerEdgeCases(t *testing.T) {
	checkResults(t, map[string]uint64{
		"add.s16 %h0, 0x7fff, 1":                       0x8000,
		"sub.s64 %d0, 0, 1":                            math.MaxUint64,
		"mul.wide.s32 %d0, -2, 0x7fffffff":             0xffffffff00000002,
		"mul.wide.u32 %d0, -2, 2":                      0x1fffffffc,
		"mul.wide.u16 %r0, 0xffff, 0xffff":             0xfffe0001,
		"mad.wide.s32 %d0, -1, 1, 0x100000000":         0xffffffff,
		"div.s32 %r0, -7, 2":                           0xfffffffd,
		"rem.s32 %r0, -7, 2":                           0xffffffff,
		"div.u32 %r0, -7, 2":                           0x7ffffffc,
		"div.s32 %r0, 0x80000000, -1":                  0x80000000,
		"div.u32 %r0, 1, 0":                            0xffffffff,
		"min.s32 %r0, -1, 1":                           0xffffffff,
		"min.u32 %r0, -1, 1":                           1,
		"neg.s16 %h0, 1":                               0xffff,
		"shl.b32 %r0, 1, 32":                           0,
		"shr.s32 %r0, -8, 99":                          0xffffffff,
		"shr.u64 %d0, -1, 63":                          1,
		"bfi.b32 %r0, 0xfff, 0x10000001, 4, 8":         0x10000ff1,
		"bfi.b64 %d0, 0x123456789, 1, 32, 64":          0x2345678900000001,
		"prmt.b32 %r0, 0x33221100, 0x77665544, 0x1740": 0x11774400,
		"prmt.b32 %r0, 0x7f80, 0, 0x9810":              0x00ff7f80,
		"lop3.b32 %r0, 0xf0, 0xcc, 0xaa, 0x1a":         0x1a,
		"setp.lt.s32 %p0, -1, 0":                       1,
		"setp.lt.u32 %p0, -1, 0":                       0,
		"setp.ge.s64 %p0, 0x100000000, 1":              1,
		"cvt.s64.s32 %d0, -1":                          math.MaxUint64,
		"cvt.u64.u32 %d0, -1":                          0xffffffff,
		"mov.u32 %r1, 0x180; cvt.s32.s8 %r0, %r1":      0xffffff80,
		"mov.b32 %r0, {1, 2}":                          0x20001,
		"mov.b64 {%r1, %r0}, 0x500000003":              5,
		"ld.global.s8 %h0, [%buffer+1020]":             0xffff,
		"ld.global.u8 %d0, [%buffer+1020]":             0xff,
	})
}

func TestFloatEdgeCases(t *testing.T) {
	checkResults(t, map[string]uint64{
		// (1 + 2^-12)² lies halfway between two floats, so the least addend decides.
		"fma.rn.f32 %r0, 0f3F800800, 0f3F800800, ZERO": 0x3f801000,
		"fma.rn.f32 %r0, 0f3F800800, 0f3F800800, TINY": 0x3f801001,
		// So does (1 + 2^-4)² in BF16.
		"fma.rn.bf16x2 %r0, 0x3f883f88, 0x3f883f88, 0x00000001": 0x3f903f91,
		"fma.rn.bf16x2 %r0, 0x7f7f0003, 0x40003f00, 0":          0x7f800002,

		"add.rz.f32 %r0, ONE, 0f80000001":        0x3f7fffff,
		"add.rz.f32 %r0, 0f7F7FFFFF, 0f7F7FFFFF": 0x7f7fffff,
		"div.rn.f32 %r0, ONE, 0f40400000":        0x3eaaaaab,
		"div.approx.f32 %r0, ONE, 0f7F000000":    0,
		"min.f32 %r0, NAN, ONE":                  0x3f800000,
		"max.f32 %r0, ONE, NAN":                  0x3f800000,
		"min.f32 %r0, ZERO, 0f80000000":          0x80000000,
		"copysign.f32 %r0, 0f80000000, ONE":      0xbf800000,
		"ex2.approx.f32 %r0, 0fC3000000":         0x00200000,
		"ex2.approx.ftz.f32 %r0, 0fC3000000":     0,
		"ex2.approx.f32 %r0, 0fFF800000":         0,
		"rsqrt.approx.f32 %r0, 0f40800000":       0x3f000000,
		"sin.approx.f32 %r0, 0f3FC90FDB":         0x3f800000,
		"cos.approx.f32 %r0, 0f40490FDB":         0xbf800000,
		"cvt.rn.bf16.f32 %h0, 0f3F808000":        0x3f80,
		"cvt.rn.bf16x2.f32 %r0, 0f3F818000, NAN": 0x3f827fff,
		"cvt.rn.f16x2.f32 %r0, 0f477FF000, ONE":  0x7c003c00,
		"cvt.f32.f16 %r0, 1":                     0x33800000,
		"cvt.f32.bf16 %r0, 0xbf80":               0xbf800000,
		"cvt.rni.s32.f32 %r0, 0fC0200000":        0xfffffffe,
		"cvt.rni.s32.f32 %r0, INF":               0x7fffffff,
		"cvt.rni.s32.f32 %r0, NAN":               0,
		"cvt.rni.u32.f32 %r0, 0fC0200000":        0,
		"cvt.rpi.u64.f32 %d0, TINY":              1,
		"cvt.rpi.u64.f32 %d0, 0f5F800000":        math.MaxUint64,
		"cvt.rn.f32.s32 %r0, 16777217":           0x4b800000,
		"cvt.rn.f32.u64 %r0, 0x8000008000000001": 0x5f000001,
		"setp.eq.f32 %p0, ZERO, 0f80000000":      1,
		"setp.ne.f32 %p0, NAN, ONE":              0,
		"setp.neu.f32 %p0, NAN, ONE":             1,
		"setp.ge.f32 %p0, NAN, ONE":              0,
		"setp.geu.f32 %p0, NAN, ONE":             1,
		"setp.geu.f32 %p0, ZERO, ONE":            0,
		"setp.ltu.f32 %p0, ONE, ONE":             0,
		"setp.nan.f32 %p0, ONE, NAN":             1,
		"setp.nan.f32 %p0, ONE, INF":             0,
	})
}

// checkResults runs each case in a whole warp and in part of one. Its result is the register numbered zero.
func checkResults(t *testing.T, cases map[string]uint64) {
	named := strings.NewReplacer("ZERO", "0f00000000", "TINY", "0f00000001", "ONE", "0f3F800000", "INF", "0f7F800000", "NAN", "0fFFC00000")
	for code, want := range cases {
		body := named.Replace(code) + ";"
		for register, widen := range map[string]string{"%p0": "selp.u64 %d0, 1, 0, %p0;", "%h0": "cvt.u64.u16 %d0, %h0;", "%r0": "cvt.u64.u32 %d0, %r0;"} {
			if strings.Contains(code, register) {
				body += widen
			}
		}
		for _, threads := range []int{warpSize, 3} {
			o := execute(t, 1, threads, body+"st.global.u64 [%line], %d0;")
			if got := join(o.words[8], o.words[9]); o.err != nil || got != want {
				t.Errorf("%s: got %#x and %v, want %#x", code, got, o.err, want)
			}
		}
	}
}
