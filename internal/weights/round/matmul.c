// A matmul in float32, for the sums that error feedback needs.
#include <string.h>

#include "loops.h"

// A tile's sums stay in registers, and copies of the blocks that feed it in the nearest caches.
enum { TILE_ROWS = 4, TILE_COLS = 32, BLOCK_ROWS = 64, BLOCK_DEPTH = 128 };

INLINE int least(int a, int b) { return a < b ? a : b; }

INLINE void add_tile(float *c, size_t c_down, const float *a, const float *b, int rows, int cols, int depth, float factor) {
  float sums[TILE_ROWS][TILE_COLS] = {{0}};
  for (int k = 0; k < depth; k++, a += BLOCK_ROWS, b += TILE_COLS) {
#pragma GCC unroll 4
    for (int i = 0; i < TILE_ROWS; i++) {
      for (int j = 0; j < TILE_COLS; j++) sums[i][j] += a[i] * b[j];
    }
  }
  for (int i = 0; i < rows; i++) {
    for (int j = 0; j < cols; j++) c[i * c_down + j] += factor * sums[i][j];
  }
}

VECTORISED void add_matmul(float *c, size_t c_down, const float *a, size_t a_down, size_t a_across,
                           const float *b, size_t b_down, int m, int n, int depth, float factor) {
  _Alignas(64) float a_block[BLOCK_DEPTH][BLOCK_ROWS], b_block[BLOCK_DEPTH][TILE_COLS];
  for (int top = 0; top < m; top += BLOCK_ROWS) {
    for (int front = 0; front < depth; front += BLOCK_DEPTH) {
      int rows = least(BLOCK_ROWS, m - top), steps = least(BLOCK_DEPTH, depth - front);
      for (int k = 0; k < steps; k++) {
        for (int i = 0; i < rows; i++) a_block[k][i] = a[(top + i) * a_down + (front + k) * a_across];
        for (int i = rows; i % TILE_ROWS != 0; i++) a_block[k][i] = 0;
      }
      for (int left = 0; left < n; left += TILE_COLS) {
        int cols = least(TILE_COLS, n - left);
        for (int k = 0; k < steps; k++) {
          const float *row = b + (front + k) * b_down + left;
          for (int j = 0; j < TILE_COLS; j++) b_block[k][j] = cols == TILE_COLS || j < cols ? row[j] : 0;
        }
        for (int i = 0; i < rows; i += TILE_ROWS) {
          add_tile(c + (top + i) * c_down + left, c_down, &a_block[0][i], b_block[0], least(TILE_ROWS, rows - i), cols, steps, factor);
        }
      }
    }
  }
}
