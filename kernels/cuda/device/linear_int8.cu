// Matmuls with int8 weights, in BF16.
#include "linear.cuh"

DEFINE_TILES(int8, Int8Weights, 128, 128, 128, 64, 64)
DEFINE_WIDE_TILE(int8, Int8Weights, 32)
