// Matmuls with 4-bit weights in groups of 32, and int8 inputs.
#include "integers.cuh"

DEFINE_INTEGER_TILES(w4a8_g32, 4, 32)
