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

// Sets sums[panel][row] to left[rows][chunk] × right[chunk][PANEL], for one panel or two, of I8, U4 or MX4.
// They start at minus the weights' zero point times the sum of the inputs. 4-bit codes are widened
// in registers even for many rows, because the masks and shifts run beside the products at little cost.
INLINE void multiply_integers(ivec sums[][2], int rows, int panels, int chunk, const char *left, const chunk_scale *scales,
                              const char *right, const char *zeros, size_t panel_bytes, int type) {
  UNROLLED for (int v = 0; v < 2 * panels; v++) {
    ivec zero = type == TYPE_U4 ? v_load_bytes(zeros + v / 2 * panel_bytes + v % 2 * LANES) : v_splat_int(1);
    UNROLLED for (int r = 0; r < rows; r++) sums[v / 2 * rows + r][v % 2] = zero * scales[r].correction;
  }
  UNROLLED for (int k = 0; k < chunk; k += 4) {
    ivec weights[4];
    UNROLLED for (int v = 0; v < 2 * panels; v++) {
      const char *column = right + v / 2 * panel_bytes + v % 2 * sizeof(vec);
      weights[v] = type == TYPE_I8 ? (ivec)v_load(column + k * PANEL) : v_load_nibbles(column + k / 8 * 4 * PANEL, k % 8, type);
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

// The innermost step of those matmuls, and its multiplications, for measuring their peak.
// The sums serve as weights, so that the compiler can't take the products out of the loop.
INLINE ivec peak_step(ivec sum, ivec x, int type) { return v_dot_bytes(sum, sum, x); }
INLINE int peak_step_products(int type) { return 4 * LANES; }
