// Attention with AMX, over a cache of BF16 pairs. Pages and heads are multiples of 32, and every piece is a
// whole aligned 32 tokens, so that a token meets the same others in a tile however the work is batched.
//
// Tiles 0 to 3 hold the sums of up to 32 queries and 32 columns, 4 and 5 the queries' side, and 6 and 7 the cache's.
#pragma once

#include "prefetch.h"
#include "softmax_bf16.h"
#include "amx.h"

enum { TILE_QUERIES = 2 * TILE_HEIGHT };

_Static_assert((int)PIECE_TOKENS == (int)PANEL, "a piece must be two tiles wide");

// Adds the products of 16 pairs. left is a field of the first query.
INLINE void multiply_tiles(const float *left, const char *right, size_t stride, int queries) {
  TILE_LOAD(4, left, sizeof(query));
  TILE_LOAD(6, right, stride);
  TILE_DOT_BF16(0, 4, 6);
  TILE_LOAD(7, right + sizeof(vec), stride);
  TILE_DOT_BF16(1, 4, 7);
  if (queries <= TILE_HEIGHT) return;
  TILE_LOAD(5, left + TILE_HEIGHT * QUERY_STRIDE, sizeof(query));
  TILE_DOT_BF16(2, 5, 6);
  TILE_DOT_BF16(3, 5, 7);
}

INLINE void store_sums_at(float *out, size_t stride, int queries) {
  TILE_STORE(0, out, stride * sizeof *out);
  TILE_STORE(1, out + LANES, stride * sizeof *out);
  if (queries <= TILE_HEIGHT) return;
  TILE_STORE(2, out + TILE_HEIGHT * stride, stride * sizeof *out);
  TILE_STORE(3, out + TILE_HEIGHT * stride + LANES, stride * sizeof *out);
}

// A tile is stored whole, so where its spare rows would land on another branch's queries, it goes through a copy.
INLINE void store_sums(float *out, int queries, bool has_room) {
  if (has_room || queries % TILE_HEIGHT == 0) {
    store_sums_at(out, QUERY_STRIDE, queries);
    return;
  }
  _Alignas(vec) float sums[TILE_QUERIES][PANEL];
  store_sums_at(*sums, PANEL, queries);
  for (int r = 0; r < queries; r++) memcpy(out + r * QUERY_STRIDE, sums[r], sizeof *sums);
}

INLINE void tiles_times_keys(const kv_layer *kv, piece_run run, query *q, int queries, bool has_room) {
  size_t stride = kv->page_size * PAIR_BYTES;
  for (const piece *p = run.first; p < run.end; p++) {
    TILE_ZERO(0);
    TILE_ZERO(1);
    TILE_ZERO(2);
    TILE_ZERO(3);
    for (int pair = 0; pair < kv->head_size / 2; pair += TILE_HEIGHT) {
      multiply_tiles(q->vector + pair, paired_keys(p) + pair * stride, stride, queries);
    }
    store_sums(q->scores + p->column, queries, has_room);
  }
}

INLINE void tiles_times_values(const kv_layer *kv, piece_run run, query *q, int queries, bool has_room) {
  for (int d = 0; d < kv->head_size; d += PANEL) {
    float *out = q->segment + STATE_HEADER + d;
    TILE_LOAD(0, out, sizeof(query));
    TILE_LOAD(1, out + LANES, sizeof(query));
    if (queries > TILE_HEIGHT) {
      TILE_LOAD(2, out + TILE_HEIGHT * QUERY_STRIDE, sizeof(query));
      TILE_LOAD(3, out + TILE_HEIGHT * QUERY_STRIDE + LANES, sizeof(query));
    }
    for (const piece *p = run.first; p < run.end; p++) {
      multiply_tiles(paired_weights(q, p->column), values_of(p, kv) + d * PAIR_BYTES, kv->head_size * PAIR_BYTES, queries);
    }
    store_sums(out, queries, has_room);
  }
}

INLINE void multiply_runs_in_tiles(block *b, const kv_layer *kv, void (*multiply)(const kv_layer *, piece_run, query *, int, bool)) {
  EACH_RUN(run, b) {
    for (int first = run.first->first, end = first + run.first->queries; first < end; first += TILE_QUERIES) {
      multiply(kv, run, &b->queries[first], min(end - first, TILE_QUERIES), end == b->count);
    }
  }
}

// The softmax takes longer than the matmuls, so it is what prefetches: this segment's values, and the next one's keys.
// A prompt's blocks find those in the L2 cache, where the blocks before them left them.
INLINE void prefetch_pieces(const piece *p, const piece *end, const kv_layer *kv) {
  for (; p < end; p++) {
    const char *values = values_of(p, kv), *keys = p->later_keys + p->offset * token_bytes(kv);
    for (size_t i = 0; i < PIECE_TOKENS * token_bytes(kv); i += CACHE_LINE) {
      __builtin_prefetch(values + i, 0, 2);
      __builtin_prefetch(keys + i, 0, 2);
    }
  }
}

static void attend_tiles(block *b, const kv_layer *kv) {
  multiply_runs_in_tiles(b, kv, tiles_times_keys);
  for (int i = 0; i < b->count; i++) mask_scores(&b->queries[i], b);
  bool is_prompt = b->count > TILE_HEIGHT && branch_end(b, 0) == b->count;
  for (int i = 0; i < b->count; i++) {
    if (!is_prompt) {
      prefetch_pieces(b->pieces + part_start(i, b->count, b->piece_count), b->pieces + part_start(i + 1, b->count, b->piece_count), kv);
    }
    softmax_bf16(&b->queries[i], b->first, b->end);
  }
  multiply_runs_in_tiles(b, kv, tiles_times_values);
}

static void attend_tiles_task(const void *argument, int task, int thread) {
  configure_tiles();
  attend(argument, task, thread, &(attention_kernel){PIECE_TOKENS, round_query_to_bf16, attend_tiles});
  release_tiles();
}
