// A grouped matmul: one projection of all the experts. A block takes a tile of features for one run of an expert's
// choices, so an expert's weights are read once for each run, and not at all if it has none.
#pragma once
#include "linear.cuh"
#include "routing.cuh"

// The epilogue for one expert. Gate and up features alternate.
struct ExpertEpilogue {
  bf16* out;
  const u32* choices;
  const float *scales, *bias;  // the scales may be null
  int features, gated;
  float limit;

  // Unlike fminf, this keeps a NaN.
  INLINE float capped(float x) const { return x > limit ? limit : x; }

  INLINE void operator()(Eight x, int token, int feature) const {
    const i64 index = i64(choices[token]) * features + feature;
    if (scales) x *= load(scales + feature);
    x += load(bias + feature);
    if (!gated) return store(out + index, x);
    float y[4];
    UNROLL for (int i = 0; i < 4; i++) {
      const float gate = capped(x[2 * i]), up = -capped(-capped(x[2 * i + 1]));
      y[i] = times_sigmoid(gate, 1.702f * gate) * (up + 1);
    }
    *(uint2*)(out + index / 2) = {pair<bf16>(y[0], y[1]), pair<bf16>(y[2], y[3])};
  }
};

template <int TOKENS_> struct Width { static constexpr int TOKENS = TOKENS_; };

// The host can't know how long a run is, so each block takes the narrowest tile that holds its own.
// They all add in the same order.
template <int LEAST, int MOST, class Body> INLINE void with_narrowest(int tokens, Body body) {
  if constexpr (LEAST < MOST) {
    if (tokens > LEAST) return with_narrowest<2 * LEAST, MOST>(tokens, body);
  }
  body(Width<LEAST>());
}

// Only a kernel with a single width may split its inputs. The grid covers the most runs there could be.
#define DEFINE_EXPERTS(format, Weights, LEAST, MOST, FEATURES, DEPTH, TOKEN_WARPS, SHARED_KIB)                            \
  KERNEL(128 * TOKEN_WARPS, TOKEN_WARPS == 1 ? 3 : 1) experts_##format##_##MOST##x##FEATURES(                             \
      const Routing* routing, const u32* lists, int rows, bf16* out, const float* scales, const float* bias,              \
      int gated, float limit, const bf16* in, u32 choices_per_input, const u8* weights, i64 expert_bytes,                 \
      int features, int inputs, float4* partials, u32* arrivals) {                                                        \
    const u32 tiles = (features + FEATURES - 1) / FEATURES, tile = blockIdx.x % tiles;                                    \
    if (blockIdx.x / tiles >= routing->run_count) return;                                                                 \
    const Run run = routing->runs()[blockIdx.x / tiles];                                                                  \
    const int tokens = min(routing->list_lengths[run.expert] - run.first, MOST), first = run.expert * features;           \
    const u32* choices = lists + run.expert * rows + run.first;                                                           \
    const Matrix matrix{weights + run.expert * expert_bytes, nullptr, 0, features, inputs};                               \
    const ExpertEpilogue epilogue{out, choices, scales ? scales + first : nullptr, bias + first, features, gated, limit}; \
    with_narrowest<LEAST, MOST>(tokens, [&](auto width) {                                                                 \
      Matmul<Weights, width.TOKENS, FEATURES, DEPTH, TOKEN_WARPS, SHARED_KIB> matmul(                                     \
          matrix, tokens, 0, tile * FEATURES);                                                                            \
      matmul.template accumulate<ListReader>(ListedRows{in, choices, choices_per_input});                                 \
      if (LEAST < MOST || gridDim.y == 1 || matmul.reduce_split_k(partials, arrivals)) matmul.write(epilogue);            \
    });                                                                                                                   \
  }
