// Queries and weights in BF16, for a cache of BF16 pairs.
#pragma once

#include "bf16.h"
#include "pairs.h"

static void round_query_to_bf16(query *q, int head_size) {
  for (int d = 0; d < head_size; d += PANEL) {
    v_store(q->vector + d / 2, (vec)v_round_bf16(v_load(q->vector + d), v_load(q->vector + d + LANES)));
  }
}

INLINE void softmax_bf16(query *q, int first, int end) {
  vec top = v_splat(q->segment[STATE_TOP]), total = {0};
  _Pragma("GCC unroll 2") for (int i = first; i < end; i += PANEL) {
    vec earlier = v_exp2(v_load(q->scores + i) - top), later = v_exp2(v_load(q->scores + i + LANES) - top);
    v_store(paired_weights(q, i), (vec)v_round_bf16(earlier, later));
    total += earlier + later;
  }
  q->segment[STATE_TOTAL] = v_sum(total);
}
