// What comes before and after a matmul that cuBLASLt computes, which knows only plain BF16 and FP8.
#include "codes.cuh"
#include "epilogue.cuh"
#include "weights.cuh"

// The scales wait for matmul_epilogue, so nothing is rounded here.
template <class Weights> INLINE void unpack_bytes(uint4* __restrict__ out, const uint4* __restrict__ weights, int row_chunks) {
  const i64 within = blockIdx.y * blockDim.x + threadIdx.x, chunk = i64(blockIdx.x) * row_chunks + within;
  if (within >= row_chunks) return;
  const uint4 bytes = weights[chunk];
  out[2 * chunk] = Weights::unpack_eight(bytes, 0);
  out[2 * chunk + 1] = Weights::unpack_eight(bytes, 1);
}

// In each of these, a block takes part of one row of weights.
KERNEL(128) unpack_int8(uint4* out, const uint4* weights, int row_chunks) { unpack_bytes<Int8Weights>(out, weights, row_chunks); }
KERNEL(128) unpack_fp8(uint4* out, const uint4* weights, int row_chunks) { unpack_bytes<ByteWeights<Fp8Code>>(out, weights, row_chunks); }

KERNEL(128) unpack_int4(uint4* __restrict__ out, const uint4* __restrict__ weights, int row_chunks, const u32* __restrict__ table, int group_shift) {
  const i64 within = blockIdx.y * blockDim.x + threadIdx.x, chunk = i64(blockIdx.x) * row_chunks + within;
  if (within >= row_chunks) return;
  const uint4 w = weights[chunk];
  const u32 group = table[(32 * within >> group_shift) * gridDim.x + Int4Weights::place_in_table(blockIdx.x)];
  UNROLL for (int i = 0; i < 4; i++) {
    const auto pair = [&](u32 word) { return Int4Weights::pair(word, i, group); };
    out[4 * chunk + i] = {pair(w.x), pair(w.y), pair(w.z), pair(w.w)};
  }
}

// blockIdx.x is the token. sums may be the same memory as out, unless the activation is gated. If codes is
// not null, one block takes the whole row, and its result is the codes rather than out.
KERNEL(512, 3) matmul_epilogue(bf16* out, int out_stride, const float* scales, const float* token_scales, const float* bias, int activation,
                               const bf16* sums, int features, u8* codes, float* code_scales, int codes_shift) {
  const Scaling scaling{scales, token_scales, bias};
  const auto scaled = [&](int feature) {
    return feature < features ? scaling(load(sums + i64(blockIdx.x) * features + feature), blockIdx.x, feature) : Eight{};
  };
  const auto epilogue = [&](int column) -> Eight {
    const Eight x = scaled(is_gated(activation) ? 2 * column : column);
    if (!is_gated(activation)) return activate(x, activation);
    const float4 a = activate_gated(x, activation), b = activate_gated(scaled(2 * column + 8), activation);
    return {a.x, a.y, a.z, a.w, b.x, b.y, b.z, b.w};
  };
  bf16* row = out + i64(blockIdx.x) * out_stride;
  if (codes) {
    Codes{codes, code_scales, codes_shift}.store_row<16384>(out_stride, row, epilogue);
  } else if (const int column = 8 * (blockIdx.y * blockDim.x + threadIdx.x); column < out_stride) {
    store(row + column, epilogue(column));
  }
}
