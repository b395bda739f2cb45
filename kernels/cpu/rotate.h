// Rotary position embedding, and storing keys and values in their pages.
#pragma once

#include "norm.h"

// The bytes of one token's key or value, for one head.
INLINE size_t token_bytes(const kv_layer *kv) { return (size_t)kv->head_size * (kv->type == TYPE_F8 ? 1 : 2); }
INLINE size_t values_offset(const kv_layer *kv) { return kv->page_size * token_bytes(kv); }

// A head's keys in a page. Its values follow.
INLINE char *keys_of(const kv_layer *kv, int page, int head) {
  return kv->data + page * kv->page_bytes + head * kv->head_bytes;
}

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

// An overflow becomes NaN, so that its request fails.
INLINE vec within_f16(vec x) { return v_select(v_abs(x) > 65504, v_splat(NAN), x); }

// E4M3 saturates, as its scales intend. Returns whether the head has a NaN.
INLINE bool narrow(char *out, const float *head, int size, float factor, int type) {
  vec sum = {0};
  for (int i = 0; i < size; i += LANES) {
    vec x = v_load_first(head + i, size - i, 0) * factor;
    if (type == TYPE_F8) {
      x = v_min(v_splat(448), v_max(v_splat(-448), x));
      v_store_f8(out + i, x);
    } else {
      x = within_f16(x);
      v_store_f16(out + 2 * i, x);
    }
    sum += x;
  }
  return v_has_nan(sum);
}

// Puts a token's key and value at an offset in the page that has these keys.
typedef void (*store_fn)(const rotate_job *job, char *keys, size_t offset, const float *key, const float *value);

INLINE void rotate_store(const rotate_job *job, int task, store_fn store) {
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
    store(job, keys_of(kv, job->slots[row] / kv->page_size, head), job->slots[row] % kv->page_size, key, value);
  }
}
