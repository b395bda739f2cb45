// linear.cuh's matmul in int8, at twice the rate: 8-bit or 4-bit weights, and inputs with a scale
// for each token and group.
//
// A warp holds its weights for one group of inputs and takes the tokens eight at a time, so the
// group's integer sums are scaled as soon as they are made, and need no registers of their own.
#pragma once
#include "accumulators.cuh"
#include "codes.cuh"
#include "epilogue.cuh"
#include "readers.cuh"

// GROUP is the columns that are summed as integers: those that share a scale in 4-bit weights, or in
// the inputs of 8-bit ones, whose own scales are applied at the end.
template <int BITS, int GROUP, int TOKENS, int FEATURES, int FEATURE_WARPS, int TOKEN_WARPS, int SHARED_KIB>
class IntegerMatmul : public Accumulators<TOKENS, FEATURES, FEATURE_WARPS, TOKEN_WARPS> {
  using Base = Accumulators<TOKENS, FEATURES, FEATURE_WARPS, TOKEN_WARPS>;
  using Base::THREADS, Base::M, Base::N, Base::lane, Base::warp_feature, Base::warp_token;
  static constexpr int DEPTH = 128, INPUT_GROUP = BITS == 4 ? DEPTH : GROUP, STEPS = GROUP / 32;
  using WeightTile = Tile<FEATURES, DEPTH * BITS / 8>;
  using TokenTile = Tile<TOKENS, DEPTH>;
  using WeightTable = GroupReader<FEATURES, DEPTH, GROUP>;
  using TokenTable = GroupReader<TOKENS, DEPTH, INPUT_GROUP>;
  static constexpr int TOKENS_AT = WeightTile::BYTES, GROUPS_AT = TOKENS_AT + TokenTile::BYTES;
  static constexpr int SCALES_AT = GROUPS_AT + (BITS == 4 ? WeightTable::BYTES : 0);
  static constexpr int STAGE_BYTES = (SCALES_AT + TokenTable::BYTES + 127) & -128, STAGES = SHARED_KIB * 1024 / STAGE_BYTES;
  static_assert(STAGES >= 2, "the pipeline needs room");

  // One group of 16 rows, and the scales of a lane's upper and lower row.
  struct Weights {
    FragmentA steps[STEPS];
    float scales[2] = {1, 1};
  };

  // Loads two matrices for each step, which lie BYTES further along the rows than the step before's.
  template <int BYTES> static INLINE void load_steps(u32 (&pairs)[STEPS][2], u32 rows, u32 offset, u32 group) {
    if constexpr (STEPS == 1) load_matrices(pairs[0][0], pairs[0][1], rows + (offset ^ BYTES * group));
    UNROLL for (int step = 1; step < STEPS; step += 2) {
      load_matrices(pairs[step - 1][0], pairs[step - 1][1], pairs[step][0], pairs[step][1], rows + (offset ^ BYTES * (group * STEPS + step - 1)));
    }
  }

  INLINE Weights load_weights(u32 stage, u32 group, int m) const {
    Weights w;
    const u32 offset = offset_of_a<WeightTile>(warp_feature, lane), rows = stage + 16 * m * WeightTile::ROW_BYTES;
    if constexpr (BITS == 8) {
      UNROLL for (int step = 0; step < STEPS; step++) PlainWeights<u8>::load(w.steps[step], rows + (offset ^ 32 * (group * STEPS + step)));
    } else {
      u32 words[STEPS][2];
      load_steps<16>(words, rows, offset, group);
      const u32* table = (const u32*)(shared_pointer(stage) + GROUPS_AT) + group * FEATURES + warp_feature + lane / 4 * 2;
      const uint2 both = *(const uint2*)(table + 16 * m);
      UNROLL for (int half = 0; half < 2; half++) {
        const u32 entry = half ? both.y : both.x;
        w.scales[half] = Int4Weights::scale(entry);
        UNROLL for (int step = 0; step < STEPS; step++) {
          w.steps[step].at[half] = Int4Weights::centered_bytes(words[step][half], entry);
          w.steps[step].at[half + 2] = Int4Weights::centered_bytes(words[step][half] >> 4, entry);
        }
      }
    }
    return w;
  }

