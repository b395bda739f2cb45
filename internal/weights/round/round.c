// Rounding rows of floats to codes.
#include <math.h>
#include <string.h>

#include "loops.h"

INLINE uint32_t bits_of(float x) {
  uint32_t bits;
  memcpy(&bits, &x, sizeof bits);
  return bits;
}

INLINE float from_bits(uint32_t bits) {
  float x;
  memcpy(&x, &bits, sizeof x);
  return x;
}

// Comparisons are of integers, since those of floats could trap, which stops vectorising.
INLINE int32_t clamp(int32_t x, int32_t low, int32_t high) {
  x = x < low ? low : x;
  return x > high ? high : x;
}

// Beside 1.5 × 2^23, a float's last bit is worth one. Ties go to even.
INLINE int32_t nearest(float x) { return (int32_t)(bits_of(x + 0x1.8p23f) - bits_of(0x1.8p23f)); }

INLINE uint32_t widen_f16(uint32_t half) {
  uint32_t finite = bits_of(from_bits((half & 0x7fff) << 13) * 0x1p112f);
  return (half & 0x8000) << 16 | finite | (-(uint32_t)((half & 0x7c00) == 0x7c00) & 0x7f800000);
}

INLINE float widen_as(float *restrict out, const char *restrict in, int type, int n) {
  uint32_t largest = 0;
  for (int i = 0; i < n; i++) {
    uint32_t bits;
    uint16_t half;
    if (type == TYPE_F32) {
      memcpy(&bits, in + i * sizeof bits, sizeof bits);
    } else {
      memcpy(&half, in + i * sizeof half, sizeof half);
      bits = type == TYPE_BF16 ? (uint32_t)half << 16 : widen_f16(half);
    }
    out[i] = from_bits(bits);
    bits &= 0x7fffffff;
    largest = bits > largest ? bits : largest;
  }
  return from_bits(largest);
}

VECTORISED float widen(float *out, const void *in, int type, int n) {
  if (type == TYPE_F32) return widen_as(out, in, TYPE_F32, n);
  return type == TYPE_F16 ? widen_as(out, in, TYPE_F16, n) : widen_as(out, in, TYPE_BF16, n);
}

// Rounds a scale up to BF16, in which it is stored. Weights too small to divide by, zeros among
// them, get the least scale that F16 holds too.
INLINE float storable(float scale) {
  uint32_t bits = (bits_of(scale) + 0xffff) & 0xffff0000;
  return from_bits(bits < bits_of(0x1p-100f) ? bits_of(0x1p-24f) : bits);
}

// Writes the scale that leads a row of bytes, and returns its reciprocal.
INLINE float start_row(void *out, float scale) {
  scale = storable(scale);
  memcpy(out, &scale, sizeof scale);
  return 1 / scale;
}

VECTORISED void round_i8(void *restrict out, const float *restrict in, int n, float largest) {
  float factor = start_row(out, largest / 127);
  int8_t *codes = (int8_t *)out + sizeof(float);
  for (int i = 0; i < n; i++) codes[i] = nearest(in[i] * factor);
}

VECTORISED void round_f8(void *restrict out, const float *restrict in, int n, float largest) {
  float factor = start_row(out, largest / 448);
  uint8_t *codes = (uint8_t *)out + sizeof(float);
  for (int i = 0; i < n; i++) {
    // Beside 2^20 times its own power of two, a number keeps three bits after its first. Below
    // 2^-6 the step stays that of the subnormals.
    uint32_t bits = bits_of(in[i] * factor), magnitude = bits & 0x7fffffff;
    int32_t exponent = clamp(magnitude >> 23, 127 - 6, 255);
    uint32_t steps = bits_of(from_bits(magnitude) + from_bits((exponent + 20) << 23)) & 31;
    codes[i] = (bits >> 24 & 0x80) | (((exponent - (127 - 6)) << 3) + steps);
  }
}

// Orders floats as integers, and back.
INLINE int32_t ordered(int32_t bits) { return bits ^ (bits >> 31 & 0x7fffffff); }

// The candidates of a round lie side by side in a vector: eight scales, each with the two zero points
// that best centre it.
enum { CANDIDATES = 16 };

INLINE grid choose_grid(const float *in, const float *importance, int n, search s) {
  int32_t least = 0, most = 0;
  for (int i = 0; i < n; i++) {
    int32_t x = ordered(bits_of(in[i]));
    least = x < least ? x : least;
    most = x > most ? x : most;
  }
  float low = from_bits(ordered(least)), high = from_bits(most), whole = storable(high / 15 - low / 15);
  grid best = {whole, 0};
  float best_error = INFINITY;
  for (int round = 0; round < s.rounds; round++) {
    float scales[CANDIDATES], factors[CANDIDATES], errors[CANDIDATES] = {0};
    int32_t zeros[CANDIDATES];
#pragma GCC unroll 1
    for (int c = 0; c < CANDIDATES; c++) {
      scales[c] = storable(whole * (1 - s.step * ((round * CANDIDATES + c) >> 1)));
      factors[c] = 1 / scales[c];
      zeros[c] = clamp(nearest(7 - (low / 2 + high / 2) * factors[c]) + (c & 1), 0, 15);
    }
    for (int i = 0; i < n; i++) {
#pragma GCC unroll 1
      for (int c = 0; c < CANDIDATES; c++) {
        float x = in[i] * factors[c], miss = x - clamp(nearest(x), -zeros[c], 15 - zeros[c]);
        errors[c] += (importance ? importance[i] * miss : miss) * miss;
      }
    }
    for (int c = 0; c < CANDIDATES; c++) errors[c] *= scales[c] / whole * (scales[c] / whole);
    for (int c = 0; c < CANDIDATES; c++) {
      if (errors[c] < best_error) best_error = errors[c], best = (grid){scales[c], zeros[c]};
    }
  }
  return best;
}

VECTORISED void choose_grids(grid *out, const float *in, const float *importance, int n, int group, search s) {
  for (int i = 0; i < n; i += group) *out++ = choose_grid(in + i, importance + i, group, s);
}

VECTORISED void round_u4(void *restrict out, const float *restrict in, int n, int group) {
  uint8_t *codes = (uint8_t *)out + n / group * sizeof(grid);
  for (int first = 0; first < n; first += group, in += group, codes += group / 2) {
    grid g = choose_grid(in, NULL, group, (search){.rounds = 1, .step = 0.025f});
    memcpy((char *)out + first / group * sizeof g, &g, sizeof g);
    float factor = 1 / g.scale;
    int32_t zero = g.zero;
    for (int i = 0; i < group / 2; i++) {
      codes[i] = clamp(nearest(in[2 * i] * factor) + zero, 0, 15) | clamp(nearest(in[2 * i + 1] * factor) + zero, 0, 15) << 4;
    }
  }
}
