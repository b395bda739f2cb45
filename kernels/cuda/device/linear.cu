// out[token][feature] = finish(in[token] · weights[feature]), on tensor cores.
//
// The weights are the 16-row operand and the tokens the 8-row one, so a batch of seven wastes
// little. A block computes one tile of features × tokens, through a ring of stages in shared memory.
// Where tiles are too few to fill the chip, blockIdx.y splits the inputs too.
#include "finish.cuh"
#include "weights.cuh"

// One thread's share of copying successive tiles along some rows. It reads nothing beyond them.
template <class T, int THREADS> class TileReader {
  static constexpr int PASS_ROWS = THREADS / T::CHUNKS;
  static_assert(PASS_ROWS % 8 == 0 && T::ROWS % PASS_ROWS == 0, "every pass must meet the same swizzle");
  const u8* source;
  u32 target;
  int row_bytes, rows_left, bytes_left;

 public:
  INLINE TileReader(const void* matrix, int rows, int row_bytes, int first_row, int first_tile) : row_bytes(row_bytes) {
    const int row = threadIdx.x / T::CHUNKS, chunk = threadIdx.x % T::CHUNKS, byte = first_tile * T::ROW_BYTES + 16 * chunk;
    source = (const u8*)matrix + i64(first_row + row) * row_bytes + byte;
    target = T::offset(row, chunk);
    rows_left = rows - first_row - row;
    bytes_left = row_bytes - byte;
  }

  INLINE void copy_next(u32 tile) {
    const int rows = bytes_left > 0 ? rows_left : 0;
    UNROLL for (int row = 0; row < T::ROWS; row += PASS_ROWS) {
      copy_async(tile + target + row * T::ROW_BYTES, source + row * row_bytes, row < rows);
    }
    source += T::ROW_BYTES;
    bytes_left -= T::ROW_BYTES;
  }
};

