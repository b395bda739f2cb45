// out[token][feature] = finish(in[token] · weights[feature]), on tensor cores.
//
// The weights are the 16-row operand and the tokens the 8-row one, so a batch of seven wastes
// little. A block computes one tile of features × tokens, through a ring of stages in shared memory.
// Where tiles are too few to fill the chip, blockIdx.y splits the inputs too.
#pragma once
#include "finish.cuh"
#include "readers.cuh"

// The compiler may ignore a request to unroll, and registers can't be indexed.
template <int COUNT, class Body> INLINE void unrolled(Body body) {
  if constexpr (COUNT > 1) unrolled<COUNT - 1>(body);
  body(COUNT - 1);
}

template <class Weights, int TOKENS, int FEATURES, int DEPTH, int TOKEN_WARPS, int SHARED_KIB> class Product {
  static constexpr int FEATURE_WARPS = 4, THREADS = 32 * FEATURE_WARPS * TOKEN_WARPS;
  static constexpr int WARP_FEATURES = FEATURES / FEATURE_WARPS, WARP_TOKENS = TOKENS / TOKEN_WARPS;
  static constexpr int M = WARP_FEATURES / 16, N = WARP_TOKENS / 8;
  using Input = typename Weights::Input;
  using WeightTiles = WeightReader<Weights, FEATURES, DEPTH, THREADS>;
  using TokenTile = Tile<TOKENS, DEPTH * sizeof(Input)>;
  static constexpr int STAGE_BYTES = WeightTiles::BYTES + TokenTile::BYTES;
  static constexpr int STAGES = SHARED_KIB * 1024 / STAGE_BYTES, STEPS = TokenTile::ROW_BYTES / 32;
  static_assert(STAGES >= 3 && STEPS % 2 == 0, "the pipeline needs room");

  struct Operands {
    typename Weights::Loaded weights[M];
    FragmentB tokens[N];
  };

  const Matrix matrix;
  const int tokens, first_token, first_feature;
  const int lane = threadIdx.x % 32, warp = threadIdx.x / 32;
  const int warp_feature = warp % FEATURE_WARPS * WARP_FEATURES, warp_token = warp / FEATURE_WARPS * WARP_TOKENS;
  FragmentSum sums[M][N] = {};

  INLINE void load_operands(Operands (&operands)[2], const WeightTiles& reader, u32 stage, int step) const {
    if (Weights::BITS == 4 && step % 2) {
      UNROLL for (int m = 0; m < M; m++) operands[1].weights[m] = operands[0].weights[m];
    } else {
      reader.load(operands[step % 2].weights, stage, warp_feature, step);
    }

    FragmentB* b = operands[step % 2].tokens;
    const u32 token_row = stage + WeightTiles::BYTES + (offset_of_b<TokenTile>(warp_token, N == 1 ? lane % 16 : lane) ^ step * 32);
    if constexpr (N == 1) {
      load_matrices(b[0].at[0], b[0].at[1], token_row);
    } else {
      UNROLL for (int n = 0; n < N; n += 2) {
        load_matrices(b[n].at[0], b[n].at[1], b[n + 1].at[0], b[n + 1].at[1], token_row + 8 * n * TokenTile::ROW_BYTES);
      }
    }
  }

  INLINE bool has_tokens(int n) const { return first_token + warp_token + 8 * n < tokens; }

 public:
  INLINE Product(const Matrix& matrix, int tokens, int first_token, int first_feature)
      : matrix(matrix), tokens(tokens), first_token(first_token), first_feature(first_feature) {}

  template <template <class, int> class TokenReader, class Rows> INLINE void accumulate(const Rows& in) {
    const u32 all_tiles = (matrix.inputs + DEPTH - 1) / DEPTH, first_tile = all_tiles * blockIdx.y / gridDim.y;
    const int tiles = all_tiles * (blockIdx.y + 1) / gridDim.y - first_tile;
    WeightTiles weight_reader(matrix, first_feature, first_tile);
    TokenReader<TokenTile, THREADS> token_reader(in, tokens, matrix.inputs * sizeof(Input), first_token, first_tile);

    const u32 ring = shared_address();
    u32 writing = ring, reading = ring;
    const auto advance = [&](u32& stage) { stage = stage == ring + (STAGES - 1) * STAGE_BYTES ? ring : stage + STAGE_BYTES; };
    const auto fetch = [&](int tile) {
      if (tile < tiles) {
        weight_reader.copy_next(writing);
        token_reader.copy_next(writing + WeightTiles::BYTES);
      }
      commit_copies();  // even of nothing, so that the waits count the same to the end
      advance(writing);
    };
    for (int tile = 0; tile < STAGES - 1; tile++) fetch(tile);
    await_copies<STAGES - 2>();

    // Each step loads the next one's operands before it multiplies, across tiles too.
    Operands operands[2];
    load_operands(operands, weight_reader, reading, 0);
    _Pragma("unroll 1") for (int tile = 0; tile < tiles; tile++) {
      unrolled<STEPS>([&](int step) {
        if (step == STEPS - 1) {
          await_copies<STAGES - 2>();
          advance(reading);
        }
        load_operands(operands, weight_reader, reading, (step + 1) % STEPS);
        if (step == 0) fetch(tile + STAGES - 1);
        UNROLL for (int m = 0; m < M; m++) {
          const FragmentA a = Weights::unpack(operands[step % 2].weights[m], step);
          UNROLL for (int n = 0; n < N; n++) multiply_add<Input>(sums[m][n], a, operands[step % 2].tokens[n]);
        }
      });
    }
    await_copies<0>();  // frees the ring for what follows
  }

  // Every split leaves its sums in memory. The last to arrive adds them all, in their own order
  // rather than that of arrival, and it alone returns true.
  INLINE bool gather_splits(float4* partials, u32* arrivals) {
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
    // The count wraps to zero, ready for the next product.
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

  // A warp transposes its sums through shared memory, so that a thread finishes eight adjacent features.
  template <class Finisher> INLINE void write(const Finisher& finish) const {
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
      const int token = first_token + warp_token + first, rows = feature < matrix.features ? min(PASS_TOKENS, tokens - token) : 0;
      _Pragma("unroll 1") for (int row = lane / RUNS; row < rows; row += 32 / RUNS) {
        finish(load(staged + row * STRIDE + column), token + row, feature);
      }
      __syncwarp();
    }
  }
};

