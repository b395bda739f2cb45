// Exact integer matmuls without a dot instruction for bytes. See integers.h for what they must do.
//
// vpmaddubsw multiplies bytes, but gives 16-bit sums, and widening each would double the work. So each half
// of a lane keeps its sum in a word for a whole chunk. With 4-bit weights that always fits. With 8-bit
// weights a chunk is only 16 inputs, which are rounded coarsely enough for it to fit: see quantize_i8.
#pragma once

#include "prefetch.h"

#define I8_CHUNK 16
#define HAS_QUARTERS 1

INLINE vec neighbours_added(vec x) { return x + (vec)_mm256_permute_ps(x, 0xb1); }

// Rounds two chunks of a row's inputs, of which n remain, and stores them that many rows apart.
//
// A word sums 8 products, which fits for any weights if its inputs' magnitudes total at most 255. vpmaddubsw
// takes the weights raised by 128, and saturates unless each pair's total at most 128. Short chunks keep
// outliers from their neighbours, which makes up for these limits.
INLINE void quantize_i8(char *out, chunk_scale *scales, int rows, const float *in, int n) {
  vec x[4], totals = {0}, largest = {0};  // the first chunk is in their low halves
  UNROLLED for (int i = 0; i < 4; i += 2) {
    vec first = v_load_first(in + 4 * i, n - 4 * i, 0), second = v_load_first(in + I8_CHUNK + 4 * i, n - I8_CHUNK - 4 * i, 0);
    x[i] = _mm256_permute2f128_ps(first, second, 0x20), x[i + 1] = _mm256_permute2f128_ps(first, second, 0x31);
  }
  UNROLLED for (int i = 0; i < 4; i++) {
    vec pairs = neighbours_added(v_abs(x[i]));
    totals += pairs, largest = v_max(pairs, largest);
  }
  // Rounding may add a half to each magnitude. A NaN or an infinity makes the scale NaN.
  largest = v_max(totals * (127.0f / 251), largest);
  largest = v_max(_mm256_permute_ps(largest, 0x4e), largest);
  vec factor = v_select(largest > 0x1p-120f, 127 / largest, (vec){0}), not_finite = totals - totals;
  vec scale = largest * (1.0f / 127) + not_finite + (vec)_mm256_permute_ps(not_finite, 0x4e);
  __m256i rounded[4];
  UNROLLED for (int i = 0; i < 4; i++) rounded[i] = (__m256i)v_round(x[i] * factor);
  __m256i bytes = _mm256_packs_epi16(_mm256_packs_epi32(rounded[0], rounded[1]), _mm256_packs_epi32(rounded[2], rounded[3]));
  __m256i corrections = _mm256_maddubs_epi16(_mm256_set1_epi8(1), bytes);
  corrections = _mm256_add_epi16(corrections, _mm256_shuffle_epi32(corrections, 0xb1));
  corrections = _mm256_mullo_epi16(_mm256_add_epi16(corrections, _mm256_shuffle_epi32(corrections, 0x4e)), _mm256_set1_epi16(-128));
  vec both = _mm256_unpacklo_ps(scale, (vec)corrections);
  _mm_storeu_si128((void *)out, _mm256_castsi256_si128(bytes));
  _mm_storeu_si128((void *)(out + rows * I8_CHUNK), _mm256_extracti128_si256(bytes, 1));
  _mm_storel_pi((void *)scales, _mm256_castps256_ps128(both));
  _mm_storel_pi((void *)(scales + rows), _mm256_extractf128_ps(both, 1));
}

// It is two words, since each half of a lane has its own sum.
INLINE int32_t correction_for(ivec totals, int type) {
  __m128i four = _mm_add_epi32(_mm256_castsi256_si128((__m256i)totals), _mm256_extracti128_si256((__m256i)totals, 1));
  __v4si t = (__v4si)four;
  t *= type == TYPE_MX4 ? -MX_OFFSET : -1;
  return (int32_t)((uint16_t)(t[0] + t[1]) | (uint32_t)(t[2] + t[3]) << 16);
}

// Adds the products of a panel's two vectors and four bytes of each row. In assembly because GCC
// would reorder the additions, and run out of registers.
#define MULTIPLY_ADD(multiply, add)                                                             \
  __asm__ volatile(multiply " %[x], %[first], %[product]\n" multiply " %[x], %[second], %[x]\n" \
                   add " %[product], %0, %0\n" add " %[x], %1, %1"                              \
                   : "+x"(sums[r][0]), "+x"(sums[r][1]), [x] "+&x"(x), [product] "=&x"(product) \
                   : [first] "x"(first), [second] "x"(second))

