// Attention in 16-bit integers, which multiply twice as fast as float32 and round about as finely as F16.
// Each query, key, value and segment of weights has its own unit, chosen so that no sum can pass 32 bits.
// After its pairs, a head has the units of its keys and then those of its values.
#pragma once

#include "pairs.h"

// Adds to each lane the products of its two pairs of words.
INLINE ivec v_dot_words(ivec sum, ivec a, ivec b);
// Gives two vectors' numbers as words, in order.
INLINE ivec v_pack_words(ivec first, ivec second);

// A dot product is at most the product of its vectors' lengths, and a weighted sum at most the sum of the
// weights times the largest value. These limits are just under 2^15.5, 2^13 and 2^18, to allow for rounding.
#define WORD_LIMIT 32767.0f
#define LENGTH_LIMIT 46300.0f
#define VALUE_LIMIT 8191.0f
#define WEIGHTS_LIMIT 262000.0f
// Keeps units and their reciprocals finite.
#define NEGLIGIBLE 0x1p-100f

INLINE float *value_units(const kv_layer *kv, const char *keys) { return key_units(kv, keys) + kv->page_size; }

// Rounds n numbers, in whole panels, to words of the given unit. It may do so in place.
INLINE void round_to_words(void *words, const float *x, int n, float unit) {
  vec factor = v_splat(1 / unit);
  _Pragma("GCC unroll 2") for (int i = 0; i < n; i += PANEL) {
    v_store((int16_t *)words + i, (vec)v_pack_words(v_round(v_load(x + i) * factor), v_round(v_load(x + i + LANES) * factor)));
  }
}

INLINE float largest_magnitude(const float *x, int n) {
  vec largest = v_splat(NEGLIGIBLE);
  for (int i = 0; i < n; i += LANES) largest = v_max(v_abs(v_load(x + i)), largest);
  return v_largest(largest);
}

// Rounds a query or a key, and returns its unit, which is NaN unless every number is finite.
INLINE float round_by_length(void *words, const float *x, int n) {
  float largest = largest_magnitude(x, n), reciprocal = 1 / largest;
  vec squares = {0};
  for (int i = 0; i < n; i += LANES) {
    vec share = v_load(x + i) * reciprocal;
    squares = v_fma(share, share, squares);
  }
  float unit = largest * larger(1 / WORD_LIMIT, sqrtf(v_sum(squares)) / LENGTH_LIMIT);
  round_to_words(words, x, n, unit);
  return unit;
}

// Rounds a head as an F16 cache would, and pads it with zeros to whole panels. Returns whether it has a NaN.
INLINE bool round_to_f16(float *out, const float *head, int size, float factor) {
  char halves[2 * MAX_HEAD_SIZE];
  bool has_nan = narrow(halves, head, size, factor, TYPE_F16);
  for (int i = 0; i < ceil_div(size, PANEL) * PANEL; i += LANES) v_store(out + i, i < size ? v_load_f16(halves + 2 * i) : (vec){0});
  return has_nan;
}

// Rows that don't see a token still multiply its value by zero, so a NaN is kept in the key's unit alone.
static void store_words(const rotate_job *job, char *keys, size_t offset, const float *key, const float *value) {
  const kv_layer *kv = &job->kv;
  int size = kv->head_size;
  float rounded_key[MAX_HEAD_SIZE], rounded_value[MAX_HEAD_SIZE];
  int16_t key_words[MAX_HEAD_SIZE], value_words[MAX_HEAD_SIZE];
  round_to_f16(rounded_key, key, size, job->key_factor);
  bool has_nan = round_to_f16(rounded_value, value, size, job->value_factor);
  float key_unit = round_by_length(key_words, rounded_key, size), value_unit = largest_magnitude(rounded_value, size) / VALUE_LIMIT;
  round_to_words(value_words, rounded_value, size, value_unit);
  key_units(kv, keys)[offset] = has_nan ? NAN : key_unit;
  value_units(kv, keys)[offset] = value_unit;
  store_pairs(kv, keys, offset, key_words, value_words);
}

static void store_words_task(const void *argument, int task, int thread) { rotate_store(argument, task, store_words); }

INLINE ivec add_pairs(ivec sums, ivec right, ivec left) { return v_dot_words(sums, right, left); }

INLINE vec pair_scores(ivec sums, const query *q, const float *units) { return v_from_int(sums) * v_load(units) * q->unit; }

#include "pair_matmuls.h"

// Turns scores into weights, each times its value's unit, and finds the unit for those.
INLINE void softmax_words(query *q, int first, int end, const float *units) {
  vec top = v_splat(q->segment[STATE_TOP]), total = {0}, sum = {0}, largest = v_splat(NEGLIGIBLE);
  _Pragma("GCC unroll 2") for (int i = first; i < end; i += LANES) {
    vec weight = v_exp2(v_load(q->scores + i) - top), scaled = weight * v_load(units + i);
    v_store(q->scores + i, scaled);
    total += weight, sum += scaled, largest = v_max(scaled, largest);
  }
  q->segment[STATE_TOTAL] = v_sum(total);
  q->weights_unit = larger(v_sum(sum) * (1 / WEIGHTS_LIMIT), v_largest(largest) * (1 / WORD_LIMIT));
}

// Each pass takes all the queries, so that one's reductions overlap the next one's work.
static void weigh_words(block *b, const kv_layer *kv) {
  _Alignas(vec) float units[SEGMENT + PANEL] = {0};
  for (int i = 0; i < b->count; i++) mask_scores(&b->queries[i], b);
  const piece *p = b->pieces, *last = p + b->piece_count;
  for (int i = 0; i < b->count; i++) {
    for (; p < last && p->first <= i; p++) {
      const float *stored = value_units(kv, p->keys) + p->offset;
      for (int t = 0; t < p->tokens; t += LANES) v_store(units + p->column + t, v_load_first(stored + t, p->tokens - t, 0));
    }
    softmax_words(&b->queries[i], b->first, b->end, units);
  }
  for (query *q = b->queries; q < b->queries + b->count; q++) {
    round_to_words(paired_weights(q, b->first), q->scores + b->first, b->end - b->first, q->weights_unit);
  }
}

static void attend_words(block *b, const kv_layer *kv) {
  for (int i = 0; i < b->piece_count; i++) prefetch_range(key_units(kv, b->pieces[i].keys), 2 * PIECE_TOKENS * sizeof(float));
  multiply_runs(b, kv, times_keys);
  weigh_words(b, kv);
  multiply_runs(b, kv, times_values);
  for (query *q = b->queries; q < b->queries + b->count; q++) {
    float *sums = q->segment + STATE_HEADER;
    for (int d = 0; d < kv->head_size; d += LANES) v_store(sums + d, v_from_int((ivec)v_load(sums + d)) * q->weights_unit);
  }
}

static void round_query_to_words(query *q, int head_size) { q->unit = round_by_length(q->vector, q->vector, head_size); }

static void attend_words_task(const void *argument, int task, int thread) {
  attend(argument, task, thread, &(attention_kernel){2, round_query_to_words, attend_words});
}

#define WORDS_CACHE {store_words_task, attend_words_task, .multiple = 2, .prompt_queries = PROMPT_QUERIES, .unit_bytes = 2 * sizeof(float)}
