// The epilogue of a matmul: the scales, the bias and the activation.
#pragma once
#include "numbers.cuh"

enum Activation { IDENTITY, GELU, SWIGLU };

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

// Gate and up features alternate.
INLINE float4 swiglu(const Eight& x) {
  const auto gated = [&](int i) { return times_sigmoid(x[i], x[i]) * x[i + 1]; };
  return {gated(0), gated(2), gated(4), gated(6)};
}

// (1 + tanh u) / 2 is the sigmoid of 2u.
INLINE Eight gelu(Eight x) {
  UNROLL for (int i = 0; i < 8; i++) x[i] = times_sigmoid(x[i], 1.5957691f * (x[i] + 0.044715f * x[i] * x[i] * x[i]));
  return x;
}

struct Epilogue {
  void* out;
  int out_stride, how;
  Scaling scaling;
  int activation;

  // Takes one token's sums for eight consecutive features.
  INLINE void operator()(Eight x, i64 token, int feature) const {
    x = scaling(x, token, feature);
    if (activation == SWIGLU) return store_four(swiglu(x), token * out_stride + feature / 2);
    if (activation == GELU) x = gelu(x);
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
