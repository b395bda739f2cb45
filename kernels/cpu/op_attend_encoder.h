// An encoder's attention, for a block of one input's queries in one head.
//
// Each query has a lane, so a softmax needs no sums across lanes, and keys and values are broadcast much as they lie
// in their rows. The block copies its keys and values a segment at a time, and keeps nothing afterwards.
//
// Sets with HAS_WORDS multiply pairs of 16-bit integers. A segment's keys and values have a unit for each dimension,
// and a query and its weights have their own, within the limits of op_attend_words.h. Other sets multiply floats.
#pragma once

#include <float.h>

#include "rotate.h"
#if HAS_WORDS
#include "op_attend_words.h"
enum { PER_LANE = 2 };
#else
enum { PER_LANE = 1 };
#endif

// A segment's keys, values and scores fit the L1 cache. A matmul's tile is so many keys, or dimensions of values.
enum { ENCODER_KEYS = 128, ENCODER_TILE = TILE_ROWS >= 8 ? 8 : 4 };

// A number for each query of a panel.
typedef vec lanes[2];

// A panel of queries, and their softmaxes in progress: the values, each weighted by 2^(score - top), summed.
typedef struct {
  lanes top, total, vectors[MAX_HEAD_SIZE], sums[MAX_HEAD_SIZE];
} query_panel;

typedef struct {
  int first, count;
  int width;  // of a head, padded with zeros to whole panels
  bool any_spoiled, spoiled[ENCODER_KEYS];
  // Keys are [token][dimension / PER_LANE], and values [token / PER_LANE][dimension].
  _Alignas(CACHE_LINE) float keys[ENCODER_KEYS * MAX_HEAD_SIZE], values[ENCODER_KEYS * MAX_HEAD_SIZE];
  float key_units[MAX_HEAD_SIZE], value_units[MAX_HEAD_SIZE];
} key_segment;

// The rows of a block that are yet to be prefetched: one head's results, and the next head's queries, keys and values.
typedef struct {
  const encoder_job *job;
  int row, end, column;
} rows_ahead;

typedef struct {
  key_segment segment;
  rows_ahead ahead;
  lanes operands[MAX_HEAD_SIZE], scores[ENCODER_KEYS];
  query_panel panels[ENCODER_QUERIES / PANEL];
} encoder_scratch;

_Static_assert(sizeof(encoder_scratch) <= ATTEND_SCRATCH, "a block must fit its thread's scratch");

#if HAS_WORDS

typedef ivec products;

INLINE products add_products(products sums, vec right, const float *left) { return v_dot_words(sums, (ivec)right, v_splat_four(left)); }

// Rounds two vectors to words, side by side in each lane. The addition leaves a word in the low bits.
INLINE vec paired_words(vec even, vec odd, vec factor) {
  vec shift = v_splat(0x1.8p23f);
  return (vec)(((uvec)v_fma(even, factor, shift) & 0xffff) | (uvec)v_fma(odd, factor, shift) << 16);
}

// Finds the units of a vector of dimensions, from the d-th on, and returns their reciprocals.
INLINE vec find_units(float *units, const float *const *heads, int count, int d, int size) {
  vec even = v_splat(NEGLIGIBLE), odd = even;
  for (int t = 0; t < count; t += 2) {
    even = v_max(v_abs(v_load_first(heads[t] + d, size - d, 0)), even);
    odd = v_max(v_abs(v_load_first(heads[t + 1] + d, size - d, 0)), odd);
  }
  vec unit = v_max(even, odd) * (1 / VALUE_LIMIT);
  v_store(units + d, unit);
  return 1 / unit;
}

INLINE void copy_heads(key_segment *s, const float *const *keys, const float *const *values, int count, int size) {
  int width = s->width;
  for (int d = 0; d < width; d += PANEL) {
    vec first = find_units(s->key_units, keys, count, d, size), second = find_units(s->key_units, keys, count, d + LANES, size);
    for (int t = 0; t < count; t++) {
      ivec x = v_round(v_load_first(keys[t] + d, size - d, 0) * first), y = v_round(v_load_first(keys[t] + d + LANES, size - d - LANES, 0) * second);
      v_store(s->keys + (t * width + d) / 2, (vec)v_pack_words(x, y));
    }
  }
  for (int d = 0; d < size; d += LANES) {
    vec factor = find_units(s->value_units, values, count, d, size);
    for (int t = 0; t < count; t += 2) {
      v_store(s->values + t / 2 * width + d, paired_words(v_load_first(values[t] + d, size - d, 0), v_load_first(values[t + 1] + d, size - d, 0), factor));
    }
  }
}

