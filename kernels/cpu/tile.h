// The inner loops of every matrix product: a few rows times one panel, summed in registers.
// Callers pass constant heights, types and row strides, so that each case compiles to its own loop.
#pragma once

#include "fetch.h"

// Adds left[rows][depth] × right[depth][PANEL] to sums. Unless ahead is NULL, each step fetches a line.
INLINE void multiply_floats(vec sums[][2], int rows, const float *left, size_t left_stride, const char *right,
                            size_t right_stride, int type, int depth, lookahead *ahead) {
  _Pragma("GCC unroll 4") for (int k = 0; k < depth; k++, right += right_stride) {
    vec first, second;
    if (type == TYPE_F32) {
      first = v_load(right);
      second = v_load(right + sizeof(vec));
    } else if (type == TYPE_F16) {
      first = v_load_f16(right);
      second = v_load_f16(right + sizeof(vec) / 2);
    } else if (type == TYPE_F8) {
      v_load_f8(right, &first, &second);
    } else {
      uvec pairs = (uvec)v_load(right);
      first = (vec)(pairs << 16);
      second = (vec)(pairs & 0xffff0000);
    }
    if (ahead) fetch_line(ahead);
    UNROLLED for (int r = 0; r < rows; r++) {
      vec x = v_splat(left[r * left_stride + k]);
      sums[r][0] = v_fma(x, first, sums[r][0]);
      sums[r][1] = v_fma(x, second, sums[r][1]);
    }
  }
}

// Adds left[rows][chunk] × right[chunk][PANEL] to sums, for one panel or two at a time, of I8 or U4.
INLINE void multiply_bytes(ivec sums[][4], int rows, int panels, int chunk, const char *left, const char *right,
                           size_t panel_bytes, int type) {
  UNROLLED for (int k = 0; k < chunk; k += 4) {
    ivec weights[4];
    UNROLLED for (int v = 0; v < 2 * panels; v++) {
      const char *column = right + v / 2 * panel_bytes + v % 2 * sizeof(vec);
      if (type == TYPE_I8) {
        weights[v] = (ivec)v_load(column + k * PANEL);
      } else {
        weights[v] = (ivec)((uvec)v_load(column + k / 8 * 4 * PANEL) >> k % 8 & 0x0f0f0f0f);
      }
    }
    UNROLLED for (int r = 0; r < rows; r++) {
      int32_t four;
      memcpy(&four, left + r * chunk + k, sizeof four);
      ivec x = v_splat_int(four);
      UNROLLED for (int v = 0; v < 2 * panels; v++) sums[r][v] = v_dot_bytes(sums[r][v], weights[v], x);
    }
  }
}
