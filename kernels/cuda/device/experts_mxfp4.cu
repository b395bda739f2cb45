// Experts of MXFP4, in BF16. The tiles are those of experts.go.
#include "experts.cuh"

DEFINE_EXPERTS(mxfp4, Mxfp4Weights, 8, 8, 64, 256, 1, 74)
DEFINE_EXPERTS(mxfp4, Mxfp4Weights, 8, 64, 128, 128, 1, 74)
DEFINE_EXPERTS(mxfp4, Mxfp4Weights, 32, 128, 256, 64, 2, 98)
