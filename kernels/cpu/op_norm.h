// Adds to the residual, and normalises the sum.
#pragma once

#include "norm.h"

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
    if (job->post) memcpy(sum, row_of(job->out, row), n * sizeof *sum);
  }
}
