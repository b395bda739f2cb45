// What follows a matrix product: the scales, the bias and the activation.
#pragma once
#include "numbers.cuh"

enum Activation { IDENTITY, GELU, SWIGLU };

// How results reach their buffer.
enum Store { AS_BF16, AS_FLOAT, ADDED_TO_FLOAT };

INLINE float times_sigmoid(float x, float of) { return __fdividef(x, 1 + fast_exp2(-LOG2_E * of)); }

struct Finish {
  void* out;
  int out_stride, how;
  const float *scales, *token_scales, *bias;  // each may be null
  int activation;

  // Takes one token's products with eight consecutive rows of weights.
  INLINE void operator()(Eight x, i64 token, int feature) const {
    if (scales) x *= load(scales + feature);
    if (token_scales) x *= token_scales[token];
    if (bias) x += load(bias + feature);
    if (activation == SWIGLU) return gate(x, token * out_stride + feature / 2);
    if (activation == GELU) {  // (1 + tanh u) / 2 is the sigmoid of 2u
      UNROLL for (int i = 0; i < 8; i++) x[i] = times_sigmoid(x[i], 1.5957691f * (x[i] + 0.044715f * x[i] * x[i] * x[i]));
    }
    const i64 index = token * out_stride + feature;
    if (how == ADDED_TO_FLOAT) x += load((const float*)out + index);
    store_activations(out, how != AS_BF16, index, x);
  }

 private:
  // Each gate's row is followed by its partner's.
  INLINE void gate(const Eight& x, i64 index) const {
    float y[4];
    UNROLL for (int i = 0; i < 4; i++) y[i] = times_sigmoid(x[2 * i], x[2 * i]) * x[2 * i + 1];
    if (how == AS_FLOAT) {
      *(float4*)((float*)out + index) = {y[0], y[1], y[2], y[3]};
    } else {
      *(uint2*)((bf16*)out + index) = {pair<bf16>(y[0], y[1]), pair<bf16>(y[2], y[3])};
    }
  }
};
