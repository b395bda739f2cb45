// Experts of BF16, which take so long to read that narrower tiles would gain nothing. The tiles are those of experts.go.
#include "experts.cuh"

DEFINE_EXPERTS(bf16, PlainWeights<bf16>, 8, 8, 64, 128, 1, 74)
DEFINE_EXPERTS(bf16, PlainWeights<bf16>, 32, 64, 128, 64, 1, 74)
DEFINE_EXPERTS(bf16, PlainWeights<bf16>, 64, 128, 256, 32, 2, 98)
