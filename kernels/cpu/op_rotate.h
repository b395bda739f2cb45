// Rotary position embedding, and storing keys and values in their pages.
#pragma once

#include "op_norm.h"

// A head's keys in a page. Its values follow.
INLINE uint16_t *keys_of(const kv_layer *kv, int page, int head) {
  return kv->data + page * kv->page_stride + (size_t)head * 2 * kv->page_size * kv->head_size;
}

INLINE size_t values_offset(const kv_layer *kv) { return (size_t)kv->page_size * kv->head_size; }

static void normalize_and_rotate(float *head, int size, const norm *norm, const float *rotation) {
  if (norm->weight) normalize(head, head, size, norm);
  if (!rotation) return;
  for (int i = 0, half = size / 2; i < half; i += LANES) {
    int n = half - i;
    vec cos = v_load_first(rotation + i, n, 0), sin = v_load_first(rotation + half + i, n, 0);
    vec x = v_load_first(head + i, n, 0), y = v_load_first(head + half + i, n, 0);
    v_store_first(head + i, n, x * cos - y * sin);
    v_store_first(head + half + i, n, y * cos + x * sin);
  }
}

enum { HALF_NAN = 0x7e00 };

// Saturates, because one infinite key would turn its whole sequence into NaN.
// Returns whether the head has a NaN of its own.
static bool narrow(uint16_t out[MAX_HEAD_SIZE], const float *head, int size) {
  vec sum = {0};
  for (int i = 0; i < size; i += LANES) {
    vec x = v_min(v_splat(65504), v_max(v_splat(-65504), v_load_first(head + i, size - i, 0)));
    v_store_f16(out + i, x);
    sum += x;
  }
  return v_has_nan(sum);
}

static void rotate_store_task(const void *argument, int task, int thread) {
  const rotate_job *job = argument;
  const kv_layer *kv = &job->kv;
  int size = kv->head_size, queries = kv->heads / kv->kv_heads;
  int head = task % kv->kv_heads, first = task / kv->kv_heads * STORE_ROWS;
  for (int row = first; row < min(first + STORE_ROWS, job->qkv.rows); row++) {
    const float *rotation = job->rotations ? job->rotations + (size_t)row * size : NULL;
    float *heads = row_of(job->qkv, row);
    for (int q = head * queries; q < (head + 1) * queries; q++) {
      normalize_and_rotate(heads + q * size, size, &job->query_norm, rotation);
    }
    float *key = heads + (kv->heads + head) * size, *value = key + kv->kv_heads * size;
    normalize_and_rotate(key, size, &job->key_norm, rotation);

    uint16_t *keys = keys_of(kv, job->slots[row] / kv->page_size, head), halves[MAX_HEAD_SIZE];
    size_t offset = job->slots[row] % kv->page_size, page_size = kv->page_size;
    narrow(halves, key, size);
    for (int d = 0; d < size; d++) keys[d * page_size + offset] = halves[d];
    if (narrow(halves, value, size)) {
      // Rows that don't see a token still multiply its value by zero. A NaN key reaches only those that do.
      memset(halves, 0, sizeof halves);
      keys[offset] = HALF_NAN;
    }
    memcpy(keys + values_offset(kv) + offset * size, halves, size * sizeof *halves);
  }
}
