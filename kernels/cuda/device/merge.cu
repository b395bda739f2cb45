// Completes the rows whose attention was computed in several parts, a thread to eight dimensions.
#include "partial.cuh"
#include "step.cuh"

KERNEL(128) merge_attention(const Step* step, const Plan* plan, bf16* out, int out_stride, float* records, const float* sinks,
                            int head_count, int head_size) {
  const Heads heads{head_count, 0, head_size, 0};
  const Partials partials{records, heads.stride<f16>()};
  const Parts parts = (*step)[plan->parts][blockIdx.x];
  const int index = 8 * (blockIdx.y * blockDim.x + threadIdx.x), head = index / heads.stride<f16>(), dimension = index % heads.stride<f16>();
  if (parts.count < 2 || head >= head_count) return;

  Partial whole = partials.read(parts.first * head_count + head, dimension);
  _Pragma("unroll 4") for (int part = 1; part < parts.count; part++) {
    whole.absorb(partials.read((parts.first + part) * head_count + head, dimension));
  }
  whole.write_result(out + i64(blockIdx.x) * out_stride, heads, head, dimension, sinks);
}
