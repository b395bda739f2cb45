// Rounds the inputs of an FP8 product, with a scale for each token. add_norm can do the same.
#include "reduce.cuh"

KERNEL(512) quantize_inputs(e4m3* __restrict__ codes, float* __restrict__ scales, const bf16* __restrict__ in, int stride) {
  const i64 row = i64(blockIdx.x) * stride;
  u32 largest = 0;
  for (int column = 8 * threadIdx.x; column < stride; column += 8 * blockDim.x) largest = max(largest, load(in + row + column).largest_bits());
  const float factor = fit_row(largest, MAX_E4M3, scales + blockIdx.x);
  for (int column = 8 * threadIdx.x; column < stride; column += 8 * blockDim.x) {
    Eight x = load(in + row + column);
    x *= factor;
    store(codes + row + column, x);
  }
}
