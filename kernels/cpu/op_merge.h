// Folds together the segments that attention shared out among tasks.
#pragma once

#include "attend.h"

static void merge_task(const void *argument, int task, int thread) {
  const attend_job *job = argument;
  int size = job->kv.head_size, head = task / job->block_count;
  query_block source = job->blocks[task % job->block_count];
  for (int i = 0; i < source.count; i++) {
    _Alignas(vec) float folded[STATE_SIZE];
    start_state(job, head, source.first + i, folded);
    for (int split = 0; split < job->splits; split++) fold(folded, saved_state(job, head, split, source.first + i), size);
    write_result(job, head, source.first + i, folded);
  }
}
