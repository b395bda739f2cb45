// Attention over a cache of FP8.
#include "attend.cuh"

DEFINE_SHAPES(fp8, e4m3)
