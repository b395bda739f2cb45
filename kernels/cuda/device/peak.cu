// The most that the device can read and multiply, to measure the other kernels against.
#include "tiles.cuh"

// Both kernels could store a result, so that their work is not optimised away, but never do.
KERNEL(256) peak_read(u32* result, const uint4* __restrict__ memory, int chunks) {
  u32 seen = 0;
  _Pragma("unroll 8") for (int chunk = blockIdx.x * blockDim.x + threadIdx.x; chunk < chunks; chunk += gridDim.x * blockDim.x) {
    const uint4 x = memory[chunk];
    seen |= x.x | x.y | x.z | x.w;
  }
  if (seen) *result = seen;
}

// Each warp does 8 independent products a round, of 2 × 16 × 8 × 16 operations each.
KERNEL(256) peak_multiply(float* result, int rounds, u32 operand) {
  FragmentSum sums[8];
  UNROLL for (int i = 0; i < 8; i++) sums[i] = {float(i)};
  for (int round = 0; round < rounds; round++) {
    UNROLL for (int i = 0; i < 8; i++) multiply_add<bf16>(sums[i], {operand, operand, operand, operand}, {operand, operand});
  }
  float total = 0;
  UNROLL for (int i = 0; i < 8; i++) total += sums[i].at[0];
  if (total < 0) *result = total;
}
