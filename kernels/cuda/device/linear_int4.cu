// Matmuls with 4-bit weights, in BF16. The wide tile would leave no registers for the groups' scales.
#include "linear.cuh"

DEFINE_TILES(int4, Int4Weights, 256, 256, 128, 128, 64)
