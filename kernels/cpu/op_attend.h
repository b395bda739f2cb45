// Paged attention for a block of queries that share a KV head.
//
// Positions are cut into segments at fixed multiples of SEGMENT. Each gets its own softmax, and the
// results are folded together in order. Within a segment, shared pages are multiplied with all the
// block's queries at once, and a branch's own pages with that branch's queries. Both continue the
// same sums, so sharing changes the memory traffic and not one bit of the result.
#pragma once

#include "op_rotate.h"
#include "tile.h"

// A softmax in progress, in powers of two: the values, each weighted by 2^(score - top), summed.
enum { STATE_TOP, STATE_TOTAL, STATE_SIZE = STATE_HEADER + MAX_HEAD_SIZE };

// Matmuls read and write whole panels, whatever the page and head size. The excess lanes hold
// rubbish that is overwritten or ignored. The size is an odd number of cache lines, so that
// consecutive queries don't compete for the same sets.
typedef struct {
  _Alignas(CACHE_LINE) float vector[MAX_HEAD_SIZE];
  float scores[SEGMENT + 32];
  float segment[STATE_SIZE], folded[STATE_SIZE];
  int from, to;  // the positions it sees
  const int32_t *pages;
} query;

enum { PIECE_TOKENS = 32 };

// Up to PIECE_TOKENS consecutive tokens in one page, and the queries that meet them.
typedef struct {
  const char *keys;
  int offset, column, tokens;  // in the page; in the segment
  int first, queries;
} piece;

typedef struct {
  query queries[BLOCK_QUERIES];
  int count, shared, head;
  int from, to;  // the positions that any query sees
  int piece_count;
  piece pieces[BLOCK_QUERIES * SEGMENT];
} block;

_Static_assert(sizeof(block) <= ATTEND_SCRATCH, "a block must fit its thread's scratch");
_Static_assert(sizeof(query) / CACHE_LINE % 2 == 1, "queries must spread over the cache's sets");

enum { QUERY_STRIDE = sizeof(query) / sizeof(float) };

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

static void add_pieces(block *b, const kv_layer *kv, int first, int queries, int from, int to) {
  for (int tokens; from < to; from += tokens) {
    int offset = from % kv->page_size;
    tokens = min(min(to - from, kv->page_size - offset), PIECE_TOKENS);
    const char *keys = keys_of(kv, b->queries[first].pages[from / kv->page_size], b->head);
    b->pieces[b->piece_count++] = (piece){keys, offset, from % SEGMENT, tokens, first, queries};
  }
}

static void list_pieces(block *b, const kv_layer *kv, int from, int to) {
  b->piece_count = 0;
  add_pieces(b, kv, 0, b->count, from, min(to, b->shared));
  if (to <= b->shared) return;
  for (int first = 0, end; first < b->count; first = end) {
    for (end = first + 1; end < b->count && b->queries[end].pages == b->queries[first].pages;) end++;
    add_pieces(b, kv, first, end - first, max(max(from, b->shared), b->queries[first].from), min(to, b->queries[end - 1].to));
  }
}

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

INLINE const char *values_of(const piece *p, const kv_layer *kv) { return p->keys + values_offset(kv) + p->offset * head_bytes(kv); }

static void multiply_values(block *b, const kv_layer *kv, const char *next_keys) {
  for (int i = 0; i < b->piece_count; i++) {
    const piece *p = &b->pieces[i];
    query *q = &b->queries[p->first];
    query_matmul matmul = {q->segment + STATE_HEADER, q->scores + p->column, values_of(p, kv), head_bytes(kv), p->tokens, kv->head_size, true};
    multiply_piece(matmul, p->queries, i + 1 < b->piece_count ? values_of(p + 1, kv) : next_keys, kv->type);
  }
}

INLINE void clear_state(float *state, int head_size) {
  state[STATE_TOP] = -INFINITY;
  state[STATE_TOTAL] = 0;
  clear_vectors(state + STATE_HEADER, ceil_div(head_size, LANES));
}

// Turns scores into weights for the columns from first to end, which are multiples of LANES.
// Those that the query doesn't see get zero.
INLINE void softmax(query *q, int start, int first, int end) {
  int from = min(max(q->from - start, first), end), to = min(max(q->to - start, from), end);
  for (int i = first; i < from; i++) q->scores[i] = -INFINITY;
  for (int i = to; i < end; i += LANES) v_store(q->scores + i, v_splat(-INFINITY));
  float top = from < to ? largest_of(q->scores + first, end - first) : 0;
  vec total = {0};
  _Pragma("GCC unroll 4") for (int i = first; i < end; i += LANES) {
    vec weight = v_exp2(v_load(q->scores + i) - top);
    v_store(q->scores + i, weight);
    total += weight;
  }
  q->segment[STATE_TOP] = top;
  q->segment[STATE_TOTAL] = v_sum(total);
}

