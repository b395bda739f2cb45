// What comes before and after a product that cuBLASLt computes, which knows only plain BF16 and FP8.
#include "finish.cuh"
#include "weights.cuh"

// The scales wait for finish_product, so nothing is rounded here.
KERNEL(256) unpack_int8(uint4* __restrict__ out, const uint4* __restrict__ weights, int chunks) {
  const int chunk = blockIdx.x * blockDim.x + threadIdx.x;
  if (chunk >= chunks) return;
  const uint4 bytes = weights[chunk];
  out[2 * chunk] = Int8Weights::unpack_eight(bytes, 0);
  out[2 * chunk + 1] = Int8Weights::unpack_eight(bytes, 1);
}

// A block takes part of one row of weights.
KERNEL(128) unpack_int4(uint4* __restrict__ out, const uint4* __restrict__ weights, int row_chunks,
                        const u32* __restrict__ table, int group_shift, int first_row, int rows) {
  const int within = blockIdx.y * blockDim.x + threadIdx.x, chunk = blockIdx.x * row_chunks + within;
  if (within >= row_chunks) return;
  const uint4 w = weights[chunk];
  const u32 group = table[i64(32 * within >> group_shift) * rows + Int4Weights::place_in_table(first_row + blockIdx.x)];
  UNROLL for (int i = 0; i < 4; i++) {
    const auto pair = [&](u32 word) { return Int4Weights::pair(word, i, group); };
    out[4 * chunk + i] = {pair(w.x), pair(w.y), pair(w.z), pair(w.w)};
  }
}

// The products are those of some features, from first_feature on, with a token for each blockIdx.x.
KERNEL(256) finish_product(bf16* out, int out_stride, const float* scales, const float* token_scales, const float* bias,
                           int activation, const bf16* products, int first_feature, int features) {
  const int feature = 8 * (blockIdx.y * blockDim.x + threadIdx.x);
  if (feature >= features) return;
  const Finish finish{out, out_stride, AS_BF16, scales, token_scales, bias, activation};
  finish(load(products + i64(blockIdx.x) * features + feature), blockIdx.x, first_feature + feature);
}