template <class Weights, int TOKENS, int FEATURES, int DEPTH, int TOKEN_WARPS, int SHARED_KIB> class Product {
  static constexpr int FEATURE_WARPS = 4, THREADS = 32 * FEATURE_WARPS * TOKEN_WARPS;
  static constexpr int WARP_FEATURES = FEATURES / FEATURE_WARPS, WARP_TOKENS = TOKENS / TOKEN_WARPS;
  static constexpr int M = WARP_FEATURES / 16, N = WARP_TOKENS / 8, STEPS = DEPTH / 16;
  using WeightTile = Tile<FEATURES, DEPTH * Weights::BITS / 8>;
  using TokenTile = Tile<TOKENS, DEPTH * 2>;
  static constexpr int STAGE_BYTES = WeightTile::BYTES + TokenTile::BYTES, STAGES = SHARED_KIB * 1024 / STAGE_BYTES;
  static_assert(STAGES >= 3 && STEPS % 2 == 0, "the pipeline needs room");

  struct Operands {
    typename Weights::Loaded weights[M];
    FragmentB tokens[N];
  };

  const int tokens, features;
  const int lane = threadIdx.x % 32, warp = threadIdx.x / 32;
  const int warp_feature = warp % FEATURE_WARPS * WARP_FEATURES, warp_token = warp / FEATURE_WARPS * WARP_TOKENS;
  int first_token, first_feature;
  FragmentSum sums[M][N] = {};

  INLINE void load_operands(Operands& operands, u32 stage, int step) const {
    const u32 weight_row = stage + (Weights::template offset<WeightTile>(warp_feature, lane) ^ step * 2 * Weights::BITS);
    UNROLL for (int m = 0; m < M; m++) Weights::load(operands.weights[m], weight_row + 16 * m * WeightTile::ROW_BYTES);

    FragmentB* b = operands.tokens;
    const u32 token_row = stage + WeightTile::BYTES + (offset_of_b<TokenTile>(warp_token, N == 1 ? lane % 16 : lane) ^ step * 32);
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
  // Blocks that run together cover a band of tokens, whose activations then stay in the L2 cache.
  INLINE Product(int tokens, int features) : tokens(tokens), features(features) {
    constexpr u32 BAND = 8;
    const u32 band_tiles = BAND * ((features + FEATURES - 1) / FEATURES);
    const u32 band_start = blockIdx.x / band_tiles * BAND, within = blockIdx.x % band_tiles;
    const u32 height = min(BAND, (tokens + TOKENS - 1) / TOKENS - band_start);
    first_token = (band_start + within % height) * TOKENS;
    first_feature = within / height * FEATURES;
  }

  INLINE void accumulate(const bf16* in, const void* weights, int inputs) {
    const u32 all_tiles = (inputs + DEPTH - 1) / DEPTH, first_tile = all_tiles * blockIdx.y / gridDim.y;
    const int tiles = all_tiles * (blockIdx.y + 1) / gridDim.y - first_tile;
    TileReader<WeightTile, THREADS> weight_reader(weights, features, inputs / 8 * Weights::BITS, first_feature, first_tile);
    TileReader<TokenTile, THREADS> token_reader(in, tokens, inputs * 2, first_token, first_tile);

    const u32 ring = shared_address();
    u32 writing = ring, reading = ring;
    const auto advance = [&](u32& stage) { stage = stage == ring + (STAGES - 1) * STAGE_BYTES ? ring : stage + STAGE_BYTES; };
    const auto fetch = [&](int tile) {
      if (tile < tiles) {
        weight_reader.copy_next(writing);
        token_reader.copy_next(writing + WeightTile::BYTES);
      }
      commit_copies();  // even of nothing, so that the waits count the same to the end
      advance(writing);
    };
    for (int tile = 0; tile < STAGES - 1; tile++) fetch(tile);
    await_copies<STAGES - 2>();

    // Each step loads the next one's operands before it multiplies, across tiles too.
    Operands operands[2];
    load_operands(operands[0], reading, 0);
    _Pragma("unroll 1") for (int tile = 0; tile < tiles; tile++) {
      UNROLL for (int step = 0; step < STEPS; step++) {
        if (step == STEPS - 1) {
          await_copies<STAGES - 2>();
          advance(reading);
        }
        load_operands(operands[(step + 1) % 2], reading, (step + 1) % STEPS);
        if (step == 0) fetch(tile + STAGES - 1);
        UNROLL for (int m = 0; m < M; m++) {
          const FragmentA a = Weights::unpack(operands[step % 2].weights[m]);
          UNROLL for (int n = 0; n < N; n++) multiply_add<bf16>(sums[m][n], a, operands[step % 2].tokens[n]);
        }
      }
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

    _Pragma("unroll 1") for (int split = 0; split < gridDim.y; split++, partials += SPLIT_SIZE) {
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
  INLINE void write(const Finish& finish) const {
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
        finish(load(staged + row * STRIDE + column), token + row, feature);
      }
      __syncwarp();
    }
  }
};

#define DEFINE_LINEAR(name, Weights, TOKENS, FEATURES, DEPTH, TOKEN_WARPS, SHARED_KIB)                          \
  KERNEL(128 * TOKEN_WARPS) name(void* out, int out_stride, int how, const float* scales, const float* bias,     \
                                 int activation, const bf16* in, const void* weights, int tokens, int features,  \
                                 int inputs, float4* partials, u32* arrivals) {                                  \
    Product<Weights, TOKENS, FEATURES, DEPTH, TOKEN_WARPS, SHARED_KIB> product(tokens, features);                \
    product.accumulate(in, weights, inputs);                                                                     \
    if (gridDim.y == 1 || product.gather_splits(partials, arrivals)) {                                           \
      product.write({out, out_stride, how, scales, bias, activation});                                           \
    }                                                                                                            \
  }

#define DEFINE_TILE(TOKENS, FEATURES, ...)                                                      \
  DEFINE_LINEAR(linear_bf16_##TOKENS##x##FEATURES, Bf16Weights, TOKENS, FEATURES, __VA_ARGS__) \
  DEFINE_LINEAR(linear_int8_##TOKENS##x##FEATURES, Int8Weights, TOKENS, FEATURES, __VA_ARGS__)

// linear.go chooses among these. All fit the 99 KiB that the smallest supported GPUs give a block.
// Tokens, features, inputs in a stage, warps along the tokens, KiB of shared memory:
DEFINE_TILE(8, 64, 128, 1, 72)
DEFINE_TILE(16, 64, 128, 1, 80)
DEFINE_TILE(32, 128, 64, 1, 80)
DEFINE_TILE(64, 128, 64, 1, 96)
DEFINE_TILE(128, 128, 64, 2, 96)
DEFINE_TILE(128, 256, 32, 2, 96)
