// out[token][feature] = epilogue(in[token] · weights[feature]), on tensor cores.
//
// The weights are the 16-row operand and the tokens the 8-row one, so a batch of seven wastes
// little. A block computes one tile of features × tokens, through a ring of stages in shared memory.
#pragma once
#include "accumulators.cuh"
#include "epilogue.cuh"
#include "readers.cuh"

template <class Weights, int TOKENS, int FEATURES, int DEPTH, int TOKEN_WARPS, int SHARED_KIB>
class Matmul : public Accumulators<TOKENS, FEATURES, 4, TOKEN_WARPS> {
  using Base = Accumulators<TOKENS, FEATURES, 4, TOKEN_WARPS>;
  using Base::THREADS, Base::M, Base::N, Base::lane, Base::warp_feature, Base::warp_token;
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

 public:
  INLINE Matmul(const Matrix& matrix, int tokens, int first_token, int first_feature)
      : Base{tokens, matrix.features, first_token, first_feature}, matrix(matrix) {}

  template <template <class, int> class TokenReader, class Rows> INLINE void accumulate(const Rows& in) {
    const SplitK split((matrix.inputs + DEPTH - 1) / DEPTH);
    const int tiles = split.count;
    WeightTiles weight_reader(matrix, this->first_feature, split.first);
    TokenReader<TokenTile, THREADS> token_reader(in, this->tokens, matrix.inputs * sizeof(Input), this->first_token, split.first);

    Ring<STAGES, STAGE_BYTES> writing, reading;
    const auto fetch = [&](int tile) {
      if (tile < tiles) {
        weight_reader.copy_next(writing.stage);
        token_reader.copy_next(writing.stage + WeightTiles::BYTES);
      }
      commit_copies();  // even of nothing, so that the waits count the same to the end
      writing.advance();
    };
    for (int tile = 0; tile < STAGES - 1; tile++) fetch(tile);
    await_copies<STAGES - 2>();

    // Each step loads the next one's operands before it multiplies, across tiles too.
    Operands operands[2];
    load_operands(operands, weight_reader, reading.stage, 0);
    _Pragma("unroll 1") for (int tile = 0; tile < tiles; tile++) {
      unrolled<STEPS>([&](int step) {
        if (step == STEPS - 1) {
          await_copies<STAGES - 2>();
          reading.advance();
        }
        load_operands(operands, weight_reader, reading.stage, (step + 1) % STEPS);
        if (step == 0) fetch(tile + STAGES - 1);
        UNROLL for (int m = 0; m < M; m++) {
          const FragmentA a = Weights::unpack(operands[step % 2].weights[m], step);
          UNROLL for (int n = 0; n < N; n++) multiply_add<Input>(this->sums[m][n], a, operands[step % 2].tokens[n]);
        }
      });
    }
    await_copies<0>();  // frees the ring for what follows
  }
};

#define DEFINE_LINEAR(format, Weights, TOKENS, FEATURES, DEPTH, TOKEN_WARPS, SHARED_KIB)                             \
  KERNEL(128 * TOKEN_WARPS, 1) linear_##format##_##TOKENS##x##FEATURES(                                              \
      void* out, int out_stride, int how, const float* scales, const float* token_scales, const float* bias,         \
      int activation, const void* in, const void* weights, const u32* groups, int group_shift, int tokens,           \
      int features, int inputs, float4* partials, u32* arrivals) {                                                   \
    const uint2 tile = swizzle_tiles((tokens + TOKENS - 1) / TOKENS, (features + FEATURES - 1) / FEATURES);          \
    Matmul<Weights, TOKENS, FEATURES, DEPTH, TOKEN_WARPS, SHARED_KIB> matmul(                                        \
        {weights, groups, group_shift, features, inputs}, tokens, tile.x * TOKENS, tile.y * FEATURES);               \
    matmul.accumulate<TileReader>(in);                                                                               \
    if (gridDim.y == 1 || matmul.reduce_split_k(partials, arrivals)) {                                               \
      matmul.write(Epilogue{out, out_stride, how, {scales, token_scales, bias}, activation});                        \
    }                                                                                                                \
  }

// tiles.go chooses among these tiles. All fit the 99 KiB that the smallest supported GPUs give a
// block. A format says how many inputs make a stage of each; the numbers here are the tokens, the
// features, the warps along the tokens and the KiB of shared memory.
#define DEFINE_TILES(format, Weights, DEPTH_8, DEPTH_16, DEPTH_32, DEPTH_64, DEPTH_128) \
  DEFINE_LINEAR(format, Weights, 8, 64, DEPTH_8, 1, 72)                                 \
  DEFINE_LINEAR(format, Weights, 16, 64, DEPTH_16, 1, 80)                               \
  DEFINE_LINEAR(format, Weights, 32, 128, DEPTH_32, 1, 80)                              \
  DEFINE_LINEAR(format, Weights, 64, 128, DEPTH_64, 1, 96)                              \
  DEFINE_LINEAR(format, Weights, 128, 128, DEPTH_128, 2, 96)
#define DEFINE_WIDE_TILE(format, Weights, DEPTH) DEFINE_LINEAR(format, Weights, 128, 256, DEPTH, 2, 96)
