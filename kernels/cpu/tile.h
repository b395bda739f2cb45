// The inner loops of every matrix product: a few rows times one panel, summed in registers.
// Callers pass constant heights, types and row strides, so that each case compiles to its own loop.
#pragma once

// A cursor over memory that will be needed soon. The loops advance it as they compute, so that
// fetching overlaps arithmetic at an even pace.
typedef struct {
  const char *next;
  size_t step;
} lookahead;

INLINE void fetch_ahead(lookahead *ahead) {
  __builtin_prefetch(ahead->next, 0, 2);
  ahead->next += ahead->step;
}

// Adds left[rows][depth] × right[depth][PANEL] to sums, with a fetch for each line of right.
INLINE void multiply_floats(vec sums[][2], int rows, const float *left, size_t left_stride, const char *right,
                            size_t right_stride, int type, int depth, lookahead *ahead) {
  _Pragma("GCC unroll 2") for (int k = 0; k < depth; k++, right += right_stride) {
    vec first, second;
    if (type == TYPE_F32) {
      first = v_load(right);
      second = v_load(right + sizeof(vec));
      fetch_ahead(ahead);
    } else if (type == TYPE_F16) {
      first = v_load_f16(right);
      second = v_load_f16(right + sizeof(vec) / 2);
    } else {
      uvec pairs = (uvec)v_load(right);
      first = (vec)(pairs << 16);
      second = (vec)(pairs & 0xffff0000);
    }
    fetch_ahead(ahead);
    UNROLLED for (int r = 0; r < rows; r++) {
      vec x = v_splat(left[r * left_stride + k]);
      sums[r][0] = v_fma(x, first, sums[r][0]);
      sums[r][1] = v_fma(x, second, sums[r][1]);
    }
  }
}

// Adds left[rows][CHUNK] × right[CHUNK][PANEL] to sums, with a fetch for each vector of right.
INLINE void multiply_bytes(ivec sums[][2], int rows, const char *left, const char *right, lookahead *ahead) {
  _Pragma("GCC unroll 2") for (int k = 0; k < CHUNK; k += 4, right += 2 * sizeof(vec)) {
    ivec first = (ivec)v_load(right), second = (ivec)v_load(right + sizeof(vec));
    fetch_ahead(ahead);
    fetch_ahead(ahead);
    UNROLLED for (int r = 0; r < rows; r++) {
      int32_t four;
      memcpy(&four, left + r * CHUNK + k, sizeof four);
      ivec x = v_splat_int(four);
      sums[r][0] = v_dot_bytes(sums[r][0], first, x);
      sums[r][1] = v_dot_bytes(sums[r][1], second, x);
    }
  }
}
