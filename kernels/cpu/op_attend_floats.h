// Attention in float32, over a cache of F16 or F8. A head has its keys as [dimension][token] and then
// its values as [token][dimension], so that each is the right side of a matmul.
#pragma once

#include "attend.h"
#include "floats.h"

INLINE void store_floats(const rotate_job *job, char *keys, size_t offset, const float *key, const float *value, int type) {
  const kv_layer *kv = &job->kv;
  char narrowed[2 * MAX_HEAD_SIZE];
  size_t page_size = kv->page_size, size = kv->head_size, bytes = type_size(type);
  narrow(narrowed, key, size, job->key_factor, type);
  for (size_t d = 0; d < size; d++) memcpy(keys + (d * page_size + offset) * bytes, narrowed + d * bytes, bytes);
  if (narrow(narrowed, value, size, job->value_factor, type)) {
    // Rows that don't see a token still multiply its value by zero. A NaN key reaches only those that do.
    uint16_t nan = type == TYPE_F8 ? F8_NAN : F16_NAN;
    memset(narrowed, 0, sizeof narrowed);
    memcpy(keys + offset * bytes, &nan, bytes);
  }
  memcpy(keys + values_offset(kv) + offset * token_bytes(kv), narrowed, token_bytes(kv));
}

static void store_f16(const rotate_job *job, char *keys, size_t offset, const float *key, const float *value) {
  store_floats(job, keys, offset, key, value, TYPE_F16);
}

static void store_f8(const rotate_job *job, char *keys, size_t offset, const float *key, const float *value) {
  store_floats(job, keys, offset, key, value, TYPE_F8);
}

static void store_floats_task(const void *argument, int task, int thread) {
  const rotate_job *job = argument;
  rotate_store(job, task, job->kv.type == TYPE_F8 ? store_f8 : store_f16);
}

// out[rows][width] is set to, or gains, left[rows][depth] × right[depth][width]. out and left are
// fields of consecutive queries, and the stride of right is in bytes.
typedef struct {
  float *out;
  const float *left;
  const char *right;
  size_t stride;
  int depth, width;
  bool add;
  lookahead ahead;
} query_matmul;

// Does the next rows of a matmul.
INLINE void multiply_queries(query_matmul *p, int rows, int type) {
  lookahead ahead = p->ahead;
  for (int column = 0; column < p->width; column += PANEL) {
    float *out = p->out + column;
    vec sums[TILE_ROWS][2];
    UNROLLED for (int r = 0; r < rows; r++) sums[r][0] = sums[r][1] = (vec){0};
    if (p->add) {
      UNROLLED for (int r = 0; r < rows; r++) {
        sums[r][0] = v_load(out + r * QUERY_STRIDE);
        sums[r][1] = v_load(out + r * QUERY_STRIDE + LANES);
      }
    }
    multiply_floats(sums, rows, p->left, QUERY_STRIDE, p->right + column * type_size(type), p->stride, type, p->depth, &ahead);
    UNROLLED for (int r = 0; r < rows; r++) {
      v_store(out + r * QUERY_STRIDE, sums[r][0]);
      v_store(out + r * QUERY_STRIDE + LANES, sums[r][1]);
    }
  }
  p->ahead = ahead, p->out += rows * QUERY_STRIDE, p->left += rows * QUERY_STRIDE;
}

typedef void (*query_matmul_fn)(query_matmul *);

#define DEFINE_QUERY_MATMUL(rows, type) \
  static void query_matmul_##type##_##rows(query_matmul *p) { multiply_queries(p, rows, type); }
#define DEFINE_QUERY_MATMULS(rows) DEFINE_QUERY_MATMUL(rows, TYPE_F16) DEFINE_QUERY_MATMUL(rows, TYPE_F8)
#define LIST_QUERY_MATMULS(rows) [TYPE_F16][rows] = query_matmul_TYPE_F16_##rows, [TYPE_F8][rows] = query_matmul_TYPE_F8_##rows,

EACH_TILE_HEIGHT(DEFINE_QUERY_MATMULS)
static const query_matmul_fn query_matmuls[TYPES][TILE_ROWS + 1] = {EACH_TILE_HEIGHT(LIST_QUERY_MATMULS)};

// Multiplies tiles of near equal height, each of which prefetches its share of what the next piece will read.
INLINE void multiply_piece(query_matmul matmul, int queries, const char *next, int type) {
  int tiles = ceil_div(queries, TILE_ROWS), rows = queries / tiles, taller = queries % tiles;
  matmul.ahead = (lookahead){next, PREFETCH_STEPS * PANEL * type_size(type) / tiles};
  for (int t = 0; t < tiles; t++) query_matmuls[type][rows + (t < taller)](&matmul);
}

static void multiply_keys(block *b, const kv_layer *kv) {
  size_t bytes = type_size(kv->type);
  for (int i = 0; i < b->piece_count; i++) {
    const piece *p = &b->pieces[i];
    query *q = &b->queries[p->first];
    query_matmul matmul = {q->scores + p->column, q->vector, p->keys + p->offset * bytes, kv->page_size * bytes, kv->head_size, p->tokens, false};
    multiply_piece(matmul, p->queries, i + 1 < b->piece_count ? p[1].keys : b->pieces[0].keys + values_offset(kv), kv->type);
  }
}

static void multiply_values(block *b, const kv_layer *kv) {
  const query *any = &b->queries[0];
  const char *next_keys = keys_of(kv, any->pages[min(b->start + SEGMENT, any->to - 1) / kv->page_size], b->head);
  for (int i = 0; i < b->piece_count; i++) {
    const piece *p = &b->pieces[i];
    query *q = &b->queries[p->first];
    query_matmul matmul = {q->segment + STATE_HEADER, q->scores + p->column, values_of(p, kv), token_bytes(kv), p->tokens, kv->head_size, true};
    multiply_piece(matmul, p->queries, i + 1 < b->piece_count ? values_of(p + 1, kv) : next_keys, kv->type);
  }
}

INLINE void softmax_floats(query *q, const block *b) {
  mask_scores(q, b);
  vec top = v_splat(q->segment[STATE_TOP]), total = {0};
  _Pragma("GCC unroll 4") for (int i = b->first, end = b->end; i < end; i += LANES) {
    vec weight = v_exp2(v_load(q->scores + i) - top);
    v_store(q->scores + i, weight);
    total += weight;
  }
  q->segment[STATE_TOTAL] = v_sum(total);
}

static void attend_floats(block *b, const kv_layer *kv) {
  multiply_keys(b, kv);
  for (int i = 0; i < b->count; i++) softmax_floats(&b->queries[i], b);
  multiply_values(b, kv);
}

static void attend_floats_task(const void *argument, int task, int thread) {
  attend(argument, task, thread, &(attention_kernel){.alignment = 1, .attend_pieces = attend_floats});
}

#define FLOATS_CACHE {store_floats_task, attend_floats_task, .multiple = 1, .prompt_queries = PROMPT_QUERIES}
