// Packing a linear layer's input rows as BF16, in chunks of SHORT_CHUNK, which fill one vector.
#pragma once

#include "bf16.h"
#include "operands.h"
#include "prefetch.h"

// Rounds to BF16, ties away from zero. Whatever that makes of a NaN, x minus it is still NaN.
INLINE vec high_part(vec x) { return (vec)(((uvec)x + 0x8000) & 0xffff0000); }

// Two parts, the rounded input and what that left out, keep 17 of its bits.
static void pack_bf16_task(const void *argument, int task, int thread) {
  const linear_job *job = argument;
  input_tile tile = tile_of(job, task);
  int parts = job->m.parts;
  for (int r = 0; r < tile.rows; r++) {
    const float *in = row_of(job->in, job->rows ? job->rows[tile.first + r] : tile.first + r);
    ivec *out = (ivec *)tile.packed + r * parts;
    for (int n = job->in.width; n > 0; n -= SHORT_CHUNK, in += SHORT_CHUNK, out += tile.rows * parts) {
      prefetch_range(in + job->in.stride, SHORT_CHUNK * sizeof *in);
      vec first = v_load_first(in, n, 0), second = v_load_first(in + LANES, n - LANES, 0);
      if (parts == 1) {
        out[0] = v_round_bf16(first, second);
      } else {
        out[0] = v_round_bf16(high_part(first), high_part(second));
        out[1] = v_round_bf16(first - high_part(first), second - high_part(second));
      }
    }
  }
}
