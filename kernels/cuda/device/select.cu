// Gathers the rows that need logits, or pools an encoder's.
#include "reduce.cuh"
#include "step.cuh"

KERNEL(256) select_rows(const Step* step, uint4* out, const uint4* in, int row_chunks) {
  const i64 from = (*step)[step->outputs][blockIdx.x], to = blockIdx.x;
  for (int chunk = threadIdx.x; chunk < row_chunks; chunk += blockDim.x) out[to * row_chunks + chunk] = in[from * row_chunks + chunk];
}

// blockIdx.x is the output. A warp takes eight columns, and its lanes take the input's rows in turn.
KERNEL(256) mean_rows(const Step* step, bf16* __restrict__ out, const bf16* __restrict__ in, int stride) {
  const Span input = (*step)[step->inputs][blockIdx.x];
  const int lane = threadIdx.x % 32, column = (blockIdx.y * blockDim.x + threadIdx.x) / 32 * 8;
  if (column >= stride) return;
  Eight sum = {};
  for (int row = lane; row < input.rows; row += 32) sum += load(in + i64(input.first + row) * stride + column);
  UNROLL for (int i = 0; i < 8; i++) sum[i] = reduce_lanes(sum[i], Sum()) / input.rows;
  if (lane == 0) store(out + i64(blockIdx.x) * stride + column, sum);
}
