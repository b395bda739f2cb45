// What follows a linear layer's matmul: the weights' scales, the bias and the activation.
#pragma once

#include "operands.h"
#include "prefetch.h"

// x × sigmoid(y), which is SiLU when y is x.
INLINE vec times_sigmoid(vec x, vec y) { return x / (1 + v_exp2(y * -LOG2_E)); }

INLINE vec gelu(vec x) { return times_sigmoid(x, x * v_fma(x * x, v_splat(0.0713548163f), v_splat(1.59576912f))); }

INLINE vec relu(vec x) { return v_max((vec){0}, x); }

// x × Φ(x) is relu(x) - |x| × Φ(-|x|). A minimax polynomial gives the logarithm of Φ(-|x|), and the result within 6e-7.
INLINE vec exact_gelu(vec x) {
  vec a = v_abs(x), p = v_fma(v_splat(-0.000495731754f), a, v_splat(0.00725309849f));
  p = v_fma(p, a, v_splat(-0.0522813514f));
  p = v_fma(p, a, v_splat(-0.459459868f));
  p = v_fma(p, a, v_splat(-1.15104704f));
  return v_fma(-a, v_exp2(v_fma(p, a, v_splat(-1))), relu(x));
}

// For activations without a gate.
INLINE vec activate(vec x, int activation) {
  if (activation == ACTIVATION_IDENTITY) return x;
  if (activation == ACTIVATION_EXACT_GELU) return exact_gelu(x);
  if (activation == ACTIVATION_GELU) return gelu(x);
  return activation == ACTIVATION_TANH ? times_sigmoid(v_splat(2), 2 * x) - 1 : relu(x);
}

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
    } else if (activation == ACTIVATION_GEGLU) {
      v_store_first(out, n, exact_gelu(first) * second);
    } else {
      v_store_first(out, n, activate(first, activation));
      v_store_first(out + LANES, n - LANES, activate(second, activation));
    }
  }
}