// Rounds one vector of each of n entries in place, given the sum and the largest of their magnitudes, and returns their unit.
INLINE vec round_operands(lanes *x, int v, int n, vec sum, vec largest) {
  vec unit = v_max(largest * (1 / WORD_LIMIT), sum * (1 / WEIGHTS_LIMIT)), factor = 1 / unit;
  _Pragma("GCC unroll 4") for (size_t i = 0; i < (size_t)n / 2; i++) x[i][v] = paired_words(x[2 * i][v], x[2 * i + 1][v], factor);
  return unit;
}

#else

typedef vec products;

INLINE products add_products(products sums, vec right, const float *left) { return v_fma(v_splat(*left), right, sums); }

INLINE void copy_heads(key_segment *s, const float *const *keys, const float *const *values, int count, int size) {
  for (int d = 0; d < s->width; d += LANES) {
    v_store(s->key_units + d, v_splat(1));
    v_store(s->value_units + d, v_splat(1));
    for (int t = 0; t < count; t++) {
      v_store(s->keys + t * s->width + d, v_load_first(keys[t] + d, size - d, 0));
      v_store(s->values + t * s->width + d, v_load_first(values[t] + d, size - d, 0));
    }
  }
}

INLINE vec round_operands(lanes *x, int v, int n, vec sum, vec largest) { return v_splat(1); }

#endif

// Queries that don't see a token still multiply its value by zero, so one that isn't finite becomes zeros, and is noted.
static void load_segment(key_segment *s, const encoder_job *job, const float *first_key) {
  static const float zeros[MAX_HEAD_SIZE + PANEL];
  const float *keys[ENCODER_KEYS], *values[ENCODER_KEYS];
  int size = job->head_size, padded = ceil_div(s->count, ENCODER_TILE) * ENCODER_TILE;
  s->width = ceil_div(size, PANEL) * PANEL, s->any_spoiled = false;
  for (int t = 0; t < padded; t++) keys[t] = values[t] = zeros, s->spoiled[t] = false;
  for (int t = 0; t < s->count; t++) {
    const float *key = first_key + t * job->qkv.stride, *value = key + job->out.width;
    vec sum = {0};
    for (int d = 0; d < size; d += LANES) sum += v_load_first(key + d, size - d, 0) + v_load_first(value + d, size - d, 0);
    if (v_has_nan(sum - sum)) {
      s->any_spoiled = s->spoiled[t] = true;
    } else {
      keys[t] = key, values[t] = value;
    }
  }
  copy_heads(s, keys, values, padded, size);
}

// Sets out to left × right, where left's rows and steps lie so far apart. There is at least one step.
INLINE void multiply_tile(lanes *out, const float *left, size_t row_stride, size_t step_stride, lanes *right, int steps) {
  products sums[ENCODER_TILE][2];
  UNROLLED for (int r = 0; r < ENCODER_TILE; r++) sums[r][0] = sums[r][1] = (products){0};
  lanes *end = right + steps;
  do {
    UNROLLED for (int r = 0; r < ENCODER_TILE; r++) {
      sums[r][0] = add_products(sums[r][0], right[0][0], left + r * row_stride);
      sums[r][1] = add_products(sums[r][1], right[0][1], left + r * row_stride);
    }
    left += step_stride;
  } while (++right < end);
  UNROLLED for (int i = 0; i < 2 * ENCODER_TILE; i++) out[i / 2][i % 2] = __builtin_convertvector(sums[i / 2][i % 2], vec);
}

// The tokens of a segment that a panel of queries meets, in whole tiles.
typedef struct {
  int from, to;
} token_range;

