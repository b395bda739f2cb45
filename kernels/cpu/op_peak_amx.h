// The peaks of AMX: see op_peak.h.
#pragma once

#include "amx.h"

// Four sums are enough to hide a product's latency. They are tiles 0 to 3, and 4 to 7 are the factors.
enum { PEAK_TILES = 4 };
#define PEAK_ROUND(DOT) \
  do {                  \
    DOT(0, 4, 6);       \
    DOT(1, 4, 7);       \
    DOT(2, 5, 6);       \
    DOT(3, 5, 7);       \
  } while (0)

// Returns the multiplications done.
INLINE double multiply_tiles_repeatedly(size_t rounds, bool bf16) {
  // Not zeros, which draw less power and so may leave the clock faster.
  ivec factors[TILE_HEIGHT];
  for (int r = 0; r < TILE_HEIGHT; r++) {
    vec x = v_from_int(v_lane_numbers() + r) / 7;
    factors[r] = v_round_bf16(x, -x);
  }
  configure_tiles();  // which zeroes the sums
  TILE_LOAD(4, factors, sizeof(vec));
  TILE_LOAD(5, factors, sizeof(vec));
  TILE_LOAD(6, factors, sizeof(vec));
  TILE_LOAD(7, factors, sizeof(vec));
  for (size_t round = 0; round < rounds; round++) {
    if (bf16) {
      PEAK_ROUND(TILE_DOT_BF16);
    } else {
      PEAK_ROUND(TILE_DOT_UNSIGNED);
    }
  }
  release_tiles();
  return (double)rounds * PEAK_TILES * TILE_HEIGHT * LANES * (bf16 ? 2 * LANES : 4 * LANES);
}

static void peak_tiles_task(const void *argument, int task, int thread) {
  const peak_job *job = argument;
  switch (job->loop) {
    case PEAK_INT8: job->work[task] = 2 * multiply_tiles_repeatedly(job->size, false); break;
    case PEAK_BF16: job->work[task] = 2 * multiply_tiles_repeatedly(job->size, true); break;
    default: avx512_kernels()->peak(argument, task, thread);
  }
}
