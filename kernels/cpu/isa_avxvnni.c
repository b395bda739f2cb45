// The kernels for AVX2 with AVX-VNNI: Intel since Alder Lake, where it has no AVX-512.
#include "jobs.h"

#if HAS_NEWER_SETS

#define ISA_NAME "AVX-VNNI" STAND_IN_NOTE
#define I8_FLIP 0x80808080u

#include "avx2.h"

// AVX-512 has the same instructions in another encoding, which is the assembler's default.
#if defined(STAND_INS)
#define ENCODING "%{evex%} "
#else
#define ENCODING "%{vex%} "
#endif

// In assembly because GCC copies the accumulator around the intrinsics, and runs out of registers.
INLINE ivec v_dot_bytes(ivec sum, ivec weights, ivec inputs) {
  __asm__(ENCODING "vpdpbusd %2, %1, %0" : "+x"(sum) : "x"(weights), "x"(inputs));
  return sum;
}

#define HAS_WORDS 1

INLINE ivec v_dot_words(ivec sum, ivec a, ivec b) {
  __asm__(ENCODING "vpdpwssd %2, %1, %0" : "+x"(sum) : "x"(a), "x"(b));
  return sum;
}

#include "integers.h"
#include "ops.h"

END_TARGET

const instruction_set *avxvnni_kernels(void) { return &kernels; }

#else

const instruction_set *avxvnni_kernels(void) { return NULL; }

#endif
