// Converts a strip of a checkpoint's rows into a matrix, a block to a row.
#include "reduce.cuh"
#include "weights.cuh"

enum StoredType { F32, F16, BF16 };

struct StoredRow {
  const void* strip;
  int type, columns;

  INLINE Eight operator()(int column) const {
    const i64 index = i64(blockIdx.x) * columns + column;
    const int count = columns - column;
    if (type == F32) return load_some((const float*)strip + index, count);
    if (type == F16) return load_some((const f16*)strip + index, count);
    return columns % 16 == 0 ? load((const bf16*)strip + index) : load_some((const bf16*)strip + index, count);
  }
};

// Rows go row_step apart, which interleaves a gate with its partner. What rounding takes off goes
// to remainder, unless that is null.
KERNEL(128) pack_bf16(bf16* out, int stride, int row_step, const void* strip, int type, int columns, bf16* remainder) {
  const StoredRow stored{strip, type, columns};
  const i64 row = i64(blockIdx.x) * row_step * stride;
  for (int column = 8 * threadIdx.x; column < stride; column += 8 * blockDim.x) {
    Eight x = stored(column);
    store(out + row + column, x);
    if (!remainder) continue;
    UNROLL for (int i = 0; i < 8; i++) x[i] -= widen(bf16{u16(pair<bf16>(x[i], 0))});
    store(remainder + row + column, x);
  }
}

KERNEL(128) pack_int8(u8* out, int stride, int row_step, const void* strip, int type, int columns, float* scales) {
  const StoredRow stored{strip, type, columns};
  u32 largest_bits = 0;  // compared as integers, so that a NaN wins and shows in the scale
  for (int column = 8 * threadIdx.x; column < stride; column += 8 * blockDim.x) {
    const Eight x = stored(column);
    UNROLL for (int i = 0; i < 8; i++) largest_bits = max(largest_bits, __float_as_uint(x[i]) & 0x7fffffff);
  }
  const float largest = __uint_as_float(reduce_block(largest_bits, Largest()));
  const float factor = largest == 0 ? 0 : 127 / largest;
  const i64 row = i64(blockIdx.x) * row_step;
  if (threadIdx.x == 0) scales[row] = largest / 127;

  for (int column = 16 * threadIdx.x; column < stride; column += 16 * blockDim.x) {
    Eight left = stored(column), right = stored(column + 8);
    UNROLL for (int i = 0; i < 8; i++) left[i] *= factor, right[i] *= factor;
    *(uint4*)(out + row * stride + column) = Int8Weights::pack(left, right);
  }
}
