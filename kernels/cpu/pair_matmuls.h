// Attention's two matmuls in vectors of pairs. The includer declares the arithmetic:
//   ivec add_pairs(ivec sums, ivec right, ivec left), where the sums may be the bits of floats, and
//   vec pair_scores(ivec sums, const query *q, const float *key_units).
//
// A tile of queries passes over a whole run of pieces. Reading keys prefetches their values, and reading
// values prefetches the next segment's keys, so that memory is busy during both.
#pragma once

#include "pairs.h"
#include "prefetch.h"

// One tile's work. Each tile prefetches its share of what each piece has to prefetch.
typedef struct {
  const kv_layer *kv;
  piece_run run;
  query *queries;
  size_t prefetch_start, prefetch_step;
} pair_tile;

enum { STEP_BYTES = PANEL * PAIR_BYTES };

// The loops that carry sums run at least once, or GCC keeps the sums in memory.
INLINE void multiply_pairs(ivec sums[][2], int rows, const float *left, const char *right, size_t stride, int pairs, lookahead *ahead) {
  const float *end = left + pairs;
  do {
    UNROLLED for (int line = 0; line < STEP_BYTES; line += CACHE_LINE) __builtin_prefetch(ahead->next + line, 0, 2);
    ahead->next += ahead->step;
    ivec first = (ivec)v_load(right), second = (ivec)v_load(right + sizeof(vec));
    UNROLLED for (int r = 0; r < rows; r++) {
      ivec x = v_splat_four(left + r * QUERY_STRIDE);
      sums[r][0] = add_pairs(sums[r][0], first, x);
      sums[r][1] = add_pairs(sums[r][1], second, x);
    }
    right += stride;
  } while (++left < end);
}

INLINE void tile_times_keys(const pair_tile *t, int rows) {
  const kv_layer *kv = t->kv;
  query *q = t->queries;
  for (const piece *p = t->run.first; p < t->run.end; p++) {
    lookahead ahead = {values_of(p, kv) + t->prefetch_start, t->prefetch_step};
    for (int token = 0; token < p->tokens; token += PANEL) {
      ivec sums[TILE_ROWS][2];
      UNROLLED for (int r = 0; r < rows; r++) sums[r][0] = sums[r][1] = (ivec){0};
      multiply_pairs(sums, rows, q->vector, paired_keys(p) + token * PAIR_BYTES, kv->page_size * PAIR_BYTES, kv->head_size / 2, &ahead);
      const float *units = key_units(kv, p->keys) + p->offset + token;
      float *out = q->scores + p->column + token;
      UNROLLED for (int i = 0; i < 2 * rows; i++) {
        v_store(out + i / 2 * QUERY_STRIDE + i % 2 * LANES, pair_scores(sums[i / 2][i % 2], &q[i / 2], units + i % 2 * LANES));
      }
    }
  }
}

INLINE void tile_times_values(const pair_tile *t, int rows) {
  const kv_layer *kv = t->kv;
  query *q = t->queries;
  for (int d = 0; d < kv->head_size; d += PANEL) {
    ivec sums[TILE_ROWS][2];
    float *out = q->segment + STATE_HEADER + d;
    UNROLLED for (int i = 0; i < 2 * rows; i++) sums[i / 2][i % 2] = (ivec)v_load(out + i / 2 * QUERY_STRIDE + i % 2 * LANES);
    size_t prefetched = t->prefetch_start + d / PANEL * (PIECE_TOKENS / 2) * t->prefetch_step;
    const piece *p = t->run.first;
    do {
      lookahead ahead = {p->later_keys + p->offset * token_bytes(kv) + prefetched, t->prefetch_step};
      multiply_pairs(sums, rows, paired_weights(q, p->column), values_of(p, kv) + d * PAIR_BYTES, kv->head_size * PAIR_BYTES, p->tokens / 2, &ahead);
    } while (++p < t->run.end);
    UNROLLED for (int i = 0; i < 2 * rows; i++) v_store(out + i / 2 * QUERY_STRIDE + i % 2 * LANES, (vec)sums[i / 2][i % 2]);
  }
}

typedef void (*pair_tile_fn)(const pair_tile *);

#define DEFINE_PAIR_TILES(rows)                                                        \
  static void times_keys_##rows(const pair_tile *t) { tile_times_keys(t, rows); } \
  static void times_values_##rows(const pair_tile *t) { tile_times_values(t, rows); }
#define LIST_TIMES_KEYS(rows) [rows] = times_keys_##rows,
#define LIST_TIMES_VALUES(rows) [rows] = times_values_##rows,

EACH_TILE_HEIGHT(DEFINE_PAIR_TILES)
static const pair_tile_fn times_keys[] = {EACH_TILE_HEIGHT(LIST_TIMES_KEYS)}, times_values[] = {EACH_TILE_HEIGHT(LIST_TIMES_VALUES)};

// Multiplies every run's queries, in tiles of near equal height, by times_keys or times_values.
static void multiply_runs(block *b, const kv_layer *kv, const pair_tile_fn *by_height) {
  EACH_RUN(run, b) {
    int queries = run.first->queries, tiles = ceil_div(queries, TILE_ROWS), height = queries / tiles, taller = queries % tiles;
    size_t share = PIECE_TOKENS * token_bytes(kv) / tiles;
    pair_tile t = {kv, run, &b->queries[run.first->first], 0, STEP_BYTES / tiles};
    for (int i = 0; i < tiles; i++) {
      by_height[height + (i < taller)](&t);
      t.queries += height + (i < taller), t.prefetch_start += share;
    }
  }
}
