// Completes the rows whose attention was computed in several KV splits, a thread to eight dimensions.
// Given codes, a block takes a whole row and rounds it too; heads must then be multiples of eight.
#include "codes.cuh"
#include "partial.cuh"
#include "step.cuh"

KERNEL(512, 2) merge_attention(const Step* step, const Plan* plan, bf16* out, int out_stride, float* records, const float* sinks,
                               int head_count, int head_size, u8* codes, float* code_scales, int codes_shift) {
  const Heads heads{head_count, 0, head_size, 0};
  const int stride = heads.stride<f16>();
  const Partials partials{records, stride};
  const RowPartials own = (*step)[plan->partials][blockIdx.x];
  bf16* row = out + i64(blockIdx.x) * out_stride;
  const auto is_split = [&](int column) { return own.count > 1 && column < head_count * stride; };
  const auto merge = [&](int column) {
    const int head = column / stride, dimension = column % stride;
    Partial whole = partials.read(own.first * head_count + head, dimension);
    _Pragma("unroll 4") for (int i = 1; i < own.count; i++) {
      whole.absorb(partials.read((own.first + i) * head_count + head, dimension));
    }
    whole.write_result(row, heads, head, dimension, sinks);
    return whole.sum;
  };
  if (codes) {
    Codes{codes, code_scales, codes_shift}.store_row<4096>(out_stride, row, [&](int column) { return is_split(column) ? merge(column) : load(row + column); });
  } else if (const int column = 8 * (blockIdx.y * blockDim.x + threadIdx.x); is_split(column)) {
    merge(column);
  }
}
