// AVX-512 BF16 in plain AVX-512, as Intel's manual defines it, for testing on a processor without it.
#pragma once

INLINE vec flush_subnormals(vec x) { return v_select(v_abs(x) < 0x1p-126f, (vec)((uvec)x & 0x80000000), x); }

INLINE vec earlier_bf16(ivec pairs) { return flush_subnormals((vec)((uvec)pairs << 16)); }
INLINE vec later_bf16(ivec pairs) { return flush_subnormals((vec)((uvec)pairs & 0xffff0000)); }

INLINE __m256i round_one_vector(vec x) {
  uvec bits = (uvec)flush_subnormals(x), rounded = bits + 0x7fff + (bits >> 16 & 1);
  return _mm512_cvtepi32_epi16((__m512i)((uvec)v_select(x != x, (vec)(bits | 0x400000), (vec)rounded) >> 16));
}

INLINE ivec v_round_bf16(vec first, vec second) {
  return (ivec)_mm512_inserti64x4(_mm512_castsi256_si512(round_one_vector(first)), round_one_vector(second), 1);
}

// Not inlined, which would take minutes to compile.
static __attribute__((noinline, unused)) vec add_product(vec a, vec b, vec sum) { return flush_subnormals(v_fma(a, b, flush_subnormals(sum))); }
static __attribute__((noinline, unused)) vec add_pair(vec sum, ivec a, ivec b) {
  return add_product(earlier_bf16(a), earlier_bf16(b), add_product(later_bf16(a), later_bf16(b), sum));
}

INLINE vec v_dot_bf16(vec sum, ivec a, ivec b) { return add_pair(sum, a, b); }