// A head's numbers lie a row apart, where the processor doesn't prefetch them.
INLINE void prefetch_row(rows_ahead *ahead, int size) {
  if (ahead->row == ahead->end) return;
  const encoder_job *job = ahead->job;
  const float *out = row_of(job->out, ahead->row) + ahead->column, *next = row_of(job->qkv, ahead->row++) + ahead->column + size;
  for (int d = 0; d < size; d += CACHE_LINE / sizeof(float)) {
    __builtin_prefetch(out + d, 0, 2);
    UNROLLED for (int part = 0; part < 3; part++) __builtin_prefetch(next + part * job->out.width + d, 0, 2);
  }
}

static void score_tokens(encoder_scratch *w, const query_panel *p, token_range range, int size) {
  const key_segment *s = &w->segment;
  int steps = ceil_div(size, PER_LANE), stride = s->width / PER_LANE;
  lanes unit;
  UNROLLED for (int v = 0; v < 2; v++) {
    vec sum = {0}, largest = v_splat(0x1p-100f);
    for (int d = 0; d < steps * PER_LANE; d++) {
      vec x = w->operands[d][v] = p->vectors[d][v] * s->key_units[d];
      sum += v_abs(x), largest = v_max(v_abs(x), largest);
    }
    unit[v] = round_operands(w->operands, v, steps * PER_LANE, sum, largest);
  }
  for (int t = range.from; t < range.to; t += ENCODER_TILE) {
    lanes sums[ENCODER_TILE];
    prefetch_row(&w->ahead, size);
    multiply_tile(sums, s->keys + t * stride, stride, 1, w->operands, steps);
    UNROLLED for (int i = 0; i < 2 * ENCODER_TILE; i++) w->scores[t + i / 2][i % 2] = sums[i / 2][i % 2] * unit[i % 2];
  }
}

// Hides padding, and the tokens beyond each query's reach. The first query is so many positions into the segment.
static void mask_tokens(encoder_scratch *w, token_range range, int query, int reach) {
  const key_segment *s = &w->segment;
  for (int t = range.from; t < range.to; t++) {
    if (t < s->count && !s->spoiled[t] && t - query <= reach && query + PANEL - 1 - t <= reach) continue;
    UNROLLED for (int v = 0; v < 2; v++) {
      vec distance = v_abs(v_from_int(v_lane_numbers() + (query + v * LANES - t)));
      vec score = t >= s->count ? v_splat(-INFINITY) : s->spoiled[t] ? v_splat(NAN) : w->scores[t][v];
      w->scores[t][v] = v_select(distance > (float)reach, v_splat(-INFINITY), score);
    }
  }
}

// Turns scores into weights, and adds the weighted values to the panel's sums.
static void weigh_tokens(encoder_scratch *w, query_panel *p, token_range range, int size) {
  const key_segment *s = &w->segment;
  lanes *weights = w->scores + range.from, tops[2], total = {0}, kept, unit;
  int count = range.to - range.from;
  UNROLLED for (int i = 0; i < 4; i++) tops[i / 2][i % 2] = v_splat(-FLT_MAX);
  for (int t = 0; t < count; t += 2) {
    UNROLLED for (int i = 0; i < 4; i++) tops[i / 2][i % 2] = v_max(weights[t + i / 2][i % 2], tops[i / 2][i % 2]);
  }
  lanes top = {v_max(tops[0][0], tops[1][0]), v_max(tops[0][1], tops[1][1])};
  _Pragma("GCC unroll 2") for (int t = 0; t < count; t++) {
    UNROLLED for (int v = 0; v < 2; v++) total[v] += weights[t][v] = v_exp2(weights[t][v] - top[v]);
  }
  UNROLLED for (int v = 0; v < 2; v++) {
    vec new_top = v_max(top[v], p->top[v]), share = v_exp2(top[v] - new_top);
    kept[v] = v_exp2(p->top[v] - new_top), unit[v] = round_operands(weights, v, count, total[v], v_splat(1)) * share;
    p->top[v] = new_top, p->total[v] = v_fma(p->total[v], kept[v], total[v] * share);
  }
  for (int d = 0; d < size; d += ENCODER_TILE) {
    lanes sums[ENCODER_TILE];
    multiply_tile(sums, s->values + range.from / PER_LANE * s->width + d, 1, s->width, weights, count / PER_LANE);
    UNROLLED for (int i = 0; i < 2 * ENCODER_TILE; i++) {
      vec *sum = &p->sums[d + i / 2][i % 2];
      *sum = v_fma(*sum, kept[i % 2], sums[i / 2][i % 2] * unit[i % 2] * s->value_units[d + i / 2]);
    }
  }
}