INLINE void add_step(ivec sums[][2], int rows, ivec first, ivec second, const char *left, size_t row_bytes) {
  UNROLLED for (int r = 0; r < rows; r++) {
    ivec x = v_splat_four(left + r * row_bytes), product;
    MULTIPLY_ADD("vpmaddubsw", "vpaddw");
  }
}

// Adds eight inputs.
INLINE void add_two_steps(ivec sums[][2], int rows, const char *left, size_t row_bytes, const char *right, int type) {
  UNROLLED for (int step = 0; step < 2; step++) {
    const char *from = !is_nibbles(type) ? right + step * 4 * PANEL : right;
    ivec first = !is_nibbles(type) ? (ivec)v_load(from) : v_load_nibbles(from, 4 * step, type);
    ivec second = !is_nibbles(type) ? (ivec)v_load(from + sizeof(vec)) : v_load_nibbles(from + sizeof(vec), 4 * step, type);
    add_step(sums, rows, first, second, left + 4 * step, row_bytes);
  }
}

INLINE void add_chunk(ivec sums[][2], int rows, int panels, const char *left, size_t chunk, const char *right,
                      size_t panel_bytes, int type) {
  const char *end = left + chunk;
  if (chunk > I8_CHUNK) __asm__("" : "+r"(end));  // or GCC unrolls the whole loop, which is slower to decode
  do {
    UNROLLED for (int half = 0; half < 2; half++, left += 8, right += (!is_nibbles(type) ? 8 : 4) * PANEL) {
      UNROLLED for (int p = 0; p < panels; p++) {
        if (panels == QUARTERS) prefetch_beyond(right + p * panel_bytes);
        if (panels == QUARTERS && type == TYPE_I8) prefetch_beyond(right + p * panel_bytes + CACHE_LINE);
        add_two_steps(sums + p * rows, rows, left, chunk, right + p * panel_bytes, type);
      }
    }
  } while (left != end);
}

// Zero points less 8, in both halves of each lane.
INLINE ivec words_from_eight(const char *zeros) {
  ivec zero = v_load_bytes(zeros);
  return (ivec)_mm256_sub_epi16((__m256i)(zero | zero << 16), _mm256_set1_epi16(8));
}

INLINE void multiply_integers(ivec sums[][2], int rows, int panels, int chunk, const char *left, const chunk_scale *scales,
                              const char *right, const char *zeros, size_t panel_bytes, int type) {
  // A word may wrap on the way, but ends within 16 × 12 × 127 in MX4, and within 32 × 8 × 127 in U4
  // about a zero point of 8. The true zero point is applied once the sums are 32 bits wide.
  UNROLLED for (int i = 0; i < panels * rows; i++) {
    ivec start = v_splat_int(scales[i % rows].correction);
    sums[i][0] = sums[i][1] = has_zero_points(type) ? (ivec)_mm256_slli_epi16((__m256i)start, 3) : start;
  }
  add_chunk(sums, rows, panels, left, chunk, right, panel_bytes, type);
  static const ivec ones = {0x10001, 0x10001, 0x10001, 0x10001, 0x10001, 0x10001, 0x10001, 0x10001};
  UNROLLED for (int p = 0; p < panels; p++, sums += rows) {
    ivec first = {0}, second = {0};
    if (has_zero_points(type)) first = words_from_eight(zeros + p * panel_bytes), second = words_from_eight(zeros + p * panel_bytes + LANES);
    UNROLLED for (int r = 0; r < rows; r++) {
      __asm__ volatile("vpmaddwd %2, %0, %0; vpmaddwd %2, %1, %1" : "+x"(sums[r][0]), "+x"(sums[r][1]) : "m"(ones) : "memory");
      if (!has_zero_points(type)) continue;
      ivec x = v_splat_int(scales[r].correction), product;
      MULTIPLY_ADD("vpmaddwd", "vpaddd");
    }
  }
}

// The peak leaves out the additions, which the processor could in principle do beside the products.
INLINE ivec peak_step(ivec sum, ivec x) { return (ivec)_mm256_maddubs_epi16((__m256i)sum, (__m256i)x); }
