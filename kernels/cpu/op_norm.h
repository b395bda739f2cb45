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

static void add_norm_task(const void *argument, int task, int thread) {
  const add_norm_job *job = argument;
  int n = job->out.width;
  for (int row = task * NORM_ROWS; row < min((task + 1) * NORM_ROWS, job->out.rows); row++) {
    float *sum = row_of(job->residual, row);
    if (job->delta.data) {
      const float *delta = row_of(job->delta, row);
      for (int i = 0; i < n; i += LANES) {
        v_store_first(sum + i, n - i, v_load_first(sum + i, n - i, 0) + v_load_first(delta + i, n - i, 0));
      }
    }
    normalize(row_of(job->out, row), sum, n, &job->norm);
  }
}
