// Attention over some of a query's positions, in a form that merges with the rest by log-sum-exp.
#pragma once
#include "heads.cuh"

// A query that has seen nothing has a top of minus infinity, which can't be subtracted from itself.
INLINE float finite_top(float top) { return top == -INF ? 0 : top; }

// Each position weighs 2^(score - top). A thread holds eight dimensions of the weighted values.
struct Partial {
  Eight sum;
  float top, mass;

  INLINE void absorb(const Partial& other) {
    const float higher = fmaxf(top, other.top);
    const float mine = fast_exp2(top - finite_top(higher)), theirs = fast_exp2(other.top - finite_top(higher));
    UNROLL for (int i = 0; i < 8; i++) sum[i] = sum[i] * mine + other.sum[i] * theirs;
    mass = mass * mine + other.mass * theirs;
    top = higher;
  }

  // Each query's partials end here once, so this is where its sink counts. The result stays in sum.
  INLINE void write_result(bf16* row, const Heads& heads, int head, int dimension, const float* sinks) {
    if (sinks) absorb({{}, sinks[head] * LOG2_E, 1});
    sum *= __fdividef(1, mass);
    bf16* to = row + head * heads.size + dimension;
    heads.size % 8 == 0 ? store(to, sum) : store_some(to, sum, heads.size - dimension);
  }
};

// Partial results in memory, a record for each partial and head: the sums, then top and mass.
struct Partials {
  float* records;
  int stride;  // of a head, which a record exceeds by 4

  INLINE float* record(int index) const { return records + i64(index) * (stride + 4); }

  INLINE Partial read(int index, int dimension) const {
    const float2 totals = *(const float2*)(record(index) + stride);
    return {load(record(index) + dimension), totals.x, totals.y};
  }

  INLINE void write(int index, int dimension, const Partial& partial) const {
    store(record(index) + dimension, partial.sum);
    if (dimension == 0) *(float2*)(record(index) + stride) = {partial.top, partial.mass};
  }
};
