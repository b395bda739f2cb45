// The kernels for AVX-512 BF16: AMD since Zen 4.
#include "jobs.h"

#if HAS_NEWER_SETS

#include "avx512.h"
#include "op_attend_bf16.h"
#include "op_linear_bf16.h"
#include "op_pack_bf16.h"
#include "op_peak_bf16.h"

END_TARGET

void add_avx512bf16_kernels(instruction_set *set) {
  set->name = "AVX-512 BF16" STAND_IN_NOTE;
  set->peak = peak_bf16_task;
  set->bf16 = (cache_kernels)BF16_CACHE;
  set->pack_bf16 = pack_bf16_task, set->linear_bf16 = linear_bf16_task;
}

#else

void add_avx512bf16_kernels(instruction_set *set) {}

#endif
