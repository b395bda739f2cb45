// The top-k routing before the experts' matmuls, and the weighted sum after them. If real_rows is not
// null, rows from *real_rows on are padding, and are skipped.
#include "reduce.cuh"
#include "routing.cuh"

// A warp takes a row, and its lane k keeps the kth choice.
KERNEL(128) route(Routing* routing, u32* lists, float* router_weights, const int* real_rows, int rows, int top_k,
                  const float* __restrict__ scores, int stride, int experts, int run_length) {
  const int row = blockIdx.x * (blockDim.x / 32) + threadIdx.x / 32, lane = threadIdx.x % 32;
  if (row >= (real_rows ? *real_rows : rows)) return;
  scores += i64(row) * stride;

  Ranked own = {};
  u64 limit = ~0ull;
  _Pragma("unroll 1") for (int k = 0; k < top_k; k++) {
    u64 best = 0;
    _Pragma("unroll 4") for (int expert = lane; expert < experts; expert += 32) {
      const u64 bits = Ranked::of(expert, scores[expert]).bits;
      if (bits <= limit) best = max(best, bits);
    }
    best = reduce_lanes(best, Largest());
    if (lane == k) own = {best};
    limit = best - 1;
  }
  const float top = __shfl_sync(ALL_LANES, own.number(), 0), weight = lane < top_k ? fast_exp2((own.number() - top) * LOG2_E) : 0;
  const float total = reduce_lanes(weight, Sum());
  if (lane >= top_k) return;

  const int choice = row * top_k + lane, expert = own.id(), place = atomicAdd(routing->list_lengths + expert, 1);
  router_weights[choice] = weight / total;
  lists[expert * rows + place] = choice;
  if (place % run_length == 0) routing->runs()[atomicAdd(&routing->run_count, 1)] = {expert, place};
}

// A block adds up a row's results, in the order of its choices.
KERNEL(512) sum_experts(Routing* routing, const float* __restrict__ router_weights, const int* real_rows, int top_k,
                        bf16* __restrict__ out, int stride, const bf16* __restrict__ results) {
  if (blockIdx.x == 0) {
    for (int expert = threadIdx.x; expert < MAX_EXPERTS; expert += blockDim.x) routing->list_lengths[expert] = 0;
    if (threadIdx.x == 0) routing->run_count = 0;
  }
  if (real_rows && blockIdx.x >= *real_rows) return;

  const i64 row = blockIdx.x;
  _Pragma("unroll 1") for (int column = 8 * threadIdx.x; column < stride; column += 8 * blockDim.x) {
    Eight sum = {};
    _Pragma("unroll 4") for (int k = 0; k < top_k; k++) {
      Eight result = load(results + (row * top_k + k) * stride + column);
      result *= router_weights[row * top_k + k];
      sum += result;
    }
    store(out + row * stride + column, sum);
  }
}
