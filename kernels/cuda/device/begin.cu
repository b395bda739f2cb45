// What precedes a step's operations.
#include "step.cuh"

// Fills in the placeholder tokens, and works out each row's rotations once for all the
// layers that have these frequencies.
KERNEL(128) begin_step(Step* step, const Candidate* previous_results, float* rotations, const float* frequencies, int pairs) {
  Row& row = step->rows()[blockIdx.x];
  if (threadIdx.x == 0 && row.placeholder >= 0) row.token = previous_results[row.placeholder].token;
  if (threadIdx.x >= pairs) return;

  // The angle is rounded to float32, as in transformers. The hardware's sine is exact enough only
  // within one turn, so whole turns come off first, with 2π in two parts.
  float angle = __fmul_rn(row.position, frequencies[threadIdx.x]);
  const float turns = rintf(angle * 0.15915494f);
  angle = fmaf(turns, 1.7484555e-7f, fmaf(turns, -6.2831855f, angle));
  float* cosine = rotations + blockIdx.x * 2 * pairs + threadIdx.x;
  cosine[0] = __cosf(angle);
  cosine[pairs] = __sinf(angle);
}

// A thread has the same place in every page, so the copies happen in order without any barrier.
KERNEL(256) copy_pages(const Step* step, int cache_group, uint4* cache, i64 layer_chunks, int page_chunks) {
  const int chunk = blockIdx.x * blockDim.x + threadIdx.x;
  if (chunk >= page_chunks) return;
  uint4* place = cache + blockIdx.y * layer_chunks + chunk;
  for (int i = 0; i < step->copies.count; i++) {
    const PageCopy copy = (*step)[step->copies][i];
    if (copy.cache == cache_group) place[i64(copy.to) * page_chunks] = place[i64(copy.from) * page_chunks];
  }
}
