// Packing a linear layer's input rows into tiles.
#pragma once

#include "operands.h"
#include "prefetch.h"

// Quantizes a chunk of inputs to 8 bits, laid out for weights of the type. Inputs from n on count as zeros.
INLINE chunk_scale quantize_chunk(char *out, const float *in, int chunk, int n, int type) {
  vec x[CHUNK / LANES], magnitudes = {0}, sum = {0};
  UNROLLED for (int i = 0; i < chunk / LANES; i++) {
    x[i] = v_load_first(in + i * LANES, n - i * LANES, 0);
    magnitudes = v_max(v_abs(x[i]), magnitudes);
    sum += x[i];
  }
  float largest = v_largest(magnitudes), factor = int8_factor(largest);
  ivec total = {0};
  UNROLLED for (int i = 0; i < chunk / LANES; i++) {
    ivec rounded = v_round(x[i] * factor);
    v_store_bytes(out + i * LANES, rounded);
    total += rounded;
  }
  if (v_has_nan(sum)) return (chunk_scale){.scale = NAN};
  return (chunk_scale){.scale = largest * (1.0f / 127), .correction = correction_for(total, type)};
}

static void pack_input_task(const void *argument, int task, int thread) {
  const linear_job *job = argument;
  input_tile tile = tile_of(job, task);
  int size = job->m.chunk, type = job->m.encoding;
  for (int r = 0; r < tile.rows; r++) {
    const float *in = row_of(job->in, job->rows ? job->rows[tile.first + r] : tile.first + r);
#if I8_CHUNK < 64
    for (int k = 0, chunk = r; type == TYPE_I8 && k < job->m.depth; k += 2 * I8_CHUNK, chunk += 2 * tile.rows) {
      prefetch_range(in + job->in.stride + k, 2 * I8_CHUNK * sizeof *in);
      int n = job->in.width - k;
      if (n >= 2 * I8_CHUNK) {
        quantize_i8(tile.packed + chunk * I8_CHUNK, tile.scales + chunk, tile.rows, in + k, 2 * I8_CHUNK);
      } else {
        quantize_i8(tile.packed + chunk * I8_CHUNK, tile.scales + chunk, tile.rows, in + k, n);
      }
    }
    if (type == TYPE_I8) continue;
#endif
    for (int n = job->in.width, chunk = r; n > 0; n -= size, in += size, chunk += tile.rows) {
      prefetch_range(in + job->in.stride, CHUNK * sizeof *in);
      char *out = tile.packed + chunk * size * input_size(type);
      if (!is_integer(type)) {
        UNROLLED for (int k = 0; k < CHUNK; k += LANES) v_store((float *)out + k, v_load_first(in + k, n - k, 0));
      } else if (type == TYPE_MX4) {
        tile.scales[chunk] = quantize_chunk(out, in, SHORT_CHUNK, SHORT_CHUNK, TYPE_MX4);
      } else if (size == SHORT_CHUNK) {
        tile.scales[chunk] = quantize_chunk(out, in, SHORT_CHUNK, SHORT_CHUNK, TYPE_U4);
      } else if (n >= CHUNK) {  // its own case, so that it compiles without masks
        tile.scales[chunk] = quantize_chunk(out, in, CHUNK, CHUNK, type);
      } else {
        tile.scales[chunk] = quantize_chunk(out, in, CHUNK, n, type);
      }
    }
  }
}
