// The inner loop of every matmul of floats: a few rows times one panel, summed in registers.
// Callers pass constant heights, types and row strides, so that each case compiles to its own loop.
#pragma once

#include "prefetch.h"

// Steps that pass one cache line of half-precision panels.
enum { PREFETCH_STEPS = CACHE_LINE / 2 / PANEL };

INLINE void multiply_step(vec sums[][2], int rows, const float *left, size_t left_stride, const char *right, int type) {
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
  UNROLLED for (int r = 0; r < rows; r++) {
    vec x = v_splat(left[r * left_stride]);
    sums[r][0] = v_fma(x, first, sums[r][0]);
    sums[r][1] = v_fma(x, second, sums[r][1]);
  }
}

// Adds left[rows][depth] × right[depth][PANEL] to sums. Unless ahead is NULL, every PREFETCH_STEPS prefetch a line.
INLINE void multiply_floats(vec sums[][2], int rows, const float *left, size_t left_stride, const char *right,
                            size_t right_stride, int type, int depth, lookahead *ahead) {
  int k = 0;
  _Pragma("GCC unroll 4") for (; k + PREFETCH_STEPS <= depth; k += PREFETCH_STEPS) {
    if (ahead) prefetch_line(ahead);
    _Pragma("GCC unroll 4") for (int i = 0; i < PREFETCH_STEPS; i++, right += right_stride) {
      multiply_step(sums, rows, left + k + i, left_stride, right, type);
    }
  }
  ROLLED for (; k < depth; k++, right += right_stride) multiply_step(sums, rows, left + k, left_stride, right, type);
}
