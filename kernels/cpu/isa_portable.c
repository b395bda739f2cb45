// The kernels for any processor, in the compiler's own 128-bit vectors.
#include <math.h>
#include <string.h>

#include "jobs.h"

#define ISA_NAME "portable"
#define LANES 4
#define TILE_ROWS 4
#define WIDE_ROWS 2
#define EACH_WIDE_HEIGHT(X) X(1) X(2)
#define EACH_TILE_HEIGHT(X) EACH_WIDE_HEIGHT(X) X(3) X(4)
#define I8_FLIP 0x80808080u

#include "vector.h"

INLINE vec v_load_first(const float *p, int n, float fill) { return v_load_by_lanes(p, n, fill); }
INLINE void v_store_first(float *p, int n, vec x) { v_store_by_lanes(p, n, x); }

INLINE vec v_load_f16(const void *p) {
  uint16_t h[LANES];
  memcpy(h, p, sizeof h);
  uvec bits = {h[0], h[1], h[2], h[3]};
  // Rebiasing the exponent gives 2^-14 too much for a subnormal once its exponent is raised by one.
  uvec rebiased = ((bits & 0x7fff) << 13) + (112u << 23);
  vec magnitude = v_select((bits & 0x7c00) == 0, (vec)(rebiased + (1u << 23)) - 0x1p-14f, (vec)rebiased);
  uvec not_finite = (uvec)((bits & 0x7c00) == 0x7c00) & 0x7f800000;
  return (vec)((uvec)magnitude | not_finite | (bits & 0x8000) << 16);
}

INLINE void v_store_f16(void *p, vec x) {
  vec magnitude = v_abs(x);
  uvec bits = (uvec)magnitude;
  uvec normal = (bits - (112u << 23) + 0xfff + (bits >> 13 & 1)) >> 13;
  // Adding a half rounds to multiples of 2^-24, which is what a subnormal holds.
  uvec subnormal = (uvec)(magnitude + 0.5f) - (uvec)v_splat(0.5f);
  uvec finite = (uvec)v_select(magnitude < 0x1p-14f, (vec)subnormal, (vec)normal);
  uvec half = finite | ((uvec)(x != x) & F16_NAN) | ((uvec)x >> 16 & 0x8000);
  uint16_t h[LANES] = {half[0], half[1], half[2], half[3]};
  memcpy(p, h, sizeof h);
}

INLINE ivec v_load_bytes(const void *p) {
  const uint8_t *bytes = p;
  return (ivec){bytes[0], bytes[1], bytes[2], bytes[3]};
}

INLINE void v_load_f8(const void *p, vec *first, vec *second) {
  uint16_t halves[PANEL];
  for (int i = 0; i < PANEL; i++) {
    uint8_t code = ((const uint8_t *)p)[i];
    halves[i] = (code & 0x80) << 8 | (code & 0x7f) << 7 | (code == F8_NAN ? F16_NAN : 0);
  }
  *first = v_load_f16(halves);
  *second = v_load_f16(halves + LANES);
}

// By arithmetic, since not every processor can look bytes up. A true comparison is -1.
INLINE ivec v_decode_mx(ivec codes) {
  typedef signed char bytes __attribute__((vector_size(sizeof(vec))));
  bytes low = (bytes)codes & 7, negative = (bytes)((bytes)codes > 7);
  bytes magnitude = low + ((low - 4) & (bytes)(low > 4)) + (2 & (bytes)(low == 7));
  return (ivec)((magnitude ^ negative) - negative + MX_OFFSET);
}

INLINE ivec v_round(vec x) {
  vec shift = v_splat(0x1.8p23f);  // leaves no bits for a fraction
  return (ivec)((uvec)(x + shift) - (uvec)shift);
}

INLINE void v_store_bytes(void *p, ivec x) {
  for (int i = 0; i < LANES; i++) ((uint8_t *)p)[i] = (uint8_t)x[i];
}

INLINE void v_zip(vec a, vec b, vec *first, vec *second) {
  *first = (vec){a[0], b[0], a[1], b[1]}, *second = (vec){a[2], b[2], a[3], b[3]};
}

INLINE vec v_fma(vec a, vec b, vec c) { return a * b + c; }
INLINE vec v_max(vec a, vec b) { return v_select(a > b, a, b); }
INLINE vec v_min(vec a, vec b) { return v_select(a < b, a, b); }
INLINE float v_sum(vec x) { return (x[0] + x[1]) + (x[2] + x[3]); }
INLINE float v_largest(vec x) { return larger(larger(x[0], x[1]), larger(x[2], x[3])); }

INLINE unsigned v_at_least(vec a, vec b) {
  ivec bits = (a >= b) & (ivec){1, 2, 4, 8};
  return bits[0] | bits[1] | bits[2] | bits[3];
}

INLINE vec v_exp2(vec x) {
  vec bounded = v_min(v_splat(127), v_max(v_splat(EXP2_FLOOR), x));
  ivec whole = v_round(bounded);
  return v_exp2_by_bits(x, v_from_int(whole + (v_from_int(whole) > bounded)));
}

INLINE ivec v_dot_bytes(ivec sum, ivec weights, ivec inputs) {
  typedef int16_t shorts __attribute__((vector_size(sizeof(vec))));
  typedef uint16_t ushorts __attribute__((vector_size(sizeof(vec))));
  // A product is at most 255 × 127, so it fits 16 bits.
  ivec even = (ivec)((shorts)((ushorts)weights & 0xff) * ((shorts)((ushorts)inputs << 8) >> 8));
  ivec odd = (ivec)((shorts)((ushorts)weights >> 8) * ((shorts)inputs >> 8));
  return sum + ((ivec)((uvec)even << 16) >> 16) + (even >> 16) + ((ivec)((uvec)odd << 16) >> 16) + (odd >> 16);
}

#include "integers.h"
#include "ops.h"

const instruction_set *portable_kernels(void) { return &kernels; }
