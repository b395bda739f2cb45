// The kernels for AVX2 with FMA and F16C: Intel since Haswell, AMD since Zen.
#include "jobs.h"

#if defined(__x86_64__)

#include <cpuid.h>

#define ISA_KEY "avx2"
#define ISA_NAME "AVX2"
#define I8_FLIP 0x80808080u

#include "avx2.h"
#include "integers_avx2.h"

#define HAS_WORDS 1

// In assembly because GCC would reorder the additions, and run out of registers.
INLINE ivec v_dot_words(ivec sum, ivec a, ivec b) {
  ivec product;
  __asm__("vpmaddwd %3, %2, %1\n vpaddd %1, %0, %0" : "+x"(sum), "=&x"(product) : "x"(a), "x"(b));
  return sum;
}

#include "ops.h"

END_TARGET

const instruction_set *avx2_kernels(void) {
  unsigned eax, ebx, ecx, edx;
  bool has_f16c = __get_cpuid(1, &eax, &ebx, &ecx, &edx) && (ecx & bit_F16C);
  return has_f16c && __builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma") ? &kernels : NULL;
}

#else

const instruction_set *avx2_kernels(void) { return NULL; }

#endif
