// The peak of AVX-512 BF16: see op_peak.h.
#pragma once

#include "bf16.h"

static void peak_bf16_task(const void *argument, int task, int thread) {
  const peak_job *job = argument;
  if (job->loop != PEAK_BF16) {
    avx512_kernels()->peak(argument, task, thread);
    return;
  }
  enum { SUMS = 16 };
  vec sums[SUMS], one = v_splat(job->seed + 1), total = {0};
  ivec ones = v_round_bf16(one, one);
  UNROLLED for (int i = 0; i < SUMS; i++) sums[i] = v_splat(job->seed + i);
  for (size_t round = 0; round < job->size; round++) {
    UNROLLED for (int i = 0; i < SUMS; i++) sums[i] = v_dot_bf16(sums[i], ones, ones);
  }
  UNROLLED for (int i = 0; i < SUMS; i++) total += sums[i];
  volatile vec kept __attribute__((unused)) = total;
  job->work[task] = 2.0 * job->size * SUMS * 2 * LANES;
}