// Gives a block's tile along the tokens and along the features. Blocks that run together cover a
// band of tokens, whose activations then stay in the L2 cache.
INLINE uint2 place_in_band(u32 token_tiles, u32 feature_tiles) {
  constexpr u32 BAND = 8;
  const u32 band_start = blockIdx.x / (BAND * feature_tiles) * BAND, within = blockIdx.x % (BAND * feature_tiles);
  const u32 height = min(BAND, token_tiles - band_start);
  return {band_start + within % height, within / height};
}

#define DEFINE_LINEAR(format, Weights, TOKENS, FEATURES, DEPTH, TOKEN_WARPS, SHARED_KIB)                             \
  KERNEL(128 * TOKEN_WARPS, 1) linear_##format##_##TOKENS##x##FEATURES(                                              \
      void* out, int out_stride, int how, const float* scales, const float* token_scales, const float* bias,         \
      int activation, const void* in, const void* weights, const u32* groups, int group_shift, int tokens,           \
      int features, int inputs, float4* partials, u32* arrivals) {                                                   \
    const uint2 tile = place_in_band((tokens + TOKENS - 1) / TOKENS, (features + FEATURES - 1) / FEATURES);          \
    Product<Weights, TOKENS, FEATURES, DEPTH, TOKEN_WARPS, SHARED_KIB> product(                                      \
        {weights, groups, group_shift, features, inputs}, tokens, tile.x * TOKENS, tile.y * FEATURES);               \
    product.accumulate<TileReader>(in);                                                                              \
    if (gridDim.y == 1 || product.gather_splits(partials, arrivals)) {                                               \
      product.write(Finish{out, out_stride, how, scales, token_scales, bias, activation});                           \
    }                                                                                                                \
  }

// linear.go chooses among these tiles. All fit the 99 KiB that the smallest supported GPUs give a
// block. A format says how many inputs make a stage of each; the numbers here are the tokens, the
// features, the warps along the tokens and the KiB of shared memory.
#define DEFINE_TILES(format, Weights, DEPTH_8, DEPTH_16, DEPTH_32, DEPTH_64, DEPTH_128) \
  DEFINE_LINEAR(format, Weights, 8, 64, DEPTH_8, 1, 72)                                 \
  DEFINE_LINEAR(format, Weights, 16, 64, DEPTH_16, 1, 80)                               \
  DEFINE_LINEAR(format, Weights, 32, 128, DEPTH_32, 1, 80)                              \
  DEFINE_LINEAR(format, Weights, 64, 128, DEPTH_64, 1, 96)                              \
  DEFINE_LINEAR(format, Weights, 128, 128, DEPTH_128, 2, 96)
#define DEFINE_WIDE_TILE(format, Weights, DEPTH) DEFINE_LINEAR(format, Weights, 128, 256, DEPTH, 2, 96)
