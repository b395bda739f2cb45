// What comes before and after a product that cuBLASLt computes, which knows only plain BF16.
#include "finish.cuh"
#include "weights.cuh"

// The scales wait for finish_product, so nothing is rounded here.
KERNEL(256) unpack_int8(uint4* __restrict__ out, const uint4* __restrict__ weights, int chunks) {
  const int chunk = blockIdx.x * blockDim.x + threadIdx.x;
  if (chunk >= chunks) return;
  const uint4 bytes = weights[chunk];
  out[2 * chunk] = Int8Weights::unpack_half(bytes, 0);
  out[2 * chunk + 1] = Int8Weights::unpack_half(bytes, 1);
}

// The products are those of some features, from first_feature on, with a token for each blockIdx.x.
KERNEL(256) finish_product(bf16* out, int out_stride, const float* scales, const float* bias, int activation,
                           const bf16* products, int first_feature, int features) {
  const int feature = 8 * (blockIdx.y * blockDim.x + threadIdx.x);
  if (feature >= features) return;
  const Finish finish{out, out_stride, AS_BF16, scales, bias, activation};
  finish(load(products + i64(blockIdx.x) * features + feature), blockIdx.x, first_feature + feature);
}
