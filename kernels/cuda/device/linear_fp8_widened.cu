// Matmuls with FP8 weights, in BF16.
#include "linear.cuh"

DEFINE_TILES(fp8_widened, ByteWeights<Fp8Code>, 128, 128, 128, 64, 64)
DEFINE_WIDE_TILE(fp8_widened, ByteWeights<Fp8Code>, 32)
