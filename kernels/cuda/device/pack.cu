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

// Rows go row_step apart, which interleaves gate and up. The rounding error goes
// to remainder, unless that is null.
KERNEL(128) pack_bf16(bf16* out, int stride, int row_step, const void* strip, int type, int columns, bf16* remainder) {
  const StoredRow stored{strip, type, columns};
  const i64 row = i64(blockIdx.x) * row_step * stride;
  for (int column = 8 * threadIdx.x; column < stride; column += 8 * blockDim.x) {
    Eight x = stored(column);
    store(out + row + column, x);
    if (!remainder) continue;
    UNROLL for (int i = 0; i < 8; i++) x[i] -= widen(narrow<bf16>(x[i]));
    store(remainder + row + column, x);
  }
}

KERNEL(128) pack_int8(u8* out, int stride, int row_step, const void* strip, int type, int columns, float* scales) {
  const StoredRow stored{strip, type, columns};
  const i64 row = i64(blockIdx.x) * row_step;
  u32 largest = 0;
  for (int column = 8 * threadIdx.x; column < stride; column += 8 * blockDim.x) largest = max(largest, stored(column).largest_bits());
  const float factor = scale_row(largest, 127, scales + row);

  for (int column = 16 * threadIdx.x; column < stride; column += 16 * blockDim.x) {
    const Eight x[] = {stored(column), stored(column + 8)};
    u32 words[4] = {};
    UNROLL for (int i = 0; i < 16; i++) words[i / 4] |= (__float2int_rn(x[i / 8][i % 8] * factor) & 0xff) << i % 4 * 8;
    *(uint4*)(out + row * stride + column) = order_bytes({words[0], words[1], words[2], words[3]});
  }
}

// The rest take rows of codes, as kernels.Tensor describes them.

KERNEL(128) pack_bytes(u8* out, int stride, int row_step, const u32* strip, int columns, float* scales) {
  const u32* stored = strip + blockIdx.x * (1 + (columns + 3) / 4);
  const i64 row = i64(blockIdx.x) * row_step;
  if (threadIdx.x == 0) scales[row] = __uint_as_float(stored[0]);
  const auto word = [&](int column) {
    const int count = columns - column;
    return count <= 0 ? 0 : stored[1 + column / 4] & ~0u >> 8 * max(4 - count, 0);
  };
  for (int column = 16 * threadIdx.x; column < stride; column += 16 * blockDim.x) {
    const uint4 bytes = {word(column), word(column + 4), word(column + 8), word(column + 12)};
    *(uint4*)(out + row * stride + column) = order_bytes(bytes);
  }
}

KERNEL(128) pack_int4(uint4* out, int columns, int row_step, const u32* strip, int groups, u32* table, int first_row, int rows) {
  const u32* stored = strip + blockIdx.x * (2 * groups + columns / 8);
  for (int group = threadIdx.x; group < groups; group += blockDim.x) {
    table[i64(group) * rows + Int4Weights::place_in_table(first_row + blockIdx.x * row_step)] =
        Int4Weights::group_word(__uint_as_float(stored[2 * group]), __uint_as_float(stored[2 * group + 1]));
  }
  out += i64(blockIdx.x) * row_step * (columns / 32);
  for (int chunk = threadIdx.x; chunk < columns / 32; chunk += blockDim.x) out[chunk] = Int4Weights::order(stored + 2 * groups + 4 * chunk);
}

KERNEL(128) pack_mxfp4(Mxfp4Weights::Block* out, int columns, int row_step, const u8* strip, float* factors, int first_row) {
  const int blocks = columns / 32, scale_bytes = (blocks + 3) & ~3, row = first_row + blockIdx.x * row_step;
  const u8* scales = strip + blockIdx.x * (scale_bytes + columns / 2);
  u32 top = 128;  // the scale that becomes the largest exponent
  for (int block = threadIdx.x; block < blocks; block += blockDim.x) top = max(top, u32(scales[block]));
  top = reduce_block(top, Largest());
  if (threadIdx.x == 0) factors[row] = __uint_as_float(top - 1 << 23);

  out += i64(row / 16) * blocks;
  for (int block = threadIdx.x; block < blocks; block += blockDim.x) {
    out[block].codes[row % 16] = Mxfp4Weights::order((const u32*)(scales + scale_bytes) + 4 * block);
    out[block].scales[row % 16] = scales[block] + 254 - top;
  }
}
