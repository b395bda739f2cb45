// Loops that do nothing but read or multiply, to find the most that the processor can do of each.
#pragma once

#include "prefetch.h"

// Loads in order, with the kernels' own prefetching, or from several places at once: which is fastest
// depends on the processor.
INLINE ivec read_memory(const char *start, size_t bytes, int places, bool prefetching) {
  ivec any = {0};
  stream ahead = stream_from(start, PREFETCH_BYTES, false);
  for (size_t i = 0; i < bytes / places; i += PREFETCH_BYTES / places) {
    if (prefetching) prefetch_stream(&ahead);
    UNROLLED for (int place = 0; place < places; place++) {
      const char *from = start + place * (bytes / places) + i;
      if (places > 1) prefetch_range(from + PREFETCH_BYTES, PREFETCH_BYTES / places);
      UNROLLED for (int k = 0; k < PREFETCH_BYTES / places; k += CACHE_LINE) any |= (ivec)v_load(from + k);
    }
  }
  return any;
}

enum { PEAK_SUMS = 2 * TILE_ROWS };

// Returns the multiplications done. No sum starts like another, so that none can be optimised away.
INLINE double multiply_repeatedly(ivec *result, ivec seed, size_t rounds, int type) {
  ivec sums[PEAK_SUMS];
  UNROLLED for (int i = 0; i < PEAK_SUMS; i++) sums[i] = (ivec)v_from_int(seed + i);
  ivec factor = (ivec)v_from_int(seed + 1);
  _Pragma("GCC unroll 4") for (size_t round = 0; round < rounds; round++) {
    UNROLLED for (int i = 0; i < PEAK_SUMS; i++) {
      sums[i] = type == TYPE_F32 ? (ivec)v_fma((vec)sums[i], (vec)factor, (vec)factor) : peak_step(sums[i], factor);
    }
  }
  UNROLLED for (int i = 0; i < PEAK_SUMS; i++) *result ^= sums[i];
  return (double)rounds * PEAK_SUMS * (type == TYPE_F32 ? LANES : 4 * LANES);
}

static void peak_task(const void *argument, int task, int thread) {
  const peak_job *job = argument;
  const char *memory = job->memory + task * job->size;
  ivec result = {0}, seed = v_splat_int(job->seed);
  double work = job->size;
  switch (job->loop) {
    case PEAK_READ: result = read_memory(memory, job->size, 1, false); break;
    case PEAK_READ_PREFETCHING: result = read_memory(memory, job->size, 1, true); break;
    case PEAK_READ_FOUR: result = read_memory(memory, job->size, 4, false); break;
    case PEAK_READ_EIGHT: result = read_memory(memory, job->size, 8, false); break;
    case PEAK_INT8: work = 2 * multiply_repeatedly(&result, seed, job->size, TYPE_I8); break;
    case PEAK_FLOAT: work = 2 * multiply_repeatedly(&result, seed, job->size, TYPE_F32); break;
    default: work = 0;
  }
  volatile ivec kept __attribute__((unused)) = result;
  job->work[task] = work;
}
