// Adds to the residual and normalises the sum. A block keeps its row in registers, 16 numbers to a
// thread, so memory is crossed once. Given codes, it also does what quantize_inputs would.
#include "reduce.cuh"

KERNEL(1024) add_norm(bf16* __restrict__ out, float* __restrict__ residual, const bf16* __restrict__ delta,
                      const float* __restrict__ weight, const float* __restrict__ bias, int width, int stride, float epsilon, int centered,
                      e4m3* __restrict__ codes, float* __restrict__ scales) {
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
      x[half] += load(delta + row + column);
      store(residual + row + column, x[half]);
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

  UNROLL for (int half = 0; half < 2; half++) {
    const int column = columns[half];
    if (column >= stride) continue;
    const Eight shift = bias ? load(bias + column) : Eight{};
    UNROLL for (int i = 0; i < 8; i++) x[half][i] = x[half][i] * scale * gain[half][i] + shift[i];
    store(out + row + column, x[half]);
  }
  if (!codes) return;

  const float factor = fit_row(max(x[0].largest_bits(), x[1].largest_bits()), MAX_E4M3, scales + blockIdx.x);
  UNROLL for (int half = 0; half < 2; half++) {
    x[half] *= factor;
    if (columns[half] < stride) store(codes + row + columns[half], x[half]);
  }
}
