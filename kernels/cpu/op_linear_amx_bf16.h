// Linear layers of BF16 weights with AMX. Each part of an input row is a row of its own, and the parts' sums are
// added at the end, so that where a row lies in a tile changes nothing.
//
// Tiles 0 to 3 hold the sums of up to AMX_BF16_ROWS such rows and a panel, 4 and 5 the inputs, and 6 and 7 the weights.
#pragma once

#include "epilogue.h"
#include "share.h"
#include "amx.h"

// Rows whose epilogue has yet to run. It runs a row at a time among the next rows' products, which hide it.
typedef struct {
  int next, end;
  const vec *sums;  // [row][part][vector]
} waiting_rows;

INLINE void finish_row(const linear_job *job, waiting_rows *waiting, int panel) {
  vec sums[2] = {waiting->sums[0], waiting->sums[1]};
  if (job->m.parts == 2) sums[0] += waiting->sums[2], sums[1] += waiting->sums[3];
  tile_epilogue(job, sums, (input_tile){.first = waiting->next, .rows = 1}, panel);
  waiting->next++, waiting->sums += 2 * job->m.parts;
}

INLINE void shape_bf16_tiles(int rows) {
  tile_shapes shapes = {.palette = 1};
  for (int half = 0; half * TILE_HEIGHT < rows; half++) {
    int height = min(rows - half * TILE_HEIGHT, TILE_HEIGHT);
    set_shape(&shapes, 2 * half, height, sizeof(vec));
    set_shape(&shapes, 2 * half + 1, height, sizeof(vec));
    set_shape(&shapes, 4 + half, height, sizeof(vec));
  }
  set_shape(&shapes, 6, TILE_HEIGHT, sizeof(vec));
  set_shape(&shapes, 7, TILE_HEIGHT, sizeof(vec));
  shape_tiles(&shapes);
}

// Each load comes as late as it can, since it must wait for the products that read the same tile.
INLINE void multiply_bf16_chunk(const ivec *inputs, const ivec *weights, bool both_halves) {
  TILE_STREAM(4, inputs, sizeof *inputs);
  TILE_LOAD(6, weights, 2 * sizeof *weights);
  TILE_DOT_BF16(0, 4, 6);
  TILE_LOAD(7, weights + 1, 2 * sizeof *weights);
  TILE_DOT_BF16(1, 4, 7);
  if (!both_halves) return;
  TILE_STREAM(5, inputs + TILE_HEIGHT, sizeof *inputs);
  TILE_DOT_BF16(2, 5, 6);
  TILE_DOT_BF16(3, 5, 7);
}

// Leaves the sums' tiles at zero, as shape_tiles does.
INLINE void take_bf16_sums(vec sums[][2], bool both_halves) {
  TILE_STORE(0, &sums[0][0], sizeof *sums);
  TILE_ZERO(0);
  TILE_STORE(1, &sums[0][1], sizeof *sums);
  TILE_ZERO(1);
  if (!both_halves) return;
  TILE_STORE(2, &sums[TILE_HEIGHT][0], sizeof *sums);
  TILE_ZERO(2);
  TILE_STORE(3, &sums[TILE_HEIGHT][1], sizeof *sums);
  TILE_ZERO(3);
}

static void linear_amx_bf16_task(const void *argument, int task, int thread) {
  const linear_job *job = argument;
  task_share share = share_of(job, task);
  int chunks = job->m.depth / SHORT_CHUNK, parts = job->m.parts, tallest = tile_of(job, share.first).rows * parts;
  bool both_halves = tallest > TILE_HEIGHT;
  vec sums[AMX_BF16_ROWS][2];
  waiting_rows waiting = {0};
  shape_bf16_tiles(tallest);
  stream ahead = weights_ahead(job, share, chunks);
  for (int i = 0; i < share.tiles; i++) {
    input_tile tile = tile_of(job, share.first + i);
    const ivec *inputs = (const ivec *)tile.packed, *weights = (const ivec *)share.weights;
    prefetch_outputs(job, tile, share.panel);
    for (int chunk = 0; chunk < chunks; chunk++, inputs += tile.rows * parts, weights += SHORT_CHUNK) {
      prefetch_stream(&ahead);
      multiply_bf16_chunk(inputs, weights, both_halves);
      if (waiting.next < waiting.end) finish_row(job, &waiting, share.panel);
    }
    while (waiting.next < waiting.end) finish_row(job, &waiting, share.panel);
    take_bf16_sums(sums, both_halves);
    waiting = (waiting_rows){tile.first, tile.first + tile.rows, *sums};
  }
  release_tiles();
  while (waiting.next < waiting.end) finish_row(job, &waiting, share.panel);
}
