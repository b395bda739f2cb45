// A block's accumulators: a tile of features × tokens in its warps' registers, its split-K reduction and its output.
#pragma once
#include "tiles.cuh"

// The compiler may ignore a request to unroll, and registers can't be indexed.
template <int COUNT, class Body> INLINE void unrolled(Body body) {
  if constexpr (COUNT > 1) unrolled<COUNT - 1>(body);
  body(COUNT - 1);
}

template <int TOKENS, int FEATURES, int FEATURE_WARPS, int TOKEN_WARPS> struct Accumulators {
  static constexpr int THREADS = 32 * FEATURE_WARPS * TOKEN_WARPS;
  static constexpr int WARP_FEATURES = FEATURES / FEATURE_WARPS, WARP_TOKENS = TOKENS / TOKEN_WARPS;
  static constexpr int M = WARP_FEATURES / 16, N = WARP_TOKENS / 8;

  const int tokens, features, first_token, first_feature;
  const int lane = threadIdx.x % 32, warp = threadIdx.x / 32;
  const int warp_feature = warp % FEATURE_WARPS * WARP_FEATURES, warp_token = warp / FEATURE_WARPS % TOKEN_WARPS * WARP_TOKENS;
  FragmentSum sums[M][N] = {};

  INLINE bool has_tokens(int n) const { return 8 * n < tokens - first_token - warp_token; }

  // Each split-K slice stores its partial sums. The last to finish adds them all, in slice order so
  // that the result is deterministic, and it alone returns true.
  INLINE bool reduce_split_k(float4* partials, u32* arrivals) {
    constexpr int SPLIT_SIZE = M * N * THREADS;
    partials += blockIdx.x * gridDim.y * SPLIT_SIZE + threadIdx.x;
    UNROLL for (int n = 0; n < N; n++) {
      UNROLL for (int m = 0; m < M; m++) {
        const float* sum = sums[m][n].at;
        if (has_tokens(n)) __stcg(partials + blockIdx.y * SPLIT_SIZE + (n * M + m) * THREADS, {sum[0], sum[1], sum[2], sum[3]});
        sums[m][n] = {};
      }
    }
    __threadfence();
    __syncthreads();
    // The count wraps to zero, ready for the next matmul.
    if (!__syncthreads_or(threadIdx.x == 0 && atomicInc(arrivals + blockIdx.x, gridDim.y - 1) == gridDim.y - 1)) return false;
    __threadfence();

    _Pragma("unroll (M * N <= 2 ? 4 : 1)") for (int split = 0; split < gridDim.y; split++, partials += SPLIT_SIZE) {
      UNROLL for (int n = 0; n < N; n++) {
        UNROLL for (int m = 0; m < M; m++) {
          const float4 part = has_tokens(n) ? __ldcg(partials + (n * M + m) * THREADS) : float4{};
          float* sum = sums[m][n].at;
          sum[0] += part.x, sum[1] += part.y, sum[2] += part.z, sum[3] += part.w;
        }
      }
    }
    return true;
  }

  // A warp transposes its sums through shared memory, so that each thread's epilogue gets eight adjacent features.
  template <class Functor> INLINE void write(const Functor& epilogue) const {
    constexpr int STRIDE = WARP_FEATURES + 4, RUNS = WARP_FEATURES / 8;
    constexpr int PASS_TOKENS = WARP_TOKENS < 32 ? WARP_TOKENS : 32;
    float* staged = (float*)shared_bytes + warp * PASS_TOKENS * STRIDE;
    UNROLL for (int first = 0; first < WARP_TOKENS; first += PASS_TOKENS) {
      UNROLL for (int n = 0; n < PASS_TOKENS / 8; n++) {
        UNROLL for (int m = 0; m < M; m++) {
          UNROLL for (int i = 0; i < 4; i++) {
            staged[(8 * n + lane % 4 * 2 + i % 2) * STRIDE + 16 * m + lane / 4 + i / 2 * 8] = sums[m][first / 8 + n].at[i];
          }
        }
      }
      __syncwarp();
      const int column = lane % RUNS * 8, feature = first_feature + warp_feature + column;
      const int token = first_token + warp_token + first, rows = feature < features ? min(PASS_TOKENS, tokens - token) : 0;
      _Pragma("unroll 1") for (int row = lane / RUNS; row < rows; row += 32 / RUNS) {
        epilogue(load(staged + row * STRIDE + column), token + row, feature);
      }
      __syncwarp();
    }
  }
};

// Gives a block's tile along the tokens and along the features. Blocks that run together cover a
// band of tokens, whose activations then stay in the L2 cache.
INLINE uint2 swizzle_tiles(u32 token_tiles, u32 feature_tiles) {
  constexpr u32 BAND = 8;
  const u32 band_start = blockIdx.x / (BAND * feature_tiles) * BAND, within = blockIdx.x % (BAND * feature_tiles);
  const u32 height = min(BAND, token_tiles - band_start);
  return {band_start + within % height, within / height};
}

// The tiles along the inputs that fall to this block. Where blocks are too few to fill the chip,
// blockIdx.y splits them.
struct SplitK {
  int first, count;

  INLINE SplitK(u32 tiles) : first(tiles * blockIdx.y / gridDim.y), count(tiles * (blockIdx.y + 1) / gridDim.y - first) {}
};
