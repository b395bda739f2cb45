// Attention over a cache of F16.
#include "attend.cuh"

DEFINE_SHAPES(f16, f16)
