// Matmuls with 4-bit weights in groups of 64, and int8 inputs.
#include "integers.cuh"

DEFINE_INTEGER_TILES(w4a8_g64, 4, 64)
