// Reductions. Their order is fixed, so a step repeats bit for bit.
#pragma once
#include "numbers.cuh"

constexpr u32 ALL_LANES = 0xffffffff;

struct Sum {
  template <class T> INLINE T operator()(T a, T b) const { return a + b; }
};
struct Largest {
  template <class T> INLINE T operator()(T a, T b) const { return max(a, b); }
};

// Reduces each run of lanes, a power of two long, and gives the result to all of it.
template <class T, class Op> INLINE T reduce_lanes(T x, Op op, int lanes = 32) {
  UNROLL for (int distance = 1; distance < lanes; distance *= 2) x = op(x, __shfl_xor_sync(ALL_LANES, x, distance));
  return x;
}

// Gives every thread the block's result. A zero must leave that unchanged.
template <class T, class Op> INLINE T reduce_block(T x, Op op) {
  __shared__ T by_warp[32];
  const int lane = threadIdx.x % 32;
  x = reduce_lanes(x, op);
  __syncthreads();  // the last call's readers have finished
  if (lane == 0) by_warp[threadIdx.x / 32] = x;
  __syncthreads();
  return reduce_lanes(lane < blockDim.x / 32 ? by_warp[lane] : T(0), op);
}

// Scales a block's row so that its largest magnitude becomes limit. It returns that factor, and stores its
// inverse, which is NaN if the row has one.
INLINE float scale_row(u32 largest_bits, float limit, float* scale) {
  const float largest = __uint_as_float(reduce_block(largest_bits, Largest()));
  if (threadIdx.x == 0) *scale = largest / limit;
  return largest == 0 ? 0 : limit / largest;
}

// Integers that compare as their floats do, with both zeros alike.
INLINE u32 ordered(float x) {
  const u32 bits = __float_as_uint(__fadd_rn(x, 0));
  return bits ^ (int(bits) >> 31 | 0x80000000);
}
INLINE float unordered(u32 key) { return __uint_as_float(key ^ (int(~key) >> 31 | 0x80000000)); }

// An id and a number in one integer, the largest being the highest number and then the lowest id.
struct Ranked {
  u64 bits;

  static INLINE Ranked of(int id, float number) { return {u64(ordered(number)) << 32 | ~u32(id)}; }
  INLINE int id() const { return ~u32(bits); }
  INLINE float number() const { return unordered(bits >> 32); }
  INLINE Ranked best_in_block() const { return {reduce_block(bits, Largest())}; }
};
