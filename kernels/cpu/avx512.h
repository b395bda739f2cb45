// The vector layer for AVX-512 with VNNI. The includer ends the target that it begins.
#pragma once

#include <immintrin.h>
#include <math.h>
#include <string.h>

#include "target.h"

BEGIN_TARGET("avx512f,avx512bw,avx512dq,avx512vl,avx512vnni,fma")

#define LANES 16
// 28 accumulators, 2 weights and a broadcast input fill 31 of the 32 registers.
#define TILE_ROWS 14
// Two panels at once need fewer loads for each product, and loads are what limits 8-bit products.
#define WIDE_ROWS 6
#define EACH_WIDE_HEIGHT(X) X(1) X(2) X(3) X(4) X(5) X(6)
#define EACH_TILE_HEIGHT(X) EACH_WIDE_HEIGHT(X) X(7) X(8) X(9) X(10) X(11) X(12) X(13) X(14)
#define I8_FLIP 0x80808080u

#include "vector.h"

INLINE __mmask16 first_lanes(int n) { return n >= LANES ? 0xffff : n <= 0 ? 0 : (1u << n) - 1; }

INLINE vec v_load_first(const float *p, int n, float fill) {
  return _mm512_mask_loadu_ps(v_splat(fill), first_lanes(n), p);
}
INLINE void v_store_first(float *p, int n, vec x) { _mm512_mask_storeu_ps(p, first_lanes(n), x); }

INLINE vec v_load_f16(const void *p) { return _mm512_cvtph_ps(_mm256_loadu_si256(p)); }
INLINE void v_store_f16(void *p, vec x) {
  _mm256_storeu_si256(p, _mm512_cvtps_ph(x, _MM_FROUND_TO_NEAREST_INT | _MM_FROUND_NO_EXC));
}

INLINE void v_load_f8(const void *p, vec *first, vec *second) {
  // The shift leaves the sign in the exponent's top bit too. That bit must be set for NaN alone, which
  // is the one positive code that carries into it. The table 0x58 is c ? b & ~a : a.
  __m512i shifted = _mm512_slli_epi16(_mm512_cvtepi8_epi16(_mm256_loadu_si256(p)), 7);
  __m512i next = _mm512_add_epi16(shifted, _mm512_set1_epi16(1 << 7));
  __m512i halves = _mm512_ternarylogic_epi32(shifted, next, _mm512_set1_epi16(0x4000), 0x58);
  *first = _mm512_cvtph_ps(_mm512_castsi512_si256(halves));
  *second = _mm512_cvtph_ps(_mm512_extracti64x4_epi64(halves, 1));
}

INLINE ivec v_load_bytes(const void *p) { return (ivec)_mm512_cvtepu8_epi32(_mm_loadu_si128(p)); }
INLINE ivec v_decode_mx(ivec codes) {
  __v64qi table = {MX_TABLE, MX_TABLE, MX_TABLE, MX_TABLE};
  return (ivec)_mm512_shuffle_epi8((__m512i)table, (__m512i)codes);
}
INLINE ivec v_round(vec x) { return (ivec)_mm512_cvtps_epi32(x); }
INLINE void v_store_bytes(void *p, ivec x) { _mm_storeu_si128(p, _mm512_cvtepi32_epi8((__m512i)x)); }

INLINE void v_zip(vec a, vec b, vec *first, vec *second) {
  ivec order = {0, 16, 1, 17, 2, 18, 3, 19, 4, 20, 5, 21, 6, 22, 7, 23};
  *first = _mm512_permutex2var_ps(a, (__m512i)order, b), *second = _mm512_permutex2var_ps(a, (__m512i)(order + LANES / 2), b);
}

INLINE vec v_fma(vec a, vec b, vec c) { return _mm512_fmadd_ps(a, b, c); }
INLINE vec v_max(vec a, vec b) { return _mm512_max_ps(a, b); }
INLINE vec v_min(vec a, vec b) { return _mm512_min_ps(a, b); }
INLINE float v_sum(vec x) { return _mm512_reduce_add_ps(x); }
INLINE float v_largest(vec x) { return _mm512_reduce_max_ps(x); }
INLINE unsigned v_at_least(vec a, vec b) { return _mm512_cmp_ps_mask(a, b, _CMP_GE_OQ); }

INLINE vec v_exp2(vec x) {
  vec fraction = _mm512_reduce_ps(x, _MM_FROUND_TO_NEG_INF | _MM_FROUND_NO_EXC);
  __mmask16 large_enough = _mm512_cmp_ps_mask(x, v_splat(EXP2_FLOOR), _CMP_NLT_UQ);
  return _mm512_maskz_scalef_ps(large_enough, v_exp2_fraction(fraction), x);
}

// In assembly because GCC copies the accumulator around the intrinsic, and runs out of registers.
INLINE ivec v_dot_bytes(ivec sum, ivec weights, ivec inputs) {
  __asm__("vpdpbusd %2, %1, %0" : "+v"(sum) : "v"(weights), "v"(inputs));
  return sum;
}

#define HAS_WORDS 1

INLINE ivec v_dot_words(ivec sum, ivec a, ivec b) {
  __asm__("vpdpwssd %2, %1, %0" : "+v"(sum) : "v"(a), "v"(b));
  return sum;
}

INLINE ivec v_pack_words(ivec first, ivec second) {
  return (ivec)_mm512_permutexvar_epi64(_mm512_setr_epi64(0, 2, 4, 6, 1, 3, 5, 7), _mm512_packs_epi32((__m512i)first, (__m512i)second));
}

#include "integers.h"
