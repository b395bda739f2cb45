// Matmuls with int8 weights and inputs.
#include "integers.cuh"

DEFINE_INTEGER_TILES(w8a8, 8, 64)
