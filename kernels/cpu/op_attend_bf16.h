// Attention with AVX-512 BF16. Unlike words, BF16 needs no units, but it has only 8 significant bits.
#pragma once

#include "softmax_bf16.h"

enum { BF16_NAN = 0x7fc0 };

// A number beyond F16 becomes NaN, as in the other 16-bit caches. Returns whether the head has a NaN.
INLINE bool round_to_bf16(int16_t *out, const float *head, int size, float factor) {
  vec sum = {0};
  for (int i = 0; i < size; i += PANEL) {
    vec first = within_f16(v_load_first(head + i, size - i, 0) * factor);
    vec second = within_f16(v_load_first(head + i + LANES, size - i - LANES, 0) * factor);
    v_store(out + i, (vec)v_round_bf16(first, second));
    sum += first + second;
  }
  return v_has_nan(sum);
}

static void store_bf16(const rotate_job *job, char *keys, size_t offset, const float *key, const float *value) {
  int16_t rounded_key[MAX_HEAD_SIZE], rounded_value[MAX_HEAD_SIZE];
  round_to_bf16(rounded_key, key, job->kv.head_size, job->key_factor);
  if (round_to_bf16(rounded_value, value, job->kv.head_size, job->value_factor)) {
    // Rows that don't see a token still multiply its value by zero. A NaN key reaches only those that do.
    memset(rounded_value, 0, sizeof rounded_value);
    rounded_key[0] = BF16_NAN;
  }
  store_pairs(&job->kv, keys, offset, rounded_key, rounded_value);
}

static void store_bf16_task(const void *argument, int task, int thread) { rotate_store(argument, task, store_bf16); }

INLINE ivec add_pairs(ivec sums, ivec right, ivec left) { return (ivec)v_dot_bf16((vec)sums, right, left); }
INLINE vec pair_scores(ivec sums, const query *q, const float *units) { return (vec)sums; }

#include "pair_matmuls.h"

static void attend_bf16(block *b, const kv_layer *kv) {
  multiply_runs(b, kv, times_keys);
  for (int i = 0; i < b->count; i++) mask_scores(&b->queries[i], b);
  for (int i = 0; i < b->count; i++) softmax_bf16(&b->queries[i], b->first, b->end);
  multiply_runs(b, kv, times_values);
}

static void attend_bf16_task(const void *argument, int task, int thread) {
  attend(argument, task, thread, &(attention_kernel){2, round_query_to_bf16, attend_bf16});
}

#define BF16_CACHE {store_bf16_task, attend_bf16_task, .multiple = 2, .prompt_queries = PROMPT_QUERIES}
