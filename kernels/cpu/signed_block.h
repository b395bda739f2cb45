// A block of a panel of integer weights, widened to signed bytes, which AMX multiplies without a correction.
#pragma once

#include "operands.h"
#include "prefetch.h"

// A block takes under half of the L1 cache, so that it stays there while tiles of inputs pass through.
enum { BLOCK_INPUTS = 640 };

typedef struct {
  ivec weights[BLOCK_INPUTS / 4][2];          // [input / 4][vector], as I8 has them
  vec scales[BLOCK_INPUTS / SHORT_CHUNK][2];  // for each chunk of 4-bit weights
  int first, chunks;                          // of the panel's chunks
} signed_block;

typedef int8_t byte_vec __attribute__((vector_size(sizeof(vec))));

// Widens the chunk of U4 or MX4 that starts at input k, and subtracts its zero points.
INLINE void widen_nibbles(ivec out[][2], vec scales[2], const matrix *m, const char *panel, size_t k, int type, int chunk) {
  const char *header = panel + k / SHORT_CHUNK * PANEL, *codes = panel + m->depth / SHORT_CHUNK * PANEL + k * PANEL / 2;
  if (type == TYPE_U4) {
    size_t group = k >> __builtin_ctz(m->group);
    header = panel + group * (GROUP_HEADER * PANEL + m->group * PANEL / 2);
    codes = panel + (group + 1) * GROUP_HEADER * PANEL + k * PANEL / 2;
  }
  UNROLLED for (int v = 0; v < 2; v++) {
    scales[v] = weight_scales(header, v, type);
    ivec zeros = (type == TYPE_U4 ? v_load_bytes(header + ZERO_POINTS + v * LANES) : v_splat_int(MX_OFFSET)) * 0x01010101;
    UNROLLED for (int i = 0; i < chunk / 4; i++) {
      out[i][v] = (ivec)((byte_vec)v_load_nibbles(codes + (i / 2 * 2 + v) * sizeof(vec), i % 2 * 4, type) - (byte_vec)zeros);
    }
  }
}

// Calls prefetch_stream for each chunk.
INLINE void widen_block(signed_block *block, const matrix *m, const char *panel, int type, int chunk, stream *ahead) {
  for (int c = 0; c < block->chunks; c++) {
    prefetch_stream(ahead);
    size_t k = (size_t)(block->first + c) * chunk;
    ivec(*out)[2] = block->weights + c * chunk / 4;
    if (is_nibbles(type)) {
      widen_nibbles(out, block->scales[c], m, panel, k, type, chunk);
    } else {
      UNROLLED for (int i = 0; i < chunk / 2; i++) out[i / 2][i % 2] = (ivec)((uvec)v_load(panel + k * PANEL + i * sizeof(vec)) ^ I8_FLIP);
    }
  }
}
