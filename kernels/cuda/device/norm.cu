// Adds to the residual and normalises the sum. A block keeps its row in registers, 16 numbers to a
// thread, so memory is crossed once. It can also scale the previous matmul's output, and quantize the next one's input.
// A post-norm leaves the normalised sum in the residual.
#include "codes.cuh"
#include "epilogue.cuh"

KERNEL(1024) add_norm(bf16* __restrict__ out, float* __restrict__ residual, const bf16* __restrict__ delta,
                      const float* __restrict__ weight, const float* __restrict__ bias, int width, int stride, float epsilon, int centered,
                      int post, const float* delta_scales, const float* delta_token_scales, const float* delta_bias,
                      u8* codes, float* code_scales, int codes_shift) {
  const Scaling scaling{delta_scales, delta_token_scales, delta_bias};
  const i64 row = i64(blockIdx.x) * stride;
  const int columns[] = {int(8 * threadIdx.x), int(8 * (threadIdx.x + blockDim.x))};
  Eight x[2] = {}, gain[2] = {};
  float sum = 0;
  UNROLL for (int half = 0; half < 2; half++) {
    const int column = columns[half];
    if (column >= stride) continue;
    x[half] = load(residual + row + column);
    gain[half] = load(weight + column);  // early, so that its latency hides behind the reduction
    if (delta) {
      x[half] += scaling(load(delta + row + column), blockIdx.x, column);
      if (!post) store(residual + row + column, x[half]);
    }
    UNROLL for (int i = 0; i < 8; i++) sum += x[half][i];
  }

  const float mean = centered ? reduce_block(sum, Sum()) / width : 0;
  float squares = 0;
  UNROLL for (int half = 0; half < 2; half++) {
    UNROLL for (int i = 0; i < 8; i++) {
      x[half][i] = columns[half] + i < width ? x[half][i] - mean : 0;
      squares += x[half][i] * x[half][i];
    }
  }
  const float scale = rsqrtf(reduce_block(squares, Sum()) / width + epsilon);

  uint4 normed[2] = {};
  UNROLL for (int half = 0; half < 2; half++) {
    const int column = columns[half];
    if (column >= stride) continue;
    const Eight shift = bias ? load(bias + column) : Eight{};
    UNROLL for (int i = 0; i < 8; i++) x[half][i] = x[half][i] * scale * gain[half][i] + shift[i];
    if (post) store(residual + row + column, x[half]);
    *(uint4*)(out + row + column) = normed[half] = narrow_eight<bf16>(x[half]);
  }
  if (!codes) return;

  const Codes rounded{codes, code_scales, codes_shift};
  const float factor = rounded.row_factor(max(widen_bf16(normed[0]).largest_bits(), widen_bf16(normed[1]).largest_bits()), blockIdx.x);
  UNROLL for (int half = 0; half < 2; half++) rounded.store(normed[half], factor, blockIdx.x, columns[half], stride);
}
