// Matmuls with FP8 weights and inputs. This file alone needs sm_89. On sm_90 and sm_100 its
// instruction is emulated, which leaves no registers for deeper stages or for the wide tile.
#include "linear.cuh"

DEFINE_TILES(fp8, PlainWeights<e4m3>, 256, 256, 128, 64, 64)
