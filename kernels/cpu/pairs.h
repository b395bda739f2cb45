// Caches of 16-bit numbers in pairs, for instructions that sum two products in each lane. A head has its
// keys as [dimension / 2][token][2] and then its values as [token / 2][dimension][2].
#pragma once

#include "attend.h"

enum { PAIR_BYTES = 4 };

// One number at a time, since another thread may be storing the value's partner.
INLINE void store_pairs(const kv_layer *kv, char *keys, size_t offset, const int16_t *key, const int16_t *value) {
  size_t page_size = kv->page_size, size = kv->head_size;
  int16_t *values = (int16_t *)(keys + values_offset(kv)) + offset / 2 * 2 * size + offset % 2;
  _Pragma("GCC unroll 4") for (size_t d = 0; d < size; d += 2) {
    memcpy(keys + (d / 2 * page_size + offset) * PAIR_BYTES, key + d, PAIR_BYTES);
    values[2 * d] = value[d], values[2 * d + 2] = value[d + 1];
  }
}

// Only a cache of words has these.
INLINE float *key_units(const kv_layer *kv, const char *keys) { return (float *)(keys + 2 * values_offset(kv)); }

INLINE const char *paired_keys(const piece *p) { return p->keys + p->offset * PAIR_BYTES; }

// A query's weights overwrite the first half of its scores. This is where those of an even column go.
INLINE float *paired_weights(query *q, int column) { return q->scores + column / 2; }

// Consecutive pieces that meet the same queries.
typedef struct {
  const piece *first, *end;
} piece_run;

INLINE piece_run run_from(const block *b, const piece *first) {
  const piece *end = first, *last = b->pieces + b->piece_count;
  while (end < last && end->first == first->first && end->queries == first->queries) end++;
  return (piece_run){first, end};
}

#define EACH_RUN(run, b) for (piece_run run = run_from(b, (b)->pieces); run.first < run.end; run = run_from(b, run.end))