// Leaves each query's softmax over one segment in its segment field.
static void attend_segment(block *b, const kv_layer *kv, int segment) {
  int start = segment * SEGMENT, from = max(start, b->from), to = min(start + SEGMENT, b->to);
  for (int i = 0; i < b->count; i++) clear_state(b->queries[i].segment, kv->head_size);
  if (from >= to) return;
  list_pieces(b, kv, from, to);
  multiply_keys(b, kv);
  for (int i = 0; i < b->count; i++) {
    softmax(&b->queries[i], start, (from - start) / LANES * LANES, ceil_div(to - start, LANES) * LANES);
  }
  const query *q = &b->queries[0];
  multiply_values(b, kv, keys_of(kv, q->pages[min(to, q->to - 1) / kv->page_size], b->head));
}

INLINE void fold(float *state, const float *next, int head_size) {
  if (next[STATE_TOTAL] == 0) return;
  float top = larger(state[STATE_TOP], next[STATE_TOP]);
  vec old_share = v_exp2(v_splat(state[STATE_TOP] - top)), new_share = v_exp2(v_splat(next[STATE_TOP] - top));
  state[STATE_TOP] = top;
  state[STATE_TOTAL] = state[STATE_TOTAL] * old_share[0] + next[STATE_TOTAL] * new_share[0];
  for (int d = STATE_HEADER; d < STATE_HEADER + head_size; d += LANES) {
    v_store(state + d, v_fma(v_load(state + d), old_share, v_load(next + d) * new_share));
  }
}

// Where a KV head's query number n lies in a buffer.
INLINE float *head_of(const attend_job *job, buffer rows, int kv_head, int n) {
  int per_row = job->kv.heads / job->kv.kv_heads;
  return row_of(rows, n / per_row) + (kv_head * per_row + n % per_row) * job->kv.head_size;
}

// A sink starts the softmax as a position with no value would.
INLINE void start_state(const attend_job *job, int kv_head, int n, float *state) {
  int per_row = job->kv.heads / job->kv.kv_heads;
  clear_state(state, job->kv.head_size);
  if (job->sinks) state[STATE_TOP] = job->sinks[kv_head * per_row + n % per_row] * LOG2_E, state[STATE_TOTAL] = 1;
}

INLINE void write_result(const attend_job *job, int kv_head, int n, const float *state) {
  float *out = head_of(job, job->out, kv_head, n), scale = job->value_scale / state[STATE_TOTAL];
  for (int d = 0, size = job->kv.head_size; d < size; d += LANES) v_store_first(out + d, size - d, v_load(state + STATE_HEADER + d) * scale);
}

static void load_block(block *b, const attend_job *job, query_block source, int head) {
  int size = job->kv.head_size, per_row = job->kv.heads / job->kv.kv_heads;
  b->count = source.count, b->shared = source.shared, b->head = head;
  b->from = INT32_MAX, b->to = 0;
  for (int i = 0; i < b->count; i++) {
    query *q = &b->queries[i];
    int row = (source.first + i) / per_row;
    q->pages = job->pages + job->tables[row];
    q->to = job->positions[row] + 1;
    q->from = job->window > 0 ? max(q->to - job->window, 0) : 0;
    b->from = min(b->from, q->from), b->to = max(b->to, q->to);
    const float *vector = head_of(job, job->qkv, head, source.first + i);
    for (int d = 0; d < size; d += LANES) v_store(q->vector + d, v_load_first(vector + d, size - d, 0) * (job->scale * LOG2_E));
  }
}

INLINE float *saved_state(const attend_job *job, int kv_head, int split, int n) {
  size_t queries = (size_t)job->qkv.rows * (job->kv.heads / job->kv.kv_heads);
  return job->states + ((kv_head * job->splits + split) * queries + n) * job->state_stride;
}

static void attend_task(const void *argument, int task, int thread) {
  const attend_job *job = argument;
  int size = job->kv.head_size, head = task / job->splits / job->block_count;
  query_block source = job->blocks[task / job->splits % job->block_count];
  block *b = (block *)(job->scratch + (size_t)thread * ATTEND_SCRATCH);
  load_block(b, job, source, head);
  if (job->splits > 1) {
    int split = task % job->splits;
    attend_segment(b, &job->kv, b->from / SEGMENT + split);
    for (int i = 0; i < b->count; i++) {
      memcpy(saved_state(job, head, split, source.first + i), b->queries[i].segment, job->state_stride * sizeof(float));
    }
    return;
  }
  for (int i = 0; i < b->count; i++) start_state(job, head, source.first + i, b->queries[i].folded);
  for (int segment = b->from / SEGMENT; segment * SEGMENT < b->to; segment++) {
    attend_segment(b, &job->kv, segment);
    for (int i = 0; i < b->count; i++) fold(b->queries[i].folded, b->queries[i].segment, size);
  }
  for (int i = 0; i < b->count; i++) write_result(job, head, source.first + i, b->queries[i].folded);
}

static void merge_task(const void *argument, int task, int thread) {
  const attend_job *job = argument;
  int size = job->kv.head_size, head = task / job->block_count;
  query_block source = job->blocks[task % job->block_count];
  for (int i = 0; i < source.count; i++) {
    _Alignas(vec) float folded[STATE_SIZE];
    start_state(job, head, source.first + i, folded);
    for (int split = 0; split < job->splits; split++) fold(folded, saved_state(job, head, split, source.first + i), size);
    write_result(job, head, source.first + i, folded);
  }
}
