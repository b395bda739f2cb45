// Quantizes a matmul's inputs, where that could not be fused into the kernel that produced them.
#include "codes.cuh"

KERNEL(512) quantize_inputs(bf16* in, int stride, u8* codes, float* code_scales, int codes_shift) {
  bf16* row = in + i64(blockIdx.x) * stride;
  Codes{codes, code_scales, codes_shift}.store_row<16384>(stride, row, [&](int column) { return load(row + column); });
}
