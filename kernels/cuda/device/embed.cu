// Looks up each row's token, and perhaps its position and its type. A table with scales holds int8.
#include "step.cuh"
#include "weights.cuh"

INLINE Eight look_up(const void* table, const float* scales, i64 row, int stride, int column) {
  if (!scales) return load((const bf16*)table + row * stride + column);
  const uint4 bytes = ((const uint4*)table)[(row * stride + column) / 16];
  Eight x = widen_bf16(Int8Weights::unpack_eight(bytes, column / 8 % 2));
  UNROLL for (int i = 0; i < 8; i++) x[i] = __fmul_rn(x[i], scales[row]);
  return x;
}

KERNEL(256) embed(const Step* step, void* out, int precise, int stride, const void* tokens, const float* token_scales,
                  const void* positions, const float* position_scales, const void* types, const float* type_scales) {
  const Row& row = step->rows()[blockIdx.x];
  for (int column = 8 * threadIdx.x; column < stride; column += 8 * blockDim.x) {
    Eight x = look_up(tokens, token_scales, row.token, stride, column);
    if (positions) x += look_up(positions, position_scales, row.position, stride, column);
    if (types) x += look_up(types, type_scales, (*step)[step->types][blockIdx.x], stride, column);
    store_activations(out, precise, i64(blockIdx.x) * stride + column, x);
  }
}
