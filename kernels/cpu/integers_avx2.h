// Exact integer products without a dot instruction for bytes. See integers.h for what they must do.
//
// vpmaddubsw multiplies bytes, but saturates at 16 bits. That is room enough for 4-bit weights.
// 8-bit weights go through vpmaddwd instead, as 16-bit words, at half the rate.
#pragma once

// Two weights then read as the word (even + 128) + 256 × odd. That word meets the even input as it
// is, and one shift gives the odd weight, whose input is lowered by 256 × the even one to make up.
#define I8_FLIP 0x00800080u
#define I8_INPUT_BYTES 2

INLINE void store_inputs(char *out, ivec x, int type) {
  if (type == TYPE_U4) {
    v_store_bytes(out, x);
    return;
  }
  __m256i lowered = _mm256_sub_epi32((__m256i)x, _mm256_slli_epi64((__m256i)x, 32 + 8));
  __m256i evens_first = _mm256_shuffle_epi8(lowered, _mm256_set1_epi64x(0x0d0c050409080100));
  _mm_storeu_si128((void *)out, _mm256_castsi256_si128(_mm256_permute4x64_epi64(evens_first, 0x08)));
}

// For U4 it is two words, since each half of a lane has its own sum.
INLINE int32_t correction_for(ivec totals, int type) {
  __m128i four = _mm_add_epi32(_mm256_castsi256_si128((__m256i)totals), _mm256_extracti128_si256((__m256i)totals, 1));
  __v4si t = (__v4si)four;
  if (type == TYPE_I8) return -128 * (t[0] + t[2]);
  return (int32_t)((uint16_t)-(t[0] + t[1]) | (uint32_t)-(t[2] + t[3]) << 16);
}

// In assembly because GCC would reorder the additions, and run out of registers.
INLINE ivec add_products(ivec sum, ivec weights, ivec inputs, int type) {
  ivec product;
  if (type == TYPE_I8) {
    __asm__ volatile("vpmaddwd %3, %2, %1; vpaddd %1, %0, %0" : "+x"(sum), "=&x"(product) : "x"(weights), "x"(inputs));
  } else {
    __asm__ volatile("vpmaddubsw %3, %2, %1; vpaddw %1, %0, %0" : "+x"(sum), "=&x"(product) : "x"(weights), "x"(inputs));
  }
  return sum;
}

INLINE void add_step(ivec sums[][4], int rows, ivec first, ivec second, const char *left, size_t row_bytes, int type) {
  UNROLLED for (int r = 0; r < rows; r++) {
    ivec x = v_splat_four(left + r * row_bytes);
    sums[r][0] = add_products(sums[r][0], first, x, type);
    sums[r][1] = add_products(sums[r][1], second, x, type);
  }
}

INLINE void multiply_words(ivec sums[][4], int rows, int chunk, const char *left, const chunk_scale *scales, const char *right) {
  UNROLLED for (int r = 0; r < rows; r++) sums[r][0] = sums[r][1] = v_splat_int(scales[r].correction);
  _Pragma("GCC unroll 4") for (int k = 0; k < chunk; k += 4) {
    __m256i first = (__m256i)v_load(right + k * PANEL), second = (__m256i)v_load(right + k * PANEL + sizeof(vec));
    add_step(sums, rows, (ivec)first, (ivec)second, left + 2 * k, 2 * chunk, TYPE_I8);
    add_step(sums, rows, (ivec)_mm256_srai_epi16(first, 8), (ivec)_mm256_srai_epi16(second, 8), left + 2 * k + 4, 2 * chunk, TYPE_I8);
  }
}

// A word sums 32 products. It may wrap on the way, but about a zero point of 8 it ends within
// 32 × 8 × 127, which fits. The true zero point is applied once the sums are 32 bits wide.
INLINE void multiply_nibbles(ivec sums[][4], int rows, int chunk, const char *left, const chunk_scale *scales, const char *right,
                             const char *zeros) {
  UNROLLED for (int r = 0; r < rows; r++) sums[r][0] = sums[r][1] = (ivec)_mm256_slli_epi16(_mm256_set1_epi32(scales[r].correction), 3);
  _Pragma("GCC unroll 2") for (int k = 0; k < chunk; k += 8) {
    UNROLLED for (int half = 0; half < 8; half += 4) {
      const char *codes = right + k / 2 * PANEL;
      add_step(sums, rows, v_load_nibbles(codes, half), v_load_nibbles(codes + sizeof(vec), half), left + k + half, chunk, TYPE_U4);
    }
  }
  UNROLLED for (int v = 0; v < 2; v++) {
    ivec zero = v_load_bytes(zeros + v * LANES);
    __m256i from_eight = _mm256_sub_epi16((__m256i)(zero | zero << 16), _mm256_set1_epi16(8));
    UNROLLED for (int r = 0; r < rows; r++) {
      sums[r][v] = (ivec)_mm256_madd_epi16((__m256i)sums[r][v], _mm256_set1_epi16(1)) +
                   (ivec)_mm256_madd_epi16(_mm256_set1_epi32(scales[r].correction), from_eight);
    }
  }
}

INLINE void multiply_integers(ivec sums[][4], int rows, int panels, int chunk, const char *left, const chunk_scale *scales,
                              const char *right, const char *zeros, size_t panel_bytes, int type) {
  if (type == TYPE_I8) {
    multiply_words(sums, rows, chunk, left, scales, right);
  } else {
    multiply_nibbles(sums, rows, chunk, left, scales, right, zeros);
  }
}

INLINE int products_per_add(int type) { return type == TYPE_I8 ? 2 * LANES : 4 * LANES; }
