// Matmuls with BF16 weights.
#include "linear.cuh"

DEFINE_TILES(bf16, PlainWeights<bf16>, 128, 128, 64, 64, 64)
DEFINE_WIDE_TILE(bf16, PlainWeights<bf16>, 32)
