// What timing needs: random operands, and the most that the device can read and multiply.
// Zeros would overstate it, since they draw less power and so let the clock run faster.
#include "tiles.cuh"

INLINE u32 scramble(u32 x) {
  UNROLL for (int i = 0; i < 2; i++) x = (x ^ x >> 15) * 0x9e3779b1;
  return x ^ x >> 15;
}

// The sum of four random bytes, moved and scaled to a mean of 0 and a deviation of 1.
INLINE float nearly_normal(u32 bytes) {
  const u32 pairs = (bytes & 0x00ff00ff) + (bytes >> 8 & 0x00ff00ff);
  return (float((pairs & 0xffff) + (pairs >> 16)) - 510) * (1 / 147.8f);
}

// A block to a row, whose columns from width on become zero. The stride is a multiple of 8.
KERNEL(256) fill_random(bf16* out, int width, int stride, int seed) {
  const u32 key = scramble(scramble(seed + 1) + blockIdx.x);
  for (int first = 8 * threadIdx.x; first < stride; first += 8 * blockDim.x) {
    Eight x;
    UNROLL for (int i = 0; i < 8; i++) x[i] = first + i < width ? nearly_normal(scramble(key + first + i)) : 0;
    store(out + i64(blockIdx.x) * stride + first, x);
  }
}

// Both peak kernels could store a result, so that their work is not optimised away, but hardly ever do.
KERNEL(256) peak_read(u32* result, const uint4* __restrict__ memory, int chunks) {
  u32 seen = 0;
  _Pragma("unroll 8") for (int chunk = blockIdx.x * blockDim.x + threadIdx.x; chunk < chunks; chunk += gridDim.x * blockDim.x) {
    const uint4 x = memory[chunk];
    seen ^= x.x ^ x.y ^ x.z ^ x.w;
  }
  if (seen == 1) *result = seen;
}

// Each warp does 8 independent products a round, of 2 × 16 × 8 × 16 operations each. A thread has 64 bytes of operands.
KERNEL(256) peak_multiply(float* result, const uint4* operands, int rounds) {
  FragmentA a[2];
  FragmentB b[4];
  UNROLL for (int i = 0; i < 2; i++) {
    const uint4 x = operands[4 * threadIdx.x + i], y = operands[4 * threadIdx.x + 2 + i];
    a[i] = {x.x, x.y, x.z, x.w}, b[2 * i] = {y.x, y.y}, b[2 * i + 1] = {y.z, y.w};
  }
  FragmentSum sums[8] = {};
  for (int round = 0; round < rounds; round++) {
    UNROLL for (int i = 0; i < 8; i++) multiply_add<bf16>(sums[i], a[i / 4], b[i % 4]);
  }
  float total = 0;
  UNROLL for (int i = 0; i < 8; i++) total += sums[i].at[0];
  if (total == INF) *result = total;
}
