// The vector layer for AVX2 with FMA and F16C, all but the products of integers. The includer ends the target that it begins.
#pragma once

#include <immintrin.h>
#include <math.h>
#include <string.h>

#include "target.h"

BEGIN_TARGET("avx2,fma,f16c")

#define LANES 8
// 12 accumulators, 2 weights, a broadcast input and a product fill the 16 registers.
#define TILE_ROWS 6
#define WIDE_ROWS 0
#define EACH_WIDE_HEIGHT(X)
#define EACH_TILE_HEIGHT(X) X(1) X(2) X(3) X(4) X(5) X(6)

#include "vector.h"

INLINE __m256i first_lanes(int n) { return (__m256i)(v_lane_numbers() < n); }

// Masked moves are slow, stores above all, so whole vectors avoid them.
INLINE vec v_load_first(const float *p, int n, float fill) {
  if (__builtin_expect(n >= LANES, 1)) return v_load(p);
  return _mm256_blendv_ps(v_splat(fill), _mm256_maskload_ps(p, first_lanes(n)), (vec)first_lanes(n));
}

INLINE void v_store_first(float *p, int n, vec x) {
  if (__builtin_expect(n >= LANES, 1)) {
    v_store(p, x);
  } else if (n > 0) {
    _mm256_maskstore_ps(p, first_lanes(n), x);
  }
}

INLINE vec v_load_f16(const void *p) { return _mm256_cvtph_ps(_mm_loadu_si128(p)); }
INLINE void v_store_f16(void *p, vec x) { _mm_storeu_si128(p, _mm256_cvtps_ph(x, _MM_FROUND_TO_NEAREST_INT)); }

INLINE void v_load_f8(const void *p, vec *first, vec *second) {
  // The shift leaves the sign in the exponent's top bit too, which must be set for NaN alone.
  __m256i codes = _mm256_cvtepi8_epi16(_mm_loadu_si128(p));
  __m256i numbers = _mm256_slli_epi16(codes, 7) & _mm256_set1_epi16(~0x4000);
  __m256i halves = numbers | _mm256_cmpeq_epi16(codes, _mm256_set1_epi16(F8_NAN));
  *first = _mm256_cvtph_ps(_mm256_castsi256_si128(halves));
  *second = _mm256_cvtph_ps(_mm256_extracti128_si256(halves, 1));
}

INLINE ivec v_load_bytes(const void *p) { return (ivec)_mm256_cvtepu8_epi32(_mm_loadl_epi64(p)); }
INLINE ivec v_decode_mx(ivec codes) { return (ivec)_mm256_shuffle_epi8((__m256i)(__v32qi){MX_TABLE, MX_TABLE}, (__m256i)codes); }
INLINE ivec v_round(vec x) { return (ivec)_mm256_cvtps_epi32(x); }

INLINE void v_store_bytes(void *p, ivec x) {
  __m256i fours = _mm256_shuffle_epi8((__m256i)x, _mm256_set1_epi32(0x0c080400));
  _mm_storel_epi64(p, _mm_unpacklo_epi32(_mm256_castsi256_si128(fours), _mm256_extracti128_si256(fours, 1)));
}

INLINE ivec v_pack_words(ivec first, ivec second) {
  return (ivec)_mm256_permute4x64_epi64(_mm256_packs_epi32((__m256i)first, (__m256i)second), 0xd8);
}

INLINE void v_zip(vec a, vec b, vec *first, vec *second) {
  vec low = _mm256_unpacklo_ps(a, b), high = _mm256_unpackhi_ps(a, b);
  *first = _mm256_permute2f128_ps(low, high, 0x20), *second = _mm256_permute2f128_ps(low, high, 0x31);
}

INLINE vec v_fma(vec a, vec b, vec c) { return _mm256_fmadd_ps(a, b, c); }
INLINE vec v_max(vec a, vec b) { return _mm256_max_ps(a, b); }
INLINE vec v_min(vec a, vec b) { return _mm256_min_ps(a, b); }

INLINE float v_sum(vec x) {
  __m128 four = _mm256_castps256_ps128(x) + _mm256_extractf128_ps(x, 1), two = four + _mm_movehl_ps(four, four);
  return two[0] + two[1];
}

INLINE float v_largest(vec x) {
  __m128 four = _mm_max_ps(_mm256_castps256_ps128(x), _mm256_extractf128_ps(x, 1)), two = _mm_max_ps(four, _mm_movehl_ps(four, four));
  return larger(two[0], two[1]);
}

INLINE unsigned v_at_least(vec a, vec b) { return _mm256_movemask_ps(_mm256_cmp_ps(a, b, _CMP_GE_OQ)); }

INLINE vec v_exp2(vec x) { return v_exp2_by_bits(x, _mm256_floor_ps(v_min(v_splat(127), x))); }
