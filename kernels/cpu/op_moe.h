// What a mixture of experts needs besides the linear layers' matmuls.
#pragma once

static void grouped_task(const void *argument, int task, int thread) {
  const grouped_job *job = argument;
  int found = 0;
  for (int beyond = job->count; beyond - found > 1;) {
    int middle = (found + beyond) / 2;
    if (job->starts[middle] <= task) {
      found = middle;
    } else {
      beyond = middle;
    }
  }
  const linear_job *matmul = &job->matmuls[found];
  (job->packing ? matmul->pack : matmul->multiply)(matmul, task - job->starts[found], thread);
}

static void sum_experts_task(const void *argument, int row, int thread) {
  const sum_experts_job *job = argument;
  for (int i = 0, n = job->out.width; i < n; i += LANES) {
    vec sum = {0};
    for (int term = row * job->terms; term < (row + 1) * job->terms; term++) {
      sum = v_fma(v_load_first(row_of(job->in, job->rows[term]) + i, n - i, 0), v_splat(job->weights[term]), sum);
    }
    v_store_first(row_of(job->out, row) + i, n - i, sum);
  }
}