  // The integer sums start from INTEGER_BIAS, and so end as floats. A weight's scale is a BF16, whose
  // product with that bias is exact.
  INLINE void add_tokens(const Weights (&weights)[M], u32 stage, u32 group, int n) {
    u32 inputs[STEPS][2];
    load_steps<32>(inputs, stage + TOKENS_AT + 8 * n * DEPTH, TokenTile::offset(warp_token + lane % 8, lane / 8), group);
    const float* scales = (const float*)(shared_pointer(stage) + SCALES_AT) + group * GROUP / INPUT_GROUP * TOKENS + warp_token + lane % 4 * 2;
    const float2 token_scales = *(const float2*)(scales + 8 * n);
    const u32 bias = __float_as_uint(INTEGER_BIAS);
    UNROLL for (int m = 0; m < M; m++) {
      IntegerSum biased = {bias, bias, bias, bias};
      UNROLL for (int step = 0; step < STEPS; step++) multiply_add(biased, weights[m].steps[step], {inputs[step][0], inputs[step][1]});
      UNROLL for (int i = 0; i < 4; i++) {
        const float scale = weights[m].scales[i / 2], product = fmaf(__uint_as_float(biased.at[i]), scale, -INTEGER_BIAS * scale);
        this->sums[m][n].at[i] += product * (i % 2 ? token_scales.y : token_scales.x);
      }
    }
  }

  // Tokens go in runs. Skipping the empty ones saves work, and the branches also keep the assembler
  // from loading so far ahead that it spills. The fetch comes once the tensor cores have work.
  template <class Fetch> INLINE void multiply(u32 stage, Fetch fetch) {
    constexpr int RUN = N == 2 || N * STEPS == 64 ? 2 : 4;
    _Pragma("unroll (N < 8 ? 4 : 1)") for (u32 group = 0; group < DEPTH / GROUP; group++) {
      Weights weights[M];
      UNROLL for (int m = 0; m < M; m++) weights[m] = load_weights(stage, group, m);
      unrolled<N / RUN>([&](int run) {
        if (run == 0 || this->has_tokens(run * RUN)) unrolled<RUN>([&](int n) { add_tokens(weights, stage, group, run * RUN + n); });
        if (run == 0 && group == 0) fetch();
      });
    }
  }

 public:
  INLINE IntegerMatmul(int tokens, int features, int first_token, int first_feature) : Base{tokens, features, first_token, first_feature} {}

  INLINE void accumulate(const Matrix& m, const u8* in, const float* in_scales) {
    const SplitK split((m.inputs + DEPTH - 1) / DEPTH);
    TileReader<WeightTile, THREADS> weights(m.weights, m.features, m.inputs / 8 * BITS, this->first_feature, split.first);
    TileReader<TokenTile, THREADS> inputs(in, this->tokens, m.inputs, this->first_token, split.first);
    WeightTable groups(m.groups, m.features, m.inputs, log2_of(GROUP), this->first_feature, split.first);
    TokenTable scales((const u32*)in_scales, padded(this->tokens), m.inputs + INPUT_GROUP - 1, log2_of(INPUT_GROUP), this->first_token, split.first);

    Ring<STAGES, STAGE_BYTES> writing, reading;
    const auto fetch = [&](int tile) {
      if (tile < split.count) {
        weights.copy_next(writing.stage);
        inputs.copy_next(writing.stage + TOKENS_AT);
        if constexpr (BITS == 4) groups.copy_next(writing.stage + GROUPS_AT);
        scales.copy_next(writing.stage + SCALES_AT);
      }
      commit_copies();  // even of nothing, so that the waits count the same to the end
      writing.advance();
    };
    _Pragma("unroll 1") for (int tile = 0; tile < STAGES - 1; tile++) fetch(tile);
    _Pragma("unroll 1") for (int tile = 0; tile < split.count; tile++, reading.advance()) {
      await_copies<STAGES - 2>();
      multiply(reading.stage, [&] { fetch(tile + STAGES - 1); });
    }
    await_copies<0>();  // frees the ring for what follows
  }

