// Linear layers with AVX-512 BF16, for inputs in one part. A lane multiplies a pair of them at once.
#pragma once

#include "bf16.h"
#include "epilogue.h"
#include "share.h"

INLINE void bf16_matmul(vec *out, int rows, const char *inputs, const ivec *weights, int chunks, stream *ahead) {
  vec sums[TILE_ROWS][2];
  UNROLLED for (int r = 0; r < rows; r++) sums[r][0] = sums[r][1] = (vec){0};
  for (int chunk = 0; chunk < chunks; chunk++, inputs += rows * sizeof(ivec)) {
    prefetch_stream(ahead);
    ROLLED for (int pair = 0; pair < SHORT_CHUNK / 2; pair++, weights += 2) {
      UNROLLED for (int r = 0; r < rows; r++) {
        ivec x = v_splat_four(inputs + r * sizeof(ivec) + 4 * pair);
        sums[r][0] = v_dot_bf16(sums[r][0], x, weights[0]);
        sums[r][1] = v_dot_bf16(sums[r][1], x, weights[1]);
      }
    }
  }
  UNROLLED for (int r = 0; r < rows; r++) out[2 * r] = sums[r][0], out[2 * r + 1] = sums[r][1];
}

#define BF16_MATMUL_CASE(rows)                                                         \
  case rows:                                                                           \
    bf16_matmul(sums, rows, tile.packed, (const ivec *)share.weights, chunks, &ahead); \
    break;

static void linear_bf16_task(const void *argument, int task, int thread) {
  const linear_job *job = argument;
  task_share share = share_of(job, task);
  int chunks = job->m.depth / SHORT_CHUNK;
  stream ahead = weights_ahead(job, share, chunks);
  for (int i = 0; i < share.tiles; i++) {
    input_tile tile = tile_of(job, share.first + i);
    prefetch_outputs(job, tile, share.panel);
    vec sums[2 * TILE_ROWS];
    switch (tile.rows) { EACH_TILE_HEIGHT(BF16_MATMUL_CASE) }
    tile_epilogue(job, sums, tile, share.panel);
  }
}
