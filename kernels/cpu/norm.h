// RMS and layer normalisation.
#pragma once

static void normalize(float *out, const float *in, int n, const norm *norm) {
  float mean = 0;
  if (norm->centered) {
    vec sum = {0};
    for (int i = 0; i < n; i += LANES) sum += v_load_first(in + i, n - i, 0);
    mean = v_sum(sum) / n;
  }
  vec squares = {0};
  for (int i = 0; i < n; i += LANES) {
    vec x = v_load_first(in + i, n - i, mean) - mean;
    squares = v_fma(x, x, squares);
  }
  float scale = 1 / sqrtf(v_sum(squares) / n + norm->epsilon);
  for (int i = 0; i < n; i += LANES) {
    vec x = (v_load_first(in + i, n - i, 0) - mean) * scale * v_load_first(norm->weight + i, n - i, 0);
    v_store_first(out + i, n - i, norm->bias ? x + v_load_first(norm->bias + i, n - i, 0) : x);
  }
}
