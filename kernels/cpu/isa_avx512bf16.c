// The kernels for AVX-512 BF16: AMD since Zen 4. The caller checks that the processor has it.
#include "jobs.h"

#if defined(__x86_64__)

#include "avx512.h"
#include "op_attend_bf16.h"

END_TARGET

void add_avx512bf16_kernels(instruction_set *set) {
  set->key = "avx512bf16", set->name = "AVX-512 BF16";
  set->bf16 = (cache_kernels)BF16_CACHE;
}

#else

void add_avx512bf16_kernels(instruction_set *set) {}

#endif
