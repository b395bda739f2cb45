// The kernels for Arm with the dot product of bytes: Graviton since 2, Grace, Ampere and Apple.
#include "jobs.h"

#if defined(__aarch64__)

#define ISA_NAME "NEON dot product"

#include "neon.h"

// In assembly because compilers differ in how the intrinsic is enabled for one file.
INLINE ivec v_dot_bytes(ivec sum, ivec weights, ivec inputs) {
  __asm__ volatile(".arch armv8.2-a+dotprod\n sdot %0.4s, %1.16b, %2.16b" : "+w"(sum) : "w"(weights), "w"(inputs));
  return sum;
}

#include "integers.h"
#include "ops.h"

const instruction_set *neon_dot_kernels(void) { return &kernels; }

#else

const instruction_set *neon_dot_kernels(void) { return NULL; }

#endif
