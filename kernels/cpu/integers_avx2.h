// Exact integer matmuls without a dot instruction for bytes. See integers.h for what they must do.
//
// vpmaddubsw multiplies bytes, but saturates at 16 bits. That is enough for 4-bit weights.
// 8-bit weights go through vpmaddwd instead, as 16-bit words, at half the rate.
#pragma once

#include "prefetch.h"

// A word holds two 8-bit weights, as even + 256 × odd. The even input multiplies the whole word. A shift
// gives the odd weight, whose input is lowered by 256 × the even input to cancel the excess.
#define I8_INPUT_BYTES 2
#define HAS_QUARTERS 1

INLINE void store_inputs(char *out, ivec x, int type) {
  if (is_nibbles(type)) {
    v_store_bytes(out, x);
    return;
  }
  __m256i lowered = _mm256_sub_epi32((__m256i)x, _mm256_slli_epi64((__m256i)x, 32 + 8));
  __m256i evens_first = _mm256_shuffle_epi8(lowered, _mm256_set1_epi64x(0x0d0c050409080100));
  _mm_storeu_si128((void *)out, _mm256_castsi256_si128(_mm256_permute4x64_epi64(evens_first, 0x08)));
}

// For 4 bits it is two words, since each half of a lane has its own sum.
INLINE int32_t correction_for(ivec totals, int type) {
  __m128i four = _mm_add_epi32(_mm256_castsi256_si128((__m256i)totals), _mm256_extracti128_si256((__m256i)totals, 1));
  __v4si t = (__v4si)four;
  if (type == TYPE_I8) return -128 * (t[0] + t[2]);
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

INLINE void add_step(ivec sums[][2], int rows, ivec first, ivec second, const char *left, size_t row_bytes, int type) {
  UNROLLED for (int r = 0; r < rows; r++) {
    ivec x = v_splat_four(left + r * row_bytes), product;
    if (type == TYPE_I8) {
      MULTIPLY_ADD("vpmaddwd", "vpaddd");
    } else {
      MULTIPLY_ADD("vpmaddubsw", "vpaddw");
    }
  }
}

// Four inputs of I8, or eight of 4 bits.
INLINE void add_two_steps(ivec sums[][2], int rows, const char *left, size_t row_bytes, const char *right, int type) {
  const char *other = right + sizeof(vec);
  if (type == TYPE_I8) {
    __m256i first = (__m256i)v_load(right), second = (__m256i)v_load(other);
    add_step(sums, rows, (ivec)first, (ivec)second, left, row_bytes, type);
    add_step(sums, rows, (ivec)_mm256_srai_epi16(first, 8), (ivec)_mm256_srai_epi16(second, 8), left + 4, row_bytes, type);
  } else {
    add_step(sums, rows, v_load_nibbles(right, 0, type), v_load_nibbles(other, 0, type), left, row_bytes, type);
    add_step(sums, rows, v_load_nibbles(right, 4, type), v_load_nibbles(other, 4, type), left + 4, row_bytes, type);
  }
}

INLINE void add_chunk(ivec sums[][2], int rows, int panels, const char *left, size_t row_bytes, const char *right,
                      size_t panel_bytes, int type) {
  const char *end = left + row_bytes;
  __asm__("" : "+r"(end));  // or GCC unrolls the whole loop, which is slower to decode
  do {
    UNROLLED for (int half = 0; half < 2; half++, left += 8, right += 4 * PANEL) {
      UNROLLED for (int p = 0; p < panels; p++) {
        if (panels == QUARTERS) prefetch_beyond(right + p * panel_bytes);
        add_two_steps(sums + p * rows, rows, left, row_bytes, right + p * panel_bytes, type);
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
    sums[i][0] = sums[i][1] = type == TYPE_U4 ? (ivec)_mm256_slli_epi16((__m256i)start, 3) : start;
  }
  add_chunk(sums, rows, panels, left, type == TYPE_I8 ? I8_INPUT_BYTES * chunk : chunk, right, panel_bytes, type);
  if (type == TYPE_I8) return;
  static const ivec ones = {0x10001, 0x10001, 0x10001, 0x10001, 0x10001, 0x10001, 0x10001, 0x10001};
  UNROLLED for (int p = 0; p < panels; p++, sums += rows) {
    ivec first = {0}, second = {0};
    if (type == TYPE_U4) first = words_from_eight(zeros + p * panel_bytes), second = words_from_eight(zeros + p * panel_bytes + LANES);
    UNROLLED for (int r = 0; r < rows; r++) {
      __asm__ volatile("vpmaddwd %2, %0, %0; vpmaddwd %2, %1, %1" : "+x"(sums[r][0]), "+x"(sums[r][1]) : "m"(ones) : "memory");
      if (type == TYPE_U4) add_step(sums + r, 1, first, second, (const char *)&scales[r].correction, 0, TYPE_I8);
    }
  }
}

// The peak leaves out the additions, which the processor could in principle do beside the products.
INLINE ivec peak_step(ivec sum, ivec x, int type) {
  return (ivec)(type == TYPE_I8 ? _mm256_madd_epi16((__m256i)sum, (__m256i)x) : _mm256_maddubs_epi16((__m256i)sum, (__m256i)x));
}

INLINE int peak_step_products(int type) { return type == TYPE_I8 ? 2 * LANES : 4 * LANES; }