INLINE void transpose(vec x[LANES]) {
  UNROLLED for (int round = 0; round < __builtin_ctz(LANES); round++) {
    vec zipped[LANES];
    UNROLLED for (int i = 0; i < LANES / 2; i++) v_zip(x[i], x[i + LANES / 2], &zipped[2 * i], &zipped[2 * i + 1]);
    UNROLLED for (int i = 0; i < LANES; i++) x[i] = zipped[i];
  }
}

// Lanes past the last query repeat it.
static void start_panel(query_panel *p, const encoder_job *job, const float *query, int count) {
  for (int v = 0; v < 2; v++) {
    p->top[v] = v_splat(-FLT_MAX), p->total[v] = (vec){0};
    for (int d = 0, size = job->head_size; d < size; d += LANES) {
      vec x[LANES];
      UNROLLED for (int i = 0; i < LANES; i++) x[i] = v_load_first(query + min(v * LANES + i, count - 1) * job->qkv.stride + d, size - d, 0);
      transpose(x);
      UNROLLED for (int i = 0; i < LANES; i++) p->vectors[d + i][v] = x[i] * (job->scale * LOG2_E), p->sums[d + i][v] = (vec){0};
    }
  }
}

static void write_panel(const query_panel *p, const encoder_job *job, float *out, int count) {
  size_t stride = job->out.stride;
  for (int v = 0; v < 2; v++) {
    vec scale = 1 / p->total[v];
    for (int d = 0, size = job->head_size; d < size; d += LANES) {
      vec x[LANES];
      UNROLLED for (int i = 0; i < LANES; i++) x[i] = p->sums[d + i][v] * scale;
      transpose(x);
      UNROLLED for (int i = 0; i < LANES; i++) {
        if (v * LANES + i < count) v_store_first(out + (v * LANES + i) * stride + d, size - d, x[i]);
      }
    }
  }
}

static void attend_encoder_task(const void *argument, int task, int thread) {
  const encoder_job *job = argument;
  encoder_scratch *w = (encoder_scratch *)(job->scratch + (size_t)thread * ATTEND_SCRATCH);
  key_segment *s = &w->segment;
  encoder_block b = job->blocks[task / job->heads];
  int size = job->head_size, column = task % job->heads * size, reach = job->reach;
  for (int i = 0; i < b.count; i += PANEL) start_panel(&w->panels[i / PANEL], job, row_of(job->qkv, b.first + i) + column, b.count - i);
  w->ahead = (rows_ahead){job, b.first, b.first + b.count, column};
  int end = min(b.first + b.count + reach, b.input_end);
  for (s->first = max(b.first - reach, b.input_first); s->first < end; s->first += ENCODER_KEYS) {
    s->count = min(end - s->first, ENCODER_KEYS);
    load_segment(s, job, row_of(job->qkv, s->first) + job->out.width + column);
    for (int i = 0; i < b.count; i += PANEL) {
      int query = b.first + i - s->first, from = max(query - reach, 0), to = min(query + PANEL + reach, s->count);
      if (from >= to) continue;
      token_range range = {from / ENCODER_TILE * ENCODER_TILE, ceil_div(to, ENCODER_TILE) * ENCODER_TILE};
      score_tokens(w, &w->panels[i / PANEL], range, size);
      if (s->any_spoiled || range.to > s->count || reach < b.input_end - b.input_first) mask_tokens(w, range, query, reach);
      weigh_tokens(w, &w->panels[i / PANEL], range, size);
    }
  }
  for (int i = 0; i < b.count; i += PANEL) write_panel(&w->panels[i / PANEL], job, row_of(job->out, b.first + i) + column, b.count - i);
}

static void rotate_encoder_task(const void *argument, int row, int thread) {
  const encoder_job *job = argument;
  for (int head = 0, size = job->head_size; head < 2 * job->heads; head++) {
    normalize_and_rotate(row_of(job->qkv, row) + head * size, size, &(norm){0}, job->rotations + (size_t)row * size);
  }
}
