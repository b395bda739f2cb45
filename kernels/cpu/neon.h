// The vector layer for 64-bit Arm, all but the product of bytes.
#pragma once

#include <arm_neon.h>
#include <math.h>
#include <string.h>

#define LANES 4
// 16 accumulators leave room in the 32 registers to load ahead.
#define TILE_ROWS 8
#define WIDE_ROWS 4
#define EACH_WIDE_HEIGHT(X) X(1) X(2) X(3) X(4)
#define EACH_TILE_HEIGHT(X) EACH_WIDE_HEIGHT(X) X(5) X(6) X(7) X(8)
#define I8_FLIP 0u

#include "vector.h"

INLINE vec v_load_first(const float *p, int n, float fill) { return v_load_by_lanes(p, n, fill); }
INLINE void v_store_first(float *p, int n, vec x) { v_store_by_lanes(p, n, x); }

INLINE vec v_load_f16(const void *p) { return vcvt_f32_f16(vreinterpret_f16_u8(vld1_u8(p))); }
INLINE void v_store_f16(void *p, vec x) { vst1_u8(p, vreinterpret_u8_f16(vcvt_f16_f32(x))); }

INLINE void v_load_f8(const void *p, vec *first, vec *second) {
  // The shift leaves the sign in the exponent's top bit too, which must be set for NaN alone.
  int16x8_t codes = vmovl_s8(vld1_s8(p));
  uint16x8_t numbers = vbicq_u16(vreinterpretq_u16_s16(vshlq_n_s16(codes, 7)), vdupq_n_u16(0x4000));
  float16x8_t halves = vreinterpretq_f16_u16(vorrq_u16(numbers, vceqq_s16(codes, vdupq_n_s16(F8_NAN))));
  *first = vcvt_f32_f16(vget_low_f16(halves));
  *second = vcvt_high_f32_f16(halves);
}

INLINE ivec v_load_bytes(const void *p) { return (ivec)vmovl_u16(vget_low_u16(vmovl_u8(vget_low_u8((uint8x16_t)v_splat_four(p))))); }
INLINE ivec v_decode_mx(ivec codes) { return (ivec)vqtbl1q_s8((int8x16_t){MX_TABLE}, (uint8x16_t)codes); }
INLINE ivec v_round(vec x) { return vcvtnq_s32_f32(x); }

INLINE void v_store_bytes(void *p, ivec x) {
  int16x4_t words = vmovn_s32(x);
  int32_t four = vget_lane_s32(vreinterpret_s32_s8(vmovn_s16(vcombine_s16(words, words))), 0);
  memcpy(p, &four, sizeof four);
}

INLINE void v_zip(vec a, vec b, vec *first, vec *second) { *first = vzip1q_f32(a, b), *second = vzip2q_f32(a, b); }

INLINE vec v_fma(vec a, vec b, vec c) { return vfmaq_f32(c, a, b); }
// Arm's own maximum and minimum give NaN if either is.
INLINE vec v_max(vec a, vec b) { return v_select(a > b, a, b); }
INLINE vec v_min(vec a, vec b) { return v_select(a < b, a, b); }
INLINE float v_sum(vec x) { return vaddvq_f32(x); }
INLINE float v_largest(vec x) { return vmaxvq_f32(x); }
INLINE unsigned v_at_least(vec a, vec b) { return vaddvq_s32((a >= b) & (ivec){1, 2, 4, 8}); }
INLINE vec v_exp2(vec x) { return v_exp2_by_bits(x, vrndmq_f32(vminq_f32(v_splat(127), x))); }
