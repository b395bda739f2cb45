// Linear layers of integer weights with AMX. They give the same bits as op_linear.h: each chunk's sum is exact,
// and is then scaled and added in the same order.
//
// That scaling takes as long as the products, so the two overlap. A step multiplies one chunk of a tile of inputs,
// stores the sums of the step before, and scales those that are LAG steps old, whose stores have landed.
// Tile registers are not renamed, so steps take turns with two sets: sums in 0 and 1 and inputs in 4, or 2, 3 and 5.
// The weights are in 6 and 7.
#pragma once

#include "epilogue.h"
#include "share.h"
#include "signed_block.h"
#include "amx.h"

enum { LAG = 3 };

typedef ivec chunk_sums[TILE_ROWS][2];

// Where the products are. They run ahead into the next tile of inputs, so that the pipeline drains once in a block.
typedef struct {
  const linear_job *job;
  const signed_block *block;
  chunk_sums *newest, *older, *oldest;  // a step stores the first, and scales the last
  bool is_odd;
  int tile, end_tile, chunks_left;
  const char *inputs;
  size_t input_bytes;  // of a chunk
  const ivec *weights;
} pipeline;

INLINE void shape_integer_tiles(int rows, int chunk) {
  tile_shapes shapes = {.palette = 1};
  for (int i = 0; i < 4; i++) set_shape(&shapes, i, rows, sizeof(vec));
  for (int i = 4; i < 6; i++) set_shape(&shapes, i, rows, chunk);
  for (int i = 6; i < 8; i++) set_shape(&shapes, i, chunk / 4, sizeof(vec));
  shape_tiles(&shapes);
}

// After the last tile the steps repeat it, and their sums are not used.
INLINE void start_tile(pipeline *p, int chunk) {
  input_tile tile = tile_of(p->job, min(p->tile++, p->end_tile - 1));
  p->input_bytes = tile.rows * chunk, p->inputs = tile.packed + p->block->first * p->input_bytes;
  p->weights = *p->block->weights, p->chunks_left = p->block->chunks;
}

// A step's tile instructions come in four parts, between which the caller puts its vector instructions.
INLINE void run_part(const pipeline *p, int set, int part, int chunk) {
  int v = part / 2;
  if (part % 2 == 1) {
    TILE_STORE(2 * !set + v, &(*p->newest)[0][v], 2 * sizeof(ivec));
    return;
  }
  if (v == 0) TILE_LOAD(4 + set, p->inputs, chunk);
  TILE_LOAD(6 + v, p->weights + v, 2 * sizeof(ivec));
  TILE_ZERO(2 * set + v);
  TILE_DOT_SIGNED(2 * set + v, 4 + set, 6 + v);
}

// What a step scales: one chunk's sums, into a tile's totals.
typedef struct {
  vec (*totals)[2];
  int rows;
  const chunk_scale *input_scales;
  const vec *weight_scales;
} scaling;

INLINE void scale_part(const pipeline *p, scaling s, int part, int type) {
  UNROLLED for (int r = part_start(part, 4, TILE_ROWS); r < part_start(part + 1, 4, TILE_ROWS); r++) {
    if (r >= s.rows) break;
    vec scale = v_splat(s.input_scales[r].scale);
    UNROLLED for (int v = 0; v < 2; v++) {
      s.totals[r][v] = v_fma(v_from_int((*p->oldest)[r][v]), is_nibbles(type) ? scale * s.weight_scales[v] : scale, s.totals[r][v]);
    }
  }
}

INLINE void run_step_in(const pipeline *p, int set, scaling s, int type, int chunk) {
  run_part(p, set, 0, chunk), scale_part(p, s, 0, type);
  run_part(p, set, 1, chunk), scale_part(p, s, 1, type);
  run_part(p, set, 2, chunk), scale_part(p, s, 2, type);
  run_part(p, set, 3, chunk), scale_part(p, s, 3, type);
}

