// Gathers the rows that need logits.
#include "step.cuh"

KERNEL(256) select_rows(const Step* step, uint4* out, const uint4* in, int row_chunks) {
  const i64 from = (*step)[step->outputs][blockIdx.x], to = blockIdx.x;
  for (int chunk = threadIdx.x; chunk < row_chunks; chunk += blockDim.x) out[to * row_chunks + chunk] = in[from * row_chunks + chunk];
}
