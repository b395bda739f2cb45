// The kernels for AVX2 with FMA and F16C: Intel since Haswell, AMD since Zen.
#include "jobs.h"

#if defined(__x86_64__)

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

const instruction_set *avx2_kernels(void) { return &kernels; }

#else

const instruction_set *avx2_kernels(void) { return NULL; }

#endif