INLINE void run_step(pipeline *p, scaling s, int type, int chunk) {
  if (p->chunks_left == 0) start_tile(p, chunk);
  if (p->is_odd) {
    run_step_in(p, 1, s, type, chunk);
  } else {
    run_step_in(p, 0, s, type, chunk);
  }
  chunk_sums *spare = p->oldest;
  p->oldest = p->older, p->older = p->newest, p->newest = spare;
  p->is_odd = !p->is_odd, p->chunks_left--, p->inputs += p->input_bytes, p->weights += chunk / 2;
}

// Adds a block's products to a tile's totals, which stay in registers meanwhile.
INLINE void multiply_tile(vec kept[][2], pipeline *p, input_tile tile, int type, int chunk, stream *ahead) {
  const signed_block *block = p->block;
  vec totals[TILE_ROWS][2];
  UNROLLED for (int i = 0; i < 2 * TILE_ROWS; i++) totals[i / 2][i % 2] = (vec){0};
  if (block->first > 0) {
    UNROLLED for (int i = 0; i < 2 * TILE_ROWS; i++) totals[i / 2][i % 2] = kept[i / 2][i % 2];
  }
  const chunk_scale *scales = tile.scales + block->first * tile.rows;
  for (int c = 0, chunks = block->chunks; c < chunks; c++, scales += tile.rows) {
    prefetch_stream(ahead);
    vec weight_scales[2] = {block->scales[c][0], block->scales[c][1]};
    run_step(p, (scaling){totals, tile.rows, scales, weight_scales}, type, chunk);
  }
  UNROLLED for (int i = 0; i < 2 * TILE_ROWS; i++) kept[i / 2][i % 2] = totals[i / 2][i % 2];
}

INLINE void multiply_block(vec totals[][TILE_ROWS][2], const linear_job *job, task_share share, const signed_block *block, int type,
                           int chunk, stream *ahead) {
  chunk_sums stored[LAG];
  pipeline p = {.job = job, .block = block, .tile = share.first, .end_tile = share.first + share.tiles};
  p.newest = &stored[0], p.older = &stored[1], p.oldest = &stored[2];
  ROLLED for (int i = 0; i < LAG; i++) run_step(&p, (scaling){0}, type, chunk);
  bool is_last = (block->first + block->chunks) * chunk == job->m.depth;
  for (int i = 0; i < share.tiles; i++) {
    input_tile tile = tile_of(job, share.first + i);
    if (is_last) prefetch_outputs(job, tile, share.panel);
    multiply_tile(totals[i], &p, tile, type, chunk, ahead);
    if (is_last) tile_epilogue(job, *totals[i], tile, share.panel);
  }
}

// The weights that follow a block are prefetched evenly, while it is widened and while each tile passes over it.
INLINE void multiply_panel(const linear_job *job, task_share share, int type, int chunk) {
  const matrix *m = &job->m;
  int chunks = m->depth / chunk, blocks = ceil_div(m->depth, BLOCK_INPUTS), step = ceil_div(m->panel_bytes / chunks, share.tiles + 1);
  stream ahead = stream_from(share.weights + m->panel_bytes / blocks, step, suits_order(share, step));
  signed_block block;
  vec totals[AMX_BAND_TILES][TILE_ROWS][2];
  shape_integer_tiles(tile_of(job, share.first).rows, chunk);
  for (int b = 0; b < blocks; b++) {
    block.first = part_start(b, blocks, chunks), block.chunks = part_start(b + 1, blocks, chunks) - block.first;
    widen_block(&block, m, share.weights, type, chunk, &ahead);
    multiply_block(totals, job, share, &block, type, chunk, &ahead);
  }
  release_tiles();
}

static void linear_amx_task(const void *argument, int task, int thread) {
  const linear_job *job = argument;
  task_share share = share_of(job, task);
  if (job->m.encoding == TYPE_I8) {
    multiply_panel(job, share, TYPE_I8, CHUNK);
  } else if (job->m.encoding == TYPE_MX4) {
    multiply_panel(job, share, TYPE_MX4, SHORT_CHUNK);
  } else if (job->m.chunk == SHORT_CHUNK) {
    multiply_panel(job, share, TYPE_U4, SHORT_CHUNK);
  } else {
    multiply_panel(job, share, TYPE_U4, CHUNK);
  }
}