  // Quantizes what the block has just written, for the next matmul. It must be a multiple of 128 columns.
  INLINE void quantize_results(const Codes& codes, const bf16* out, int stride, int features_per_output) const {
    constexpr int LANES = DEPTH / 8, PASS_TOKENS = THREADS / LANES, PASSES = TOKENS / PASS_TOKENS;
    const int token = this->first_token + threadIdx.x / LANES, end = (this->first_feature + FEATURES) / features_per_output;
    const auto columns_of = [&](int pass) { return token + pass * PASS_TOKENS < this->tokens ? stride : 0; };
    __syncthreads();
    _Pragma("unroll 1") for (int first = this->first_feature / features_per_output; first < end; first += DEPTH) {
      const int column = first + threadIdx.x % LANES * 8;
      uint4 held[PASSES];
      UNROLL for (int pass = 0; pass < PASSES; pass++) {
        held[pass] = column < columns_of(pass) ? *(const uint4*)(out + i64(token + pass * PASS_TOKENS) * stride + column) : uint4{};
      }
      UNROLL for (int pass = 0; pass < PASSES; pass++) codes.store_int8(held[pass], token + pass * PASS_TOKENS, column, columns_of(pass));
    }
  }
};

// The arguments are those of DEFINE_LINEAR, and then Codes.
#define DEFINE_INTEGERS(name, BITS, GROUP, TOKENS, FEATURES, FEATURE_WARPS, TOKEN_WARPS, SHARED_KIB)                 \
  KERNEL(32 * FEATURE_WARPS * TOKEN_WARPS, 1) linear_##name##_##TOKENS##x##FEATURES(                                 \
      void* out, int out_stride, int how, const float* scales, const float* in_scales, const float* bias,            \
      int activation, const u8* in, const void* weights, const u32* groups, int group_shift, int tokens,             \
      int features, int inputs, float4* partials, u32* arrivals, u8* codes, float* code_scales, int codes_shift) {   \
    const uint2 tile = swizzle_tiles((tokens + TOKENS - 1) / TOKENS, (features + FEATURES - 1) / FEATURES);          \
    IntegerMatmul<BITS, GROUP, TOKENS, FEATURES, FEATURE_WARPS, TOKEN_WARPS, SHARED_KIB> matmul(                     \
        tokens, features, tile.x * TOKENS, tile.y * FEATURES);                                                       \
    matmul.accumulate({weights, groups, group_shift, features, inputs}, in, in_scales);                              \
    if (gridDim.y > 1 && !matmul.reduce_split_k(partials, arrivals)) return;                                         \
    matmul.write(Epilogue{out, out_stride, how, {scales, nullptr, bias}, activation});                               \
    if (TOKENS == 128 && codes) {                                                                                    \
      const Codes rounded{codes, code_scales, codes_shift, tokens};                                                  \
      matmul.quantize_results(rounded, (bf16*)out, out_stride, is_gated(activation) ? 2 : 1);                        \
    }                                                                                                                \
  }

// The tokens, the features, the warps along the features and along the tokens, and the KiB of
// shared memory: see tiles.go.
#define DEFINE_INTEGER_TILES(name, BITS, GROUP)          \
  DEFINE_INTEGERS(name, BITS, GROUP, 16, 64, 4, 1, 48)   \
  DEFINE_INTEGERS(name, BITS, GROUP, 32, 128, 4, 1, 84)  \
  DEFINE_INTEGERS(name, BITS, GROUP, 64, 128, 4, 1, 98)  \
  DEFINE_INTEGERS(name, BITS, GROUP, 128, 128, 4, 2, 98) \
  DEFINE_INTEGERS(name, BITS, GROUP, 128, 256, 8, 1, 98)
