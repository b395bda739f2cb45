// Exact integer matmuls, for instruction sets that can multiply four bytes into each lane.
#pragma once

// The includer defines I8_FLIP, the bits that are flipped in every four 8-bit weights: their signs,
// which adds 128 to each, if v_dot_bytes takes them unsigned. Inputs are always signed.
INLINE ivec v_dot_bytes(ivec sum, ivec weights, ivec inputs);

#define I8_CHUNK 64
#define HAS_QUARTERS 0  // their gain is measured only with AVX2

// A chunk's correction, from the sum of its vectors of inputs.
INLINE int32_t correction_for(ivec totals, int type) {
  return (type == TYPE_U4 ? -1 : type == TYPE_MX4 ? -MX_OFFSET : I8_FLIP ? -128 : 0) * (int32_t)v_sum(v_from_int(totals));
}

// Both fit in 16 bits, where x86 multiplies in half the time.
INLINE ivec times_small(ivec positive, ivec factor) {
#if HAS_WORDS
  ivec product;
  __asm__("vpmaddwd %2, %1, %0" : "=v"(product) : "v"(positive), "v"(factor));
  return product;
#else
  return positive * factor;
#endif
}

// Sets sums[panel][row] to left[rows][chunk] × right[chunk][PANEL], for one panel or two, of I8, U4 or MX4.
// They start at minus the weights' zero point times the sum of the inputs.
INLINE void multiply_integers(ivec sums[][2], int rows, int panels, int chunk, const char *left, const chunk_scale *scales,
                              const char *right, const char *zeros, size_t panel_bytes, int type) {
  UNROLLED for (int v = 0; v < 2 * panels; v++) {
    ivec zero = has_zero_points(type) ? v_load_bytes(zeros + v / 2 * panel_bytes + v % 2 * LANES) : (ivec){0};
    UNROLLED for (int r = 0; r < rows; r++) {
      ivec correction = v_splat_int(scales[r].correction);
      sums[v / 2 * rows + r][v % 2] = has_zero_points(type) ? times_small(zero, correction) : correction;
    }
  }
  UNROLLED for (int k = 0; k < chunk; k += 4) {
    ivec weights[4];
    UNROLLED for (int v = 0; v < 2 * panels; v++) {
      const char *column = right + v / 2 * panel_bytes + v % 2 * sizeof(vec);
      weights[v] = !is_nibbles(type) ? (ivec)v_load(column + k * PANEL) : v_load_nibbles(column + k / 8 * 4 * PANEL, k % 8, type);
    }
    UNROLLED for (int r = 0; r < rows; r++) {
      ivec x = v_splat_four(left + r * chunk + k);
      UNROLLED for (int v = 0; v < 2 * panels; v++) {
        ivec *sum = &sums[v / 2 * rows + r][v % 2];
        *sum = v_dot_bytes(*sum, weights[v], x);
      }
    }
  }
}

// The innermost step of those matmuls, for measuring their peak.
// The sums serve as weights, so that the compiler can't take the products out of the loop.
INLINE ivec peak_step(ivec sum, ivec x) { return v_dot_bytes(sum, sum, x); }
