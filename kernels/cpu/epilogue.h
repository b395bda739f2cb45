// What follows a linear layer's matmul: the weights' scales, the bias and the activation.
#pragma once

#include "operands.h"
#include "prefetch.h"

// x × sigmoid(y), which is SiLU when y is x.
INLINE vec times_sigmoid(vec x, vec y) { return x / (1 + v_exp2(y * -LOG2_E)); }

INLINE vec gelu(vec x) { return times_sigmoid(x, x * v_fma(x * x, v_splat(0.0713548163f), v_splat(1.59576912f))); }

INLINE vec clamped_swiglu(vec gate, vec up, vec limit) {
  gate = v_min(limit, gate);
  return times_sigmoid(gate, gate * 1.702f) * (v_max(-limit, v_min(limit, up)) + 1);
}

INLINE int outputs_per_panel(const matrix *m) { return is_gated(m) ? LANES : PANEL; }

// A tile's output rows lie far apart, so their cache lines are prefetched while the matmul runs.
INLINE void prefetch_outputs(const linear_job *job, input_tile tile, int panel) {
  int width = outputs_per_panel(&job->m);
  for (int r = 0; r < tile.rows; r++) prefetch_range(row_of(job->out, tile.first + r) + panel * width, job->span * width * sizeof(float));
}

// Applies the weights' scales, the bias and the activation, and stores the tile's outputs.
INLINE void tile_epilogue(const linear_job *job, const vec *sums, input_tile tile, int panel) {
  const float *scales = job->m.scales + panel * PANEL, *bias = job->m.bias + panel * PANEL;
  int activation = job->m.activation;
  int column = panel * outputs_per_panel(&job->m), n = job->out.width - column;
  for (int r = 0; r < tile.rows; r++) {
    float *out = row_of(job->out, tile.first + r) + column;
    vec first = v_fma(sums[2 * r], v_load(scales), v_load(bias));
    vec second = v_fma(sums[2 * r + 1], v_load(scales + LANES), v_load(bias + LANES));
    if (activation == ACTIVATION_SWIGLU) {
      v_store_first(out, n, times_sigmoid(first, first) * second);
    } else if (activation == ACTIVATION_CLAMPED) {
      v_store_first(out, n, clamped_swiglu(first, second, v_splat(job->m.limit)));
    } else {
      v_store_first(out, n, activation == ACTIVATION_GELU ? gelu(first) : first);
      v_store_first(out + LANES, n - LANES, activation == ACTIVATION_GELU ? gelu(second) : second);
    }
  }
}
