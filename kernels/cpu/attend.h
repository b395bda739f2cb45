// Paged attention for a block of queries that share a KV head.
//
// Positions are cut into segments at fixed multiples of SEGMENT. Each gets its own softmax, and the
// results are folded together in order. Within a segment, shared pages are multiplied with all the
// block's queries at once, and a branch's own pages with that branch's queries. Both continue the
// same sums, so sharing changes the memory traffic and not one bit of the result.
//
// This file has what is the same for every type of cache. Each op_attend_*.h adds one type's arithmetic.
#pragma once

#include "rotate.h"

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
  float unit, weights_unit;  // of its vector and its weights, where those are integers
  const int32_t *pages;
} query;

// A prompt's rows find their pages in the L2 cache, and do best in whole tiles whose scores fit the L1.
enum { PROMPT_QUERIES = 28 - 28 % TILE_ROWS };

enum { PIECE_TOKENS = 32 };

// Up to PIECE_TOKENS consecutive tokens in one page, and the queries that meet them.
typedef struct {
  const char *keys;
  const char *later_keys;  // a segment further on, for prefetching
  int offset;              // in the page
  int16_t column, tokens;  // in the segment
  int16_t first, queries;
} piece;

typedef struct {
  int32_t number;  // of the job's blocks, from 1. Go clears it, so that a thread's next task of the same block need not load it.
  query queries[BLOCK_QUERIES + 16];  // AMX works on 16 at a time, and may pass the last
  int count, shared, head;
  int from, to;           // the positions that any query sees
  int start, first, end;  // the segment's first position, and its columns in use, in whole panels
  int piece_count;
  piece pieces[BLOCK_QUERIES * SEGMENT];
} block;

// The arithmetic for one type of cache.
typedef struct {
  int alignment;  // of pieces, in tokens
  // Rounds a query's vector in place, if not NULL.
  void (*round_query)(query *q, int head_size);
  // Adds the listed pieces to each query's segment field, which starts clear.
  void (*attend_pieces)(block *b, const kv_layer *kv);
} attention_kernel;

_Static_assert(sizeof(block) <= ATTEND_SCRATCH, "a block must fit its thread's scratch");
_Static_assert(sizeof(query) / CACHE_LINE % 2 == 1, "queries must spread over the cache's sets");

enum { QUERY_STRIDE = sizeof(query) / sizeof(float) };

INLINE const char *values_of(const piece *p, const kv_layer *kv) { return p->keys + values_offset(kv) + p->offset * token_bytes(kv); }

static void add_pieces(block *b, const kv_layer *kv, int first, int queries, int from, int to, int alignment) {
  const query *last = &b->queries[first + queries - 1];
  if (from >= to) return;
  from &= -alignment, to = (to + alignment - 1) & -alignment;
  for (int tokens; from < to; from += tokens) {
    int offset = from % kv->page_size, later = min(from + SEGMENT, last->to - 1);
    tokens = min(min(to - from, kv->page_size - offset), PIECE_TOKENS);
    const char *keys = keys_of(kv, last->pages[from / kv->page_size], b->head);
    const char *later_keys = keys_of(kv, last->pages[later / kv->page_size], b->head);
    b->pieces[b->piece_count++] = (piece){keys, later_keys, offset, from % SEGMENT, tokens, first, queries};
  }
}

// The end of the queries that continue the same sequence as the first.
INLINE int branch_end(const block *b, int first) {
  int end = first + 1;
  while (end < b->count && b->queries[end].pages == b->queries[first].pages) end++;
  return end;
}

static void list_pieces(block *b, const kv_layer *kv, int from, int to, int alignment) {
  b->piece_count = 0;
  add_pieces(b, kv, 0, b->count, from, min(to, b->shared), alignment);
  if (to <= b->shared) return;
  for (int first = 0, end; first < b->count; first = end) {
    end = branch_end(b, first);
    add_pieces(b, kv, first, end - first, max(max(from, b->shared), b->queries[first].from), min(to, b->queries[end - 1].to), alignment);
  }
}

INLINE void clear_state(float *state, int head_size) {
  state[STATE_TOP] = -INFINITY;
  state[STATE_TOTAL] = 0;
  clear_vectors(state + STATE_HEADER, ceil_div(head_size, LANES));
}

// Hides the columns that the query doesn't see, and notes the top score of the rest.
INLINE void mask_scores(query *q, const block *b) {
  int from = min(max(q->from - b->start, b->first), b->end), to = min(max(q->to - b->start, from), b->end);
  for (int i = b->first; i < from; i++) q->scores[i] = -INFINITY;
  for (int i = to; i < b->end; i += LANES) v_store(q->scores + i, v_splat(-INFINITY));
  q->segment[STATE_TOP] = from < to ? largest_of(q->scores + b->first, b->end - b->first) : 0;
}

// Leaves each query's softmax over one segment in its segment field.
static void attend_segment(block *b, const kv_layer *kv, int segment, const attention_kernel *kernel) {
  int start = segment * SEGMENT, from = max(start, b->from), to = min(start + SEGMENT, b->to);
  for (int i = 0; i < b->count; i++) clear_state(b->queries[i].segment, kv->head_size);
  if (from >= to) return;
  b->start = start, b->first = (from - start) / PANEL * PANEL, b->end = ceil_div(to - start, PANEL) * PANEL;
  list_pieces(b, kv, from, to, kernel->alignment);
  kernel->attend_pieces(b, kv);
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

static void load_block(block *b, const attend_job *job, query_block source, int head, const attention_kernel *kernel) {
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
    for (int d = 0; d < ceil_div(size, PANEL) * PANEL; d += LANES) {
      v_store(q->vector + d, v_load_first(vector + d, size - d, 0) * (job->scale * LOG2_E));
    }
    if (kernel->round_query) kernel->round_query(q, size);
  }
}

INLINE float *saved_state(const attend_job *job, int kv_head, int split, int n) {
  size_t queries = (size_t)job->qkv.rows * (job->kv.heads / job->kv.kv_heads);
  return job->states + ((kv_head * job->splits + split) * queries + n) * job->state_stride;
}

static void attend(const attend_job *job, int task, int thread, const attention_kernel *kernel) {
  int size = job->kv.head_size, head = task / job->splits / job->block_count;
  query_block source = job->blocks[task / job->splits % job->block_count];
  block *b = (block *)(job->scratch + (size_t)thread * ATTEND_SCRATCH);
  if (b->number != task / job->splits + 1) load_block(b, job, source, head, kernel);
  b->number = task / job->splits + 1;
  if (job->splits > 1) {
    int split = task % job->splits;
    attend_segment(b, &job->kv, b->from / SEGMENT + split, kernel);
    for (int i = 0; i < b->count; i++) {
      memcpy(saved_state(job, head, split, source.first + i), b->queries[i].segment, job->state_stride * sizeof(float));
    }
    return;
  }
  for (int i = 0; i < b->count; i++) start_state(job, head, source.first + i, b->queries[i].folded);
  for (int segment = b->from / SEGMENT; segment * SEGMENT < b->to; segment++) {
    attend_segment(b, &job->kv, segment, kernel);
    for (int i = 0; i < b->count; i++) fold(b->queries[i].folded, b->queries[i].segment, size);
  }
  for (int i = 0; i < b->count; i++) write_result(job, head, source.first + i, b->queries[i].folded);
}
