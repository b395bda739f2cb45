// The epilogue of a matmul: the scales, the bias and the activation.
#pragma once
#include "numbers.cuh"

enum Activation { IDENTITY, GELU, SWIGLU, EXACT_GELU, GEGLU, TANH, RELU };

INLINE bool is_gated(int activation) { return activation == SWIGLU || activation == GEGLU; }

// How results reach their buffer.
enum Store { AS_BF16, AS_FLOAT, ADDED_TO_FLOAT };

INLINE float times_sigmoid(float x, float of) { return __fdividef(x, 1 + fast_exp2(-LOG2_E * of)); }

// Applies the scales and the bias to a token's sums for eight consecutive features.
struct Scaling {
  const float *scales, *token_scales, *bias;  // each may be null

  INLINE Eight operator()(Eight x, i64 token, int feature) const {
    if (scales) x *= load(scales + feature);
    if (token_scales) x *= token_scales[token];
    if (bias) x += load(bias + feature);
    return x;
  }
};

// (1 + tanh u) / 2 is the sigmoid of 2u.
INLINE float gelu(float x) { return times_sigmoid(x, 1.5957691f * (x + 0.044715f * x * x * x)); }

// The normal distribution's tail is Abramowitz and Stegun's 26.2.17, which is within 1e-7 and has no branch.
INLINE float exact_gelu(float x) {
  const float t = __fdividef(1, 1 + 0.2316419f * fabsf(x));
  const float series = t * (0.319381530f + t * (-0.356563782f + t * (1.781477937f + t * (-1.821255978f + t * 1.330274429f))));
  const float tail = 0.39894228f * series * fast_exp2(-0.5f * LOG2_E * x * x);
  return x * (x > 0 ? 1 - tail : tail);
}

// For the activations that are not gated. Each keeps a NaN, and the zeros that pad a row.
INLINE Eight activate(Eight x, int activation) {
  const auto each = [&](auto function) {
    UNROLL for (int i = 0; i < 8; i++) x[i] = function(x[i]);
    return x;
  };
  if (activation == IDENTITY) return x;
  if (activation == GELU) return each([](float y) { return gelu(y); });
  if (activation == EXACT_GELU) return each([](float y) { return exact_gelu(y); });
  if (activation == TANH) return each([](float y) { return times_sigmoid(2, 2 * y) - 1; });
  return each([](float y) { return y < 0 ? 0 : y; });
}

// Gate and up features alternate.
INLINE float4 activate_gated(const Eight& x, int activation) {
  const auto each = [&](auto gate) { return float4{gate(x[0]) * x[1], gate(x[2]) * x[3], gate(x[4]) * x[5], gate(x[6]) * x[7]}; };
  return activation == SWIGLU ? each([](float y) { return times_sigmoid(y, y); }) : each([](float y) { return exact_gelu(y); });
}

struct Epilogue {
  void* out;
  int out_stride, how;
  Scaling scaling;
  int activation;

  // Takes one token's sums for eight consecutive features.
  INLINE void operator()(Eight x, i64 token, int feature) const {
    x = scaling(x, token, feature);
    if (is_gated(activation)) return store_four(activate_gated(x, activation), token * out_stride + feature / 2);
    x = activate(x, activation);
    const i64 index = token * out_stride + feature;
    if (how == ADDED_TO_FLOAT) x += load((const float*)out + index);
    store_activations(out, how != AS_BF16, index, x);
  }

 private:
  INLINE void store_four(float4 y, i64 index) const {
    if (how == AS_FLOAT) {
      *(float4*)((float*)out + index) = y;
    } else {
      *(uint2*)((bf16*)out + index) = {pair<bf16>(y.x, y.y), pair<bf16>(y.z, y.w)};
    }
  }
};
